//! The body of a request.

use std::io::Write;
use std::sync::Arc;

use super::template::Template;
use super::{LaneName, answer};
use crate::deliver::parcel::{Parcel, Response};
use crate::record::{Reader, Record, otlp};
use crate::topology::Topology;

pub enum Format {
    JsonLines,
    /// The topology says where records have their time.
    Otlp(Arc<Topology>),
    Bulk,
    Template(Box<Template>),
}

impl Format {
    pub(super) fn content_type(&self) -> &'static str {
        match self {
            Self::JsonLines | Self::Bulk => "application/x-ndjson",
            Self::Otlp(_) => "application/x-protobuf",
            Self::Template(_) => "application/json",
        }
    }

    pub(super) fn encode(&self, name: &LaneName, parcel: &Parcel) -> anyhow::Result<Vec<u8>> {
        let mut body = Vec::with_capacity(parcel.json_lines().len() + 80 * parcel.entries().len());
        match self {
            Self::JsonLines => body.extend_from_slice(parcel.json_lines()),
            Self::Otlp(topology) => {
                let mut reader = Reader::new(&topology.wanted_for_time());
                for (_, record) in parcel.records() {
                    if !otlp::unflatten(record, &mut body) {
                        let reading = reader.read(&Record::new(record)).is_ok().then(|| reader.reading());
                        let (severity, time) = reading.map_or_default(|it| (it.severity(), it.time()));
                        otlp::wrap(record, severity, time, &mut body);
                    }
                }
            }
            Self::Bulk => {
                for (entry, record) in parcel.records() {
                    // A topic that is made anew repeats its sources, so the id depends on the record too.
                    let mut hash = flate2::Crc::new();
                    hash.update(record);
                    let id = format!("{}-{:08x}", name.source_of(entry, record), hash.sum());
                    writeln!(body, r#"{{"create":{{"_id":{}}}}}"#, serde_json::Value::String(id))?;
                    body.extend_from_slice(record);
                    body.push(b'\n');
                }
            }
            Self::Template(template) => {
                template.render(&name.lane, parcel.records().map(|(_, record)| record), &mut body)?
            }
        }
        Ok(body)
    }

    /// Whether a success can still refuse records.
    pub(super) fn reads_answers(&self) -> bool {
        matches!(self, Self::Otlp(_) | Self::Bulk)
    }

    /// Of a request that was answered with a success.
    pub(super) fn outcome(&self, answer: &[u8], records: usize) -> Response {
        match self {
            Self::Otlp(_) => answer::of_otlp(answer),
            Self::Bulk => answer::of_bulk(answer, records),
            Self::JsonLines | Self::Template(_) => Response::Whole(Ok(())),
        }
    }
}
