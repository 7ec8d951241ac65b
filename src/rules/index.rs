//! Finds the few rows of a long table that a record could match, so that the others are never tried.
//!
//! A row is filed under one of its tests of a field. The index may name too many rows, and never too few.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use foldhash::{HashMap, HashMapExt};
use regex_syntax::hir::{Hir, HirKind};

use crate::record::json::parse_number;
use crate::record::{FieldValues, normalise};
use crate::topology::{Bound, Predicate, Test, number_key};

/// Rows are bits, in words of this many.
const WORD: usize = u64::BITS as usize;

type Text = Box<[u8]>;

#[derive(Debug)]
pub struct RowIndex {
    /// The rows that are filed nowhere.
    always: Vec<u64>,
    fields: BTreeMap<usize, FieldIndex>,
}

#[derive(Debug, Default)]
struct FieldIndex {
    by_text: HashMap<Text, Vec<usize>>,
    by_number: HashMap<u64, Vec<usize>>,
    by_substring: Vec<(Text, Vec<usize>)>,
    searcher: Option<AhoCorasick>,
    /// One for each word of rows.
    ranges: Vec<Ranges>,
}

/// Rows, each with the closed range of numbers that it could match, and the range that covers them all.
#[derive(Clone, Debug)]
struct Ranges {
    rows: Vec<(usize, f64, f64)>,
    lowest: f64,
    highest: f64,
}

/// Where a row can be filed. It matches only if the field has one of these.
enum Key {
    Values(Vec<Text>, Vec<u64>),
    Substrings(Vec<Text>),
    Range(f64, f64),
}

impl RowIndex {
    /// Takes the tests of each row that a missing field fails, each with its field.
    pub fn new<'t>(rows: impl Iterator<Item = Vec<(usize, &'t Test)>>) -> Self {
        let keys_of_row = |tests: Vec<(usize, &Test)>| -> Vec<_> {
            tests.into_iter().flat_map(|(field, test)| keys(test).into_iter().map(move |key| (field, key))).collect()
        };
        let rows: Vec<_> = rows.map(keys_of_row).collect();
        let mut uses = HashMap::new();
        rows.iter().flatten().flat_map(|(_, key)| key.texts()).for_each(|text| *uses.entry(text).or_insert(0) += 1);
        // The key that fewest rows share leaves fewest to be tried.
        let sharers = |(_, key): &&(usize, Key)| key.texts().iter().map(|text| uses[text]).max().unwrap_or(WORD);

        let words = rows.len().div_ceil(WORD);
        let (mut always, mut fields) = (vec![0; words], BTreeMap::<_, FieldIndex>::new());
        let mut substrings = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (row, keys) in rows.iter().enumerate() {
            let Some((field, key)) = keys.iter().min_by_key(sharers) else {
                set(&mut always, &[row]);
                continue;
            };
            let index = fields.entry(*field).or_default();
            match key {
                Key::Values(texts, numbers) => {
                    texts.iter().for_each(|text| index.by_text.entry(text.clone()).or_default().push(row));
                    numbers.iter().for_each(|&number| index.by_number.entry(number).or_default().push(row));
                }
                Key::Substrings(parts) => {
                    parts.iter().for_each(|part| {
                        substrings.entry(*field).or_default().entry(part.clone()).or_default().push(row)
                    });
                }
                &Key::Range(low, high) => {
                    index
                        .ranges
                        .resize(words, Ranges { rows: Vec::new(), lowest: f64::INFINITY, highest: f64::NEG_INFINITY });
                    let ranges = &mut index.ranges[row / WORD];
                    ranges.rows.push((row % WORD, low, high));
                    (ranges.lowest, ranges.highest) = (ranges.lowest.min(low), ranges.highest.max(high));
                }
            }
        }
        for (field, parts) in substrings {
            let index = fields.entry(field).or_default();
            index.searcher = AhoCorasick::new(parts.keys()).ok();
            index.by_substring = parts.into_iter().collect();
            if index.searcher.is_none() {
                index.by_substring.iter().for_each(|(_, rows)| set(&mut always, rows));
            }
        }
        Self { always, fields }
    }

    /// The first row that `matches`. `scratch` may hold anything.
    pub fn find(&self, values: &FieldValues, scratch: &mut Scratch, matches: impl Fn(usize) -> bool) -> Option<usize> {
        let Scratch { candidates, numbers } = scratch;
        candidates.clone_from(&self.always);
        numbers.clear();
        for (&field, index) in &self.fields {
            for text in values.get(field).map(|value| value.text) {
                index.by_text.get(text).inspect(|rows| set(candidates, rows));
                index.set_by_substrings(text, candidates);
                if !text.is_ascii() {
                    // A pattern's `s` also matches the long s, which is in lower case already.
                    index.set_by_substrings(String::from_utf8_lossy(text).replace('ſ', "s").as_bytes(), candidates);
                }
                if let Some(number) = parse_number(text) {
                    index.by_number.get(&number_key(number)).inspect(|rows| set(candidates, rows));
                    numbers.extend((!index.ranges.is_empty()).then_some((field, number)));
                }
            }
        }
        candidates.iter().enumerate().find_map(|(word, &bits)| {
            let in_range = numbers.iter().map(|(field, number)| self.fields[field].ranges[word].holding(*number));
            let bits = in_range.fold(bits, |all, bits| all | bits);
            let rows = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)))
                .take_while(|&bits| bits != 0);
            rows.map(|bits| word * WORD + bits.trailing_zeros() as usize).find(|&row| matches(row))
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scratch {
    candidates: Vec<u64>,
    /// The fields that ranges test, with their values.
    numbers: Vec<(usize, f64)>,
}

impl FieldIndex {
    fn set_by_substrings(&self, text: &[u8], candidates: &mut [u64]) {
        for found in self.searcher.iter().flat_map(|searcher| searcher.find_overlapping_iter(text)) {
            set(candidates, &self.by_substring[found.pattern().as_usize()].1);
        }
    }
}

impl Ranges {
    fn holding(&self, number: f64) -> u64 {
        if !(self.lowest..=self.highest).contains(&number) {
            return 0;
        }
        self.rows.iter().fold(0, |bits, &(bit, low, high)| bits | u64::from((low <= number) & (number <= high)) << bit)
    }
}

impl Key {
    fn texts(&self) -> &[Text] {
        match self {
            Self::Values(texts, _) | Self::Substrings(texts) => texts,
            Self::Range(..) => &[],
        }
    }
}

fn set(bits: &mut [u64], rows: &[usize]) {
    rows.iter().for_each(|row| bits[row / WORD] |= 1 << (row % WORD));
}

fn keys(test: &Test) -> Vec<Key> {
    let (mut keys, mut low, mut high) = (Vec::new(), f64::NEG_INFINITY, f64::INFINITY);
    for predicate in &test.predicates {
        match predicate {
            Predicate::OneOf(values) => {
                let texts = values.literals.iter().map(|literal| literal.text.clone());
                keys.push(Key::Values(texts.collect(), values.number_keys().collect()));
            }
            Predicate::Prefix(ends) | Predicate::Suffix(ends) => {
                keys.push(Key::Substrings(ends.parts.iter().cloned().collect()))
            }
            Predicate::Contains(substrings) => keys.push(Key::Substrings(substrings.parts.clone())),
            Predicate::Regex(pattern) => {
                let parsed = regex_syntax::parse(pattern.0.as_str());
                keys.extend(parsed.iter().flat_map(required_texts).map(Key::Substrings));
            }
            Predicate::Compare(Bound::Gt | Bound::Gte, limit) => low = low.max(*limit),
            Predicate::Compare(Bound::Lt | Bound::Lte, limit) => high = high.min(*limit),
        }
    }
    keys.extend((low.is_finite() || high.is_finite()).then_some(Key::Range(low, high)));
    keys
}

/// Lists of texts, such that a match holds at least one text of each list.
fn required_texts(pattern: &Hir) -> Vec<Vec<Text>> {
    match pattern.kind() {
        // Beyond ASCII, lower case and the pattern's case folding can differ.
        HirKind::Literal(literal) if literal.0.is_ascii() && !literal.0.trim_ascii().is_empty() => {
            let mut text = Vec::new();
            normalise(&literal.0, &mut text);
            vec![vec![text.into()]]
        }
        HirKind::Capture(group) => required_texts(&group.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => required_texts(&repetition.sub),
        HirKind::Concat(parts) => parts.iter().flat_map(required_texts).collect(),
        HirKind::Alternation(branches) => {
            let longest =
                |branch| required_texts(branch).into_iter().max_by_key(|texts| texts.iter().map(|it| it.len()).min());
            Vec::from_iter(branches.iter().map(longest).collect::<Option<Vec<_>>>().map(|lists| lists.concat()))
        }
        _ => Vec::new(),
    }
}
