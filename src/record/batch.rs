//! Values that hold several records, as a JSON array or an OTLP envelope does, are read as their most severe one.

use std::mem;

use super::json::{Scan, Scanner};
use super::keys::ROOT;
use super::layer::{Layer, MAX_WRAPPER_DEPTH, Pass};
use super::severity::Severity;

/// The most severe record so far; the first among equals.
#[derive(Default)]
struct MostSevere<'a>(Option<(Severity, &'a [u8])>);

impl<'a> MostSevere<'a> {
    fn offer(&mut self, severity: Severity, record: &'a [u8]) -> bool {
        let better = self.0.is_none_or(|(best, _)| severity > best);
        if better {
            self.0 = Some((severity, record));
        }
        better
    }
}

impl Pass<'_> {
    /// Returns false, having read nothing, unless `text` is an array that starts with an object.
    pub fn array_of_records(&mut self, text: &[u8], depth: usize) -> bool {
        if !text.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{")) {
            return false;
        }
        let mut worst = MostSevere::default();
        let mut scanner = Scanner::new(text);
        let mut understood = 0;
        let scanned = scanner.elements(|scanner| {
            let record = scanner.raw_value()?;
            worst.offer(self.probe(record, depth), record);
            understood = scanner.position();
            Ok(())
        });
        if scanned.and_then(|()| scanner.finish()).is_err() {
            let rest = &text[understood..];
            worst.offer(self.probe(rest, depth), rest);
        }
        if let Some((_, record)) = worst.0 {
            self.object_layer(record, depth);
        }
        true
    }

    /// Reads the value of `resourceLogs`. The chosen record's attributes, then its resource's, serve as members.
    pub fn otlp_envelope(&mut self, scanner: &mut Scanner<'_>, depth: usize) -> Scan {
        if depth == MAX_WRAPPER_DEPTH {
            return scanner.skip();
        }
        let mut worst = MostSevere::default();
        let mut its_resource: &[u8] = &[];
        scanner.elements(|scanner| {
            let resource = scanner.raw_value()?;
            each_at(&mut Scanner::new(resource), &["scopeLogs", "logRecords"], &mut |record| {
                if worst.offer(self.probe(record, depth + 1), record) {
                    its_resource = resource;
                }
                Ok(())
            })
        })?;
        let Some((_, record)) = worst.0 else { return Ok(()) };
        self.object_layer(record, depth + 1);
        self.attributes(record, &["attributes"], depth + 1)?;
        self.attributes(its_resource, &["resource", "attributes"], MAX_WRAPPER_DEPTH)
    }

    /// The severity that `record` would have by itself.
    fn probe(&mut self, record: &[u8], depth: usize) -> Severity {
        let levels = mem::take(&mut self.reading.levels);
        let was_probing = mem::replace(&mut self.probing, true);
        self.object_layer(record, depth);
        self.probing = was_probing;
        mem::replace(&mut self.reading.levels, levels).best().severity
    }

    /// Reads a list of `{"key": …, "value": {"stringValue": …}}`.
    fn attributes(&mut self, owner: &[u8], path: &[&str], depth: usize) -> Scan {
        let mut layer = Layer::new(depth);
        each_at(&mut Scanner::new(owner), path, &mut |attribute| {
            let mut key = None;
            each_at(&mut Scanner::new(attribute), &["key"], &mut |name| {
                key = Scanner::new(name).string().ok();
                Ok(())
            })?;
            let Some(key) = key else { return Ok(()) };
            let Some(node) = self.child(self.plan.keys.node(ROOT), key) else { return Ok(()) };
            each_at(&mut Scanner::new(attribute), &["value"], &mut |typed| {
                if !typed.starts_with(b"{") {
                    return Ok(());
                }
                Scanner::new(typed).members(|scanner, _| self.value(scanner, key.bytes, node, &mut layer))
            })
        })?;
        self.close(&layer);
        Ok(())
    }
}

/// Visits every value at `path`, going through any arrays on the way.
fn each_at<'a>(scanner: &mut Scanner<'a>, path: &[&str], visit: &mut dyn FnMut(&'a [u8]) -> Scan) -> Scan {
    match (scanner.peek()?, path) {
        (b'[', _) => scanner.elements(|scanner| each_at(scanner, path, visit)),
        (_, []) => visit(scanner.raw_value()?),
        (b'{', [step, rest @ ..]) => scanner.members(|scanner, key| {
            if key.name.bytes == step.as_bytes() { each_at(scanner, rest, visit) } else { scanner.skip() }
        }),
        _ => scanner.skip(),
    }
}
