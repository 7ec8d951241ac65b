//! Recognises the objects that shippers and clouds put around a batch, and passes what they say on to each record.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use crate::record::json::{Scan, Scanner, elements, members};
use crate::record::keys::{KeyTree, Node, ROOT};
use crate::record::otlp;

/// Goes before the name of an envelope's member that its record has too.
const CLASH_PREFIX: &[u8] = b"envelope_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Otlp,
    /// Only beside `logGroup`.
    CloudWatch,
    /// Only as the one member, and if each of its objects has `time`.
    Azure,
    /// Named by the topology.
    Declared,
}

fn kinds(declared: &[String]) -> impl Iterator<Item = (&str, Kind)> {
    let otlp = otlp::REQUEST_KEYS.map(|key| (key, Kind::Otlp));
    let others = [("logEvents", Kind::CloudWatch), ("records", Kind::Azure)];
    declared.iter().map(|path| (path.as_str(), Kind::Declared)).chain(others).chain(otlp)
}

/// Every path at which an array may be a batch.
pub fn batch_paths(declared: &[String]) -> impl Iterator<Item = &str> {
    kinds(declared).map(|(path, _)| path)
}

#[derive(Debug)]
pub struct Envelopes(KeyTree<Option<Kind>>);

/// An object, and the arrays of records in it.
pub struct Contents<'a> {
    pub text: &'a [u8],
    arrays: Vec<Array<'a>>,
}

struct Array<'a> {
    kind: Kind,
    text: &'a [u8],
    /// Of the whole member, in the object.
    place: Range<usize>,
}

impl Envelopes {
    pub fn new(declared: &[String]) -> Self {
        let mut keys = KeyTree::<Option<Kind>>::new();
        for (path, kind) in kinds(declared) {
            let entry = keys.entry(path);
            *entry = entry.filter(|_| kind != Kind::Otlp).or(Some(kind));
        }
        Self(keys)
    }

    /// Scans the next value, which must be an object.
    pub fn survey<'a>(&self, scanner: &mut Scanner<'a>) -> Scan<Contents<'a>> {
        scanner.peek()?;
        let (start, mut arrays) = (scanner.position(), Vec::new());
        self.find_arrays(scanner, self.0.node(ROOT), start, &mut arrays)?;
        let text = scanner.since(start);
        arrays.retain(|array| match array.kind {
            Kind::Otlp => true,
            Kind::CloudWatch => has_member(text, b"logGroup") && all_objects(array.text, |_| true),
            Kind::Azure => members(text).count() == 1 && all_objects(array.text, |record| has_member(record, b"time")),
            Kind::Declared => all_objects(array.text, |_| true),
        });
        if arrays.iter().any(|array| array.kind == Kind::Otlp) {
            arrays.retain(|array| array.kind == Kind::Otlp);
        }
        Ok(Contents { text, arrays })
    }

    fn find_arrays<'a>(
        &self,
        scanner: &mut Scanner<'a>,
        parent: &Node<Option<Kind>>,
        start: usize,
        found: &mut Vec<Array<'a>>,
    ) -> Scan {
        scanner.members(|scanner, key| {
            let Some(node) = parent.child(key.name.bytes).map(|id| self.0.node(id)) else { return scanner.skip() };
            match (scanner.peek()?, node.data) {
                (b'[', Some(kind)) => {
                    let text = scanner.raw_value()?;
                    found.push(Array { kind, text, place: key.start - start..scanner.position() - start });
                    Ok(())
                }
                (b'{', _) if !node.is_leaf() => self.find_arrays(scanner, node, start, found),
                _ => scanner.skip(),
            }
        })
    }
}

impl<'a> Contents<'a> {
    pub fn is_otlp(&self) -> bool {
        self.arrays.first().is_some_and(|array| array.kind == Kind::Otlp)
    }

    pub fn records(&self) -> impl Iterator<Item = &'a [u8]> {
        self.arrays.iter().flat_map(|array| elements(array.text))
    }
}

fn has_member(object: &[u8], name: &[u8]) -> bool {
    members(object).any(|(key, _)| key.name.bytes == name)
}

fn all_objects(array: &[u8], holds: impl Fn(&[u8]) -> bool) -> bool {
    elements(array).all(|element| element.starts_with(b"{") && holds(element))
}

/// What an envelope holds beside its records.
pub struct Inherited {
    /// Each member's text, from its key on.
    members: Vec<Vec<u8>>,
    places: HashMap<Vec<u8>, usize>,
}

impl Inherited {
    pub fn of(envelope: &Contents<'_>) -> Self {
        let (mut rest, mut copied) = (Vec::new(), 0);
        for Array { place, .. } in &envelope.arrays {
            rest.extend_from_slice(&envelope.text[copied..place.start]);
            // The member takes the comma after it along, or else the one before it.
            let after = envelope.text[place.end..].trim_ascii_start();
            copied = envelope.text.len() - after.trim_prefix(b",").len();
            if !after.starts_with(b",") {
                while rest.pop_if(|last| *last == b',' || last.is_ascii_whitespace()).is_some() {}
            }
        }
        rest.extend_from_slice(&envelope.text[copied..]);
        let mut inherited = Self { members: Vec::new(), places: HashMap::new() };
        for (key, member) in members(&rest) {
            inherited.places.insert(key.name.bytes.to_vec(), inherited.members.len());
            inherited.members.push(member.to_vec());
        }
        inherited
    }

    /// The record with these members after its own. `buffer` is used only if there are any.
    pub fn write<'r>(&self, record: &'r [u8], buffer: &'r mut Vec<u8>) -> &'r [u8] {
        if self.members.is_empty() {
            return record;
        }
        let mut clashes = vec![false; self.members.len()];
        members(record).filter_map(|(key, _)| self.places.get(key.name.bytes)).for_each(|&place| clashes[place] = true);
        buffer.clear();
        buffer.extend_from_slice(record[..record.len() - 1].trim_ascii_end());
        for (member, clashes) in self.members.iter().zip(clashes) {
            buffer.extend_from_slice(if buffer.len() > 1 { b",\"" } else { b"\"" });
            buffer.extend_from_slice(if clashes { CLASH_PREFIX } else { b"" });
            buffer.extend_from_slice(&member[1..]);
        }
        buffer.push(b'}');
        buffer
    }
}
