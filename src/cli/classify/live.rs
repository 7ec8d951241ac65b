//! Reads records from the input topics, for trying rules on them.

use anyhow::{Context, ensure};

use crate::cli::options::record_progress;
use crate::kafka::{Cluster, Connection, Partition, RangeReader, Window};
use crate::record::Record;
use crate::record::trailer::Source;
use crate::topology::Topology;

/// Every value of the window, up to the input's present end.
pub fn for_each_value(
    connection: &Connection,
    topology: &Topology,
    window: Window,
    show_progress: bool,
    mut handle: impl FnMut(&Record<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let cluster = Cluster::reach(connection, &topology.input.group)?;
    let partitions = cluster.partitions(topology.input.topics.iter().map(String::as_str))?;
    let starts = cluster.offsets_at(&partitions, window.since_ms.unwrap_or_default())?;
    let mut ranges = cluster.extents(partitions)?;
    ranges.iter_mut().zip(starts).for_each(|((_, range), start)| range.start = start.min(range.end));
    let progress = if show_progress { record_progress() } else { indicatif::ProgressBar::hidden() };
    progress.set_message("reading the input");
    progress.set_length(ranges.iter().map(|(_, range)| range.end.abs_diff(range.start)).sum());
    RangeReader::new(connection, &topology.input.group).try_read(&ranges, |_, message| {
        progress.inc(1);
        if window.contains(message.timestamp_ms) { handle(&message.record()) } else { Ok(()) }
    })
}

pub fn look_up(
    connection: &Connection,
    topology: &Topology,
    source: Source<'_>,
    mut handle: impl FnMut(&Record<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let cluster = Cluster::reach(connection, &topology.input.group)?;
    let wanted = Partition { topic: source.topic.to_owned(), index: source.partition };
    let extents = cluster.extents(cluster.partitions([source.topic])?)?;
    let (_, extent) =
        extents.iter().find(|(it, _)| *it == wanted).with_context(|| format!("there is no partition {wanted}"))?;
    ensure!(source.offset >= extent.start, "retention has removed {source}; the partition starts at {}", extent.start);
    ensure!(source.offset < extent.end, "there is no {source} yet; the partition's next offset is {}", extent.end);
    let mut is_found = false;
    RangeReader::new(connection, &topology.input.group).try_read(
        &[(wanted, source.offset..source.offset + 1)],
        |_, message| {
            is_found = true;
            handle(&message.record())
        },
    )?;
    ensure!(is_found, "{source} is a transaction's marker, or a record that was aborted");
    Ok(())
}
