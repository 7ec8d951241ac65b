//! Gets a long-running command through its first questions to Kafka, which may be away.

use std::thread;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use tracing::warn;

use crate::kafka::{Cluster, Connection, Unavailable};
use crate::service::{Part, Status};

const RETRY_BACKOFF: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct Startup {
    /// If Kafka does not answer at the start, wait for it, unready, in place of an exit; for use under a supervisor
    #[arg(long, env = "LOGTRIAGE_WAIT_FOR_KAFKA", value_parser = BoolishValueParser::new())]
    wait_for_kafka: bool,
}

impl Startup {
    /// A cluster that has never answered is more often a wrong address than an outage, so by default that is an error.
    /// One that has answered and then gone is waited for. `None` means that the process was told to stop meanwhile.
    pub fn prepare<T>(
        &self,
        connection: &Connection,
        group: &str,
        status: &Status,
        prepare: impl Fn(&Cluster) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<(Cluster, T)>> {
        let mut waits = self.wait_for_kafka;
        while !status.is_stopping() {
            let error = match Cluster::reach(connection, group).map(|cluster| (prepare(&cluster), cluster)) {
                Ok((Ok(prepared), cluster)) => return Ok(Some((cluster, prepared))),
                Ok((Err(error), _)) => {
                    waits = waits || (error.is::<Unavailable>() && Cluster::reach(connection, group).is_err());
                    error
                }
                Err(error) => error,
            };
            if !(waits && error.is::<Unavailable>()) {
                return Err(error);
            }
            warn!("waiting for Kafka: {error:#}");
            status.beat();
            status.report(Part::Input, Some(format!("{error:#}")));
            thread::sleep(RETRY_BACKOFF);
        }
        Ok(None)
    }
}
