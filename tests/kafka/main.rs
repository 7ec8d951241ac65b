//! The `logtriage` command against real Apache Kafka brokers. `support::host` says where they run.

mod audit;
mod batches;
mod deliver;
mod faults;
mod incident;
mod ingest;
mod input;
mod monitoring;
mod outages;
mod overtaking;
mod released;
mod routing;
mod security;
mod startup;
#[path = "../support/mod.rs"]
mod support;
