//! Text for people: aligned, and safe to print whoever wrote it.

use std::borrow::Cow;
use std::fmt::{self, Display};

use console::Alignment;

/// Spells out control characters, so that text can neither start a line nor steer the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|character| if steers(character) { character.escape_default().collect() } else { character.to_string() })
        .collect()
}

/// [`printable`], cut to about `width` characters.
pub fn excerpt(text: &[u8], width: usize) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(4 * width + 4)]);
    match text.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(&text).into_owned(),
    }
}

/// Lines whose cells are aligned in columns. A column of numbers is set flush right.
#[derive(Default)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn row<const N: usize>(&mut self, cells: [&dyn Display; N]) {
        self.0.push(cells.iter().map(|cell| printable(&cell.to_string()).into_owned()).collect());
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = |index: usize| self.0.iter().filter_map(move |row| row.get(index));
        let is_number = |cell: &String| cell.trim_end_matches('%').parse::<f64>().is_ok() || cell.is_empty();
        let layout = |index| {
            let width = column(index).map(|cell| console::measure_text_width(cell)).max().unwrap_or(0);
            (width, column(index).count() > 1 && column(index).skip(1).all(is_number))
        };
        let layouts: Vec<_> = (0..self.0.iter().map(Vec::len).max().unwrap_or(0)).map(layout).collect();
        for row in &self.0 {
            let cell = |(cell, &(width, right)): (&String, &(usize, bool))| {
                console::pad_str(cell, width, if right { Alignment::Right } else { Alignment::Left }, None).into_owned()
            };
            writeln!(formatter, "{}", row.iter().zip(&layouts).map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// `1 lane`, `2 lanes`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
