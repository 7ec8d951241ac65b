//! The command line: one module for each command.

mod audit;
mod check;
mod classify;
mod deliver;
mod deliver_to;
mod demo;
mod explain;
mod instance;
mod options;
mod replay;
mod run;
mod startup;
mod status;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::topology::{LoadError, Problems, Topology};

const EXIT_CODES: &str = "Exit codes: 0 all is well; 1 check, classify --against, audit, status or deliver --refused found something; 2 the command failed.";

/// Routes a Kafka logs topic to priority topics by rules, exactly once.
#[derive(Parser)]
#[command(name = "logtriage", version, max_term_width = 120, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a fatal record get through a log storm, on a broker in memory
    #[command(after_help = "Example:\n  logtriage demo --duration 30s")]
    Demo(demo::Args),
    /// Route the input topics to the lanes, exactly once
    #[command(after_help = "Example:\n  logtriage run --brokers localhost:9092 --topology rules.yaml --create-topics")]
    Run(run::Args),
    /// Drain the lanes by priority, to stdout or an HTTP endpoint
    #[command(
        after_help = "Example:\n  logtriage deliver --brokers localhost:9092 --to http://localhost:9000/logs --rate 1000"
    )]
    Deliver(deliver::Args),
    /// Validate a topology and run its examples; with --brokers, check the cluster too
    #[command(after_help = "Example:\n  logtriage check --topology rules.yaml")]
    Check(check::Args),
    /// Classify records from files or stdin, or with --since from the input topics
    #[command(
        after_help = "Examples:\n  logtriage classify --summary app.log\n  logtriage classify --topology new.yaml --against old.yaml app.log"
    )]
    Classify(classify::Args),
    /// Show how a record is read and scored, and why it gets its lane
    #[command(after_help = "Example:\n  logtriage explain '{\"level\":\"warn\",\"customer_tier\":\"enterprise\"}'")]
    Explain(explain::Args),
    /// Report each input record that is missing from the lanes, or doubled
    #[command(after_help = "Example:\n  logtriage audit --brokers localhost:9092 --topology rules.yaml")]
    Audit(audit::Args),
    /// Show the replicas, the backlog, each lane's rate and the dead letters; exits with 1 if nothing routes or it is far behind
    #[command(after_help = "Example:\n  logtriage status --brokers localhost:9092 --topology rules.yaml")]
    Status(status::Args),
    /// Show the same live, and who sends the most
    #[command(after_help = "Example:\n  logtriage top --brokers localhost:9092 --by kubernetes.pod_name")]
    Top(status::TopArgs),
    /// Route records that are in no lane, such as those that a mistaken rule dropped, under today's rules
    #[command(
        after_help = "Example:\n  logtriage replay --brokers localhost:9092 --topology rules.yaml --since 2h --write"
    )]
    Replay(replay::Args),
    /// Print the JSON Schema of the topology file, for editors
    #[command(after_help = "Example:\n  logtriage schema > topology.schema.json")]
    Schema,
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(logtriage completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// How a command that ran to its end went.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Fine = 0,
    FoundSomething = 1,
}

impl Exit {
    fn fine_if(fine: bool) -> Self {
        if fine { Self::Fine } else { Self::FoundSomething }
    }
}

pub fn main() -> ExitCode {
    let fine = |()| Exit::Fine;
    let outcome = match Cli::parse().command {
        Command::Demo(args) => demo::run(&args).map(fine),
        Command::Run(args) => run::run(&args).map(fine),
        Command::Deliver(args) => deliver::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Classify(args) => classify::run(&args),
        Command::Explain(args) => explain::run(&args).map(fine),
        Command::Audit(args) => audit::run(&args),
        Command::Status(args) => status::status(&args),
        Command::Top(args) => status::top(&args).map(fine),
        Command::Replay(args) => replay::run(&args).map(fine),
        Command::Schema => print(format_args!("{:#}\n", Topology::json_schema())).map(fine),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "logtriage", &mut script);
            print(String::from_utf8_lossy(&script)).map(fine)
        }
    };
    match outcome {
        Ok(exit) => ExitCode::from(exit as u8),
        // The reader has had enough, as `head` has.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            report(&error);
            ExitCode::from(2)
        }
    }
}

fn report(error: &anyhow::Error) {
    if crate::service::logs_json() {
        tracing::error!("{error:#}");
    } else if error.is::<Problems>() || matches!(error.downcast_ref(), Some(LoadError::Invalid(_))) {
        eprintln!("{error}");
    } else {
        format!("{error:#}").lines().for_each(|line| eprintln!("error: {}", crate::terminal::printable(line)));
    }
}

/// At Ctrl-C or SIGTERM, calls `finish` on another thread, and exits as that signal would have.
fn on_interrupt(finish: impl FnOnce() -> anyhow::Result<()> + Send + 'static) -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::spawn(move || {
        let signal = signals.forever().next().unwrap_or(SIGINT);
        // Held to the end, so that nothing is printed after the last words.
        let mut stdout = io::stdout().lock();
        let _ = (finish().inspect_err(report), stdout.flush());
        std::process::exit(128 + signal);
    });
    Ok(())
}

/// Unlike `print!`, it does not panic on a closed pipe.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    write!(stdout, "{text}")?;
    Ok(stdout.flush()?)
}
