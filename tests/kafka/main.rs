//! The `logtriage` command against real Apache Kafka brokers. `support::host` says where they run.

mod audit;
mod deliver;
mod faults;
mod ingest;
mod input;
mod monitoring;
mod outages;
mod routing;
mod security;
mod startup;
mod support;
