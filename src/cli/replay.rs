//! `logtriage replay`.

use std::sync::Arc;

use clap::builder::BoolishValueParser;
use serde_json::{Map, json};

use super::options::{AlsoOption, JsonOption, KafkaOptions, TopologyOption, WindowOptions, record_progress, time_ms};
use super::print;
use crate::audit::{Audit, Findings, Missing, Purpose};
use crate::kafka::Cluster;
use crate::router::{Preflight, Replayer};
use crate::terminal::{Table, counted};
use crate::topology::Start;

#[derive(clap::Args)]
#[command(mut_arg("since", |since| since.required(true)))]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    also: AlsoOption,
    /// Take it that no lane has lost a record since this time, such as its retention; needed where one has an empty partition
    #[arg(long, env = "LOGTRIAGE_LANES_WHOLE_SINCE", value_name = "TIME", value_parser = time_ms)]
    lanes_whole_since: Option<i64>,
    /// Write the records; without it they are only counted
    #[arg(long, env = "LOGTRIAGE_WRITE", value_parser = BoolishValueParser::new())]
    write: bool,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (topology, window) = (args.topology.load_tested()?, args.window.window()?);
    let connection = args.kafka.connection()?;
    let start_writing = || {
        let cluster = Cluster::reach(&connection, &topology.input.group)?;
        let topics = Preflight::run(&cluster, &topology, None)?.into_topics(&cluster, Start::Earliest)?;
        Replayer::start(&connection, Arc::clone(&topology), &topics)
    };
    // Before anything is read, so that all that an earlier replay wrote is seen.
    let mut replayer = args.write.then(start_writing).transpose()?;
    let (mut lanes, mut copies) = (vec![0_u64; topology.lanes.len()], vec![0_u64; topology.copies.len()]);
    let (purpose, also, progress) = (Purpose::Replay, &args.also.topics, record_progress());
    let search = Audit {
        connection: &connection,
        topology: &topology,
        purpose,
        window,
        also,
        whole_since_ms: args.lanes_whole_since,
        progress,
    };
    let Findings { accounts, shortest_lane } = search.run(&mut |topic, value, missing| {
        missing
            .iter()
            .for_each(|&Missing { copy, lane, .. }| *copy.map_or(&mut lanes[lane], |copy| &mut copies[copy]) += 1);
        let missing: Vec<_> = missing.iter().map(|it| (it.index, it.copy)).collect();
        replayer.iter_mut().try_for_each(|replayer| replayer.write(topic, value, &missing))
    })?;
    replayer.iter_mut().try_for_each(Replayer::commit)?;

    let names = topology.lanes.iter().map(|lane| &lane.name).chain(topology.copies.iter().map(|copy| &copy.name));
    let counts: Vec<_> = names.zip(lanes.iter().chain(&copies).copied()).filter(|&(_, count)| count > 0).collect();
    let total: u64 = counts.iter().map(|&(_, count)| count).sum();
    let skipped: u64 =
        accounts.iter().flat_map(|it| [&it.lanes].into_iter().chain(&it.copies)).map(|it| it.unchecked).sum();
    if args.output.json {
        let lanes: Map<_, _> = counts.iter().map(|&(name, count)| (name.clone(), count.into())).collect();
        return print(format_args!(
            "{}\n",
            json!({ "written": args.write, "records": total, "lanes": lanes, "skipped": skipped })
        ));
    }
    let mut table = Table::default();
    table.row([&"lane or copy", &"records"]);
    counts.iter().for_each(|(name, count)| table.row([name, count]));
    if total > 0 {
        print(format_args!("{table}\n"))?;
    }
    if skipped > 0 {
        print(format_args!("skipped {}, since retention has or may have removed them\n", counted(skipped, "record")))?;
        if let Some(topic) = shortest_lane {
            print(format_args!(
                "`{topic}` shows least of its past; if it is only quiet, pass its retention to --lanes-whole-since\n"
            ))?;
        }
    }
    match (total, args.write) {
        (0, _) => print("there is nothing to replay\n"),
        (_, true) => print(format_args!("wrote {}\n", counted(total, "record"))),
        (_, false) => print(format_args!("--write would write {}\n", counted(total, "record"))),
    }
}
