//! A topology's `text.patterns`: regular expressions whose named groups give a line's level, time and fields.

use regex::bytes::{CaptureLocations, Regex};

use super::fields::FieldPath;

pub const LEVEL_GROUP: &str = "level";
pub const TIME_GROUP: &str = "time";

#[derive(Clone, Copy, Debug)]
pub enum Group {
    Level,
    Time,
    Field(FieldPath),
}

#[derive(Debug)]
pub struct TextPattern {
    regex: Regex,
    groups: Vec<(usize, Group)>,
    locations: CaptureLocations,
}

impl TextPattern {
    /// `meanings` has each name that a group may have.
    pub fn new(regex: &Regex, meanings: &[(&str, Group)]) -> Self {
        let named = regex.capture_names().enumerate().filter_map(|(index, name)| Some((index, name?)));
        let groups = named.flat_map(|(index, name)| {
            meanings
                .iter()
                .filter(move |(known, _)| known.eq_ignore_ascii_case(name))
                .map(move |&(_, group)| (index, group))
        });
        Self { groups: groups.collect(), locations: regex.capture_locations(), regex: regex.clone() }
    }

    /// The text of each group that took part in the match.
    pub fn read<'t>(&mut self, text: &'t [u8]) -> Option<impl Iterator<Item = (Group, &'t [u8])>> {
        self.regex.captures_read(&mut self.locations, text)?;
        let Self { groups, locations, .. } = &*self;
        Some(
            groups
                .iter()
                .filter_map(move |&(index, group)| locations.get(index).map(|(start, end)| (group, &text[start..end]))),
        )
    }
}
