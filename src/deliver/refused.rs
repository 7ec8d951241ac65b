//! Delivers a group's refused dead letters again, one by one, and remembers how far it has got.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use tracing::warn;

use super::destination::Destination;
use super::endpoint::LaneName;
use super::parcel::{Entry, Fault, Parcel};
use super::retries::Standing;
use super::throttle::Throttle;
use crate::kafka::{Cluster, Connection, Fetched, RangeReader};
use crate::record::dead_letter::{self, CUT_HEADER, DeadReason, GROUP_HEADER, LANE_HEADER, REASON_HEADER};
use crate::service::Status;

const OFFSET_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Redelivered {
    pub delivered: u64,
    /// They are dead letters again, for the next run.
    pub refused: u64,
    /// The dead letters' topic had only their start.
    pub cut: u64,
}

pub struct Redelivery<'a> {
    pub connection: &'a Connection,
    pub dead_letters: &'a str,
    pub group: &'a str,
    pub destination: &'a Destination,
    pub records_per_second: Option<u32>,
    pub status: &'a Status,
}

impl Redelivery<'_> {
    pub fn run(&self) -> anyhow::Result<Redelivered> {
        // Named like a lane's group, so that the same right covers it.
        let progress_group = super::lane_group(self.group, "_refused");
        let cluster = Cluster::reach(self.connection, &progress_group)?;
        let partitions = cluster.partitions([self.dead_letters])?;
        let committed = cluster.committed(&partitions, OFFSET_TIMEOUT)?;
        let mut ranges = cluster.extents(partitions)?;
        for ((_, range), committed) in ranges.iter_mut().zip(committed) {
            range.start = committed.map_or(range.start, |it| it.offset.clamp(range.start, range.end));
        }
        let (mut counts, mut throttle) =
            (Redelivered::default(), Throttle::new(self.records_per_second, Instant::now()));
        RangeReader::new(self.connection, &progress_group).try_read(&ranges, |index, letter| {
            let header = |name| dead_letter::header(letter.headers, name);
            if header(REASON_HEADER) != Some(DeadReason::Refused.as_str().as_bytes())
                || header(GROUP_HEADER).is_some_and(|group| group != self.group.as_bytes())
            {
                return Ok(());
            }
            anyhow::ensure!(!self.status.is_stopping(), "stopped; the next run goes on from here");
            let place = format!("{}/{}", ranges[index].0, letter.offset);
            if header(CUT_HEADER).is_some() {
                warn!("the dead letter {place} was cut, so it cannot be delivered");
                counts.cut += 1;
            } else {
                std::thread::sleep(throttle.free_at().saturating_duration_since(Instant::now()));
                throttle.spend(1, Instant::now());
                *if self.deliver(letter, &place)? { &mut counts.delivered } else { &mut counts.refused } += 1;
            }
            cluster.commit(&ranges[index].0, letter.offset + 1)
        })?;
        Ok(counts)
    }

    /// Tells whether it was taken. If not, it has become a dead letter again.
    fn deliver(&self, letter: &Fetched<'_>, place: &str) -> anyhow::Result<bool> {
        let lane = String::from_utf8_lossy(dead_letter::header(letter.headers, LANE_HEADER).unwrap_or(b"refused"));
        let name = Arc::new(LaneName {
            lane: lane.into_owned(),
            topic: self.dead_letters.to_owned(),
            group: self.group.to_owned(),
        });
        let line = [letter.value.unwrap_or_default(), b"\n"].concat();
        let since_ms = letter.timestamp_ms.unwrap_or_default();
        let entry =
            Entry { partition: letter.partition, offset: letter.offset, score: 0.0, since_ms, line: 0..line.len() };
        let send = |standing| {
            self.destination.send_and_wait(&name, Parcel::pack(std::slice::from_ref(&entry), &line), standing)
        };
        let refusal = match send(Standing::Untried)? {
            Ok(()) => return Ok(true),
            Err(refusal) if refusal.fault == Fault::Elsewhere => refusal,
            Err(refusal) => match send(Standing::Blamed(refusal))? {
                Ok(()) => return Ok(false),
                Err(refusal) => refusal,
            },
        };
        bail!("cannot deliver {place}: {refusal}; the next run goes on from there")
    }
}
