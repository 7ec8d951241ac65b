//! logtriage routes a Kafka logs topic to priority topics by rules, exactly once.
//!
//! Most people want the `logtriage` command. The library offers the part that needs no Kafka: load a [`Topology`],
//! and let a [`Classifier`] make the same [`Decision`] for a [`Record`] that the router would.
//!
//! ```
//! use logtriage::{Classifier, Record, Severity, Topology};
//!
//! let mut classifier = Classifier::new(Topology::builtin());
//! let record = Record::new(br#"{"level":60,"time":1773480413589,"msg":"heap exhausted"}"#);
//! let mut decision = classifier.classify(&record, chrono::Utc::now())?;
//! assert_eq!((decision.severity(), decision.lane(), decision.score()), (Severity::Fatal, "critical", 80.0));
//!
//! let mut annotated = Vec::new();
//! decision.write(&mut annotated);
//! assert!(annotated.ends_with(br#""severity":"FATAL","priority":"critical","priority_score":80}"#));
//! # Ok::<(), logtriage::Unroutable>(())
//! ```

mod audit;
#[doc(hidden)]
pub mod cli;
mod deliver;
mod heavy_hitters;
mod ingest;
mod kafka;
mod metrics;
mod overview;
mod record;
mod router;
mod rules;
mod secrets;
mod service;
mod terminal;
mod topology;

pub use record::{Headers, Record, Severity, Unroutable};
pub use rules::{Classified, Classifier, Decision};
pub use topology::{LoadError, Problems, Topology};
