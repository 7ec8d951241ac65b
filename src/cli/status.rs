//! `logtriage status` and `logtriage top`.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use console::Term;
use serde_json::json;

use super::options::{JsonOption, KafkaOptions, TopologyOption};
use super::{Exit, on_interrupt, print};
use crate::overview::{Observer, Screen, Senders, Snapshot};
use crate::topology::Topology;

/// Rates are measured over this long.
const PERIOD: Duration = Duration::from_secs(1);
/// For output that is not a terminal.
const PLAIN_WIDTH: usize = 160;
/// To the terminal's second screen, without a cursor or wrapping, and back.
const ENTER_SCREEN: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE_SCREEN: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// Routing counts as far behind once the oldest record that waits is this old
    #[arg(long, env = "LOGTRIAGE_MAX_LAG", value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    max_lag: Duration,
    /// The --group of `deliver` [default: the topology's group, then -deliver]
    #[arg(long, env = "LOGTRIAGE_GROUP", value_name = "GROUP")]
    deliver_group: Option<String>,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

#[derive(clap::Args)]
pub struct TopArgs {
    /// Tell senders apart by a field, any path, or `fingerprint` [default: the usual names of a service]
    #[arg(long, env = "LOGTRIAGE_BY", value_name = "FIELD")]
    by: Option<String>,
    /// Stop after this many updates, which come each second
    #[arg(short = 'n', long, env = "LOGTRIAGE_UPDATES", value_name = "N")]
    updates: Option<u64>,
    #[command(flatten)]
    status: Args,
}

impl Args {
    fn observe(&self, topology: &Arc<Topology>) -> anyhow::Result<Observer> {
        let deliver_group = self.deliver_group.clone().unwrap_or_else(|| crate::deliver::default_group(topology));
        Observer::start(&self.kafka.connection()?, Arc::clone(topology), &deliver_group)
    }

    fn print(&self, screen: &mut Screen, snapshot: &Snapshot) -> anyhow::Result<()> {
        if !self.output.json {
            let width = Term::stdout().size_checked().map_or(PLAIN_WIDTH, |(_, columns)| columns.into());
            return print(screen.draw(snapshot, width).join("\n") + "\n");
        }
        let (mut report, trouble) = (json!(snapshot), snapshot.trouble(self.max_lag));
        (report["ok"], report["trouble"]) = (json!(trouble.is_none()), json!(trouble));
        print(format_args!("{report}\n"))
    }
}

pub fn status(args: &Args) -> anyhow::Result<Exit> {
    let mut observer = args.observe(&args.topology.load()?)?;
    thread::sleep(PERIOD);
    let snapshot = observer.look(None)?;
    args.print(&mut Screen::new(console::colors_enabled(), args.max_lag, None), &snapshot)?;
    Ok(Exit::fine_if(snapshot.trouble(args.max_lag).is_none()))
}

pub fn top(TopArgs { by, updates, status: args }: &TopArgs) -> anyhow::Result<()> {
    let topology = args.topology.load()?;
    let (mut observer, mut senders) = (args.observe(&topology)?, Senders::new(&topology, by.as_deref()));
    let mut screen =
        Screen::new(console::colors_enabled(), args.max_lag, Some(by.clone().unwrap_or("service".to_owned())));
    let terminal = Some(Term::stdout()).filter(|terminal| terminal.is_term() && !args.output.json && updates.is_none());
    let Some(terminal) = terminal else {
        return every_period(*updates, |is_first| {
            print(if is_first || args.output.json { "" } else { "\n" })?;
            args.print(&mut screen, &observer.look(Some(&mut senders))?)
        });
    };
    on_interrupt(|| print(LEAVE_SCREEN))?;
    print(format_args!("{ENTER_SCREEN}\x1b[Hlooking…\n"))?;
    let shown = every_period(None, |_| {
        let (snapshot, (rows, columns)) = (observer.look(Some(&mut senders)), terminal.size());
        // An incident is no time to exit over one failed question.
        let lines = snapshot.map_or_else(
            |error| vec![crate::terminal::printable(&format!("{error:#}")).into_owned()],
            |snapshot| screen.draw(&snapshot, columns.into()),
        );
        let lines = lines.iter().take(usize::from(rows).saturating_sub(1)).map(|line| format!("\x1b[2K{line}\n"));
        print(format_args!("\x1b[H{}\x1b[J", lines.collect::<String>()))
    });
    print(LEAVE_SCREEN).and(shown)
}

fn every_period(times: Option<u64>, mut update: impl FnMut(bool) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut last = Instant::now();
    (0..times.unwrap_or(u64::MAX)).try_for_each(|turn| {
        thread::sleep(PERIOD.saturating_sub(last.elapsed()));
        last = Instant::now();
        update(turn == 0)
    })
}
