//! `logtriage explain`.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::classify::input::{self, Event};
use super::classify::live;
use super::options::{JsonOption, KafkaOptions, TopologyOption};
use super::print;
use crate::record::dead_letter::DeadReason;
use crate::record::trailer::Source;
use crate::record::{HeaderBuf, Payload, Place, Reader, Record};
use crate::rules::{Classified, Classifier, Decision, StormControl};
use crate::terminal::{Table, counted, excerpt};
use crate::topology::{Name, ScoreEffect, is_name_character};

#[derive(clap::Args)]
pub struct Args {
    /// A record, a file of records, or with --brokers a source such as logs-raw/3/1234 [default: stdin]
    record: Option<OsString>,
    #[command(flatten)]
    topology: TopologyOption,
    /// A Kafka header of the record
    #[arg(short = 'H', long = "header", env = "LOGTRIAGE_RECORD_HEADER", value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// Take the record to be this old
    #[arg(long, env = "LOGTRIAGE_AGE", value_name = "DURATION", value_parser = humantime::parse_duration)]
    age: Option<Duration>,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let topology = args.topology.load()?;
    let mut classifier = Classifier::reading_time(Arc::clone(&topology));
    let source = args.record.as_ref().filter(|it| !Path::new(it).is_file()).and_then(|it| Source::parse(it.as_bytes()));
    let source = source.filter(|source| source.topic.chars().all(is_name_character));
    let mut headers = HeaderBuf::default();
    for header in &args.headers {
        let (name, value) = header.split_once('=').context("--header takes NAME=VALUE")?;
        headers.push(name.as_bytes(), Some(value.as_bytes()));
    }
    let mut explained = 0;
    let mut report = |Classified { index, decision, .. }: Classified<'_>, now: DateTime<Utc>| {
        let explanation = decision.map(|mut decision| {
            decision.facts.time = args
                .age
                .and_then(|age| now.checked_sub_signed(chrono::TimeDelta::from_std(age).ok()?))
                .or(decision.facts.time);
            Explanation::of(&mut decision, index, source.map(|source| Source { index, ..source }))
        });
        let separator = if explained > 0 { "\n────\n\n" } else { "" };
        explained += 1;
        match (explanation, args.output.json) {
            (Ok(explanation), true) => print(format_args!("{}\n", serde_json::to_string(&explanation)?)),
            (Ok(explanation), false) => print(format_args!("{separator}{explanation}")),
            (Err(reason), true) => {
                print(format_args!("{}\n", serde_json::json!({ "dead_letter": DeadReason::from(reason).as_str() })))
            }
            (Err(reason), false) => print(format_args!("{separator}{reason}, so it becomes a dead letter\n")),
        }
    };
    let wanted_index = source.and_then(|source| source.index);
    let mut explain = |value: &Record<'_>| {
        let (now, mut reported) = (Utc::now(), Ok(()));
        let headers = if args.headers.is_empty() { value.headers } else { headers.view() };
        classifier.classify_each(&Record { headers, ..*value }, now, |classified| {
            if reported.is_ok() && wanted_index.is_none_or(|index| classified.index == Some(index)) {
                reported = report(classified, now);
            }
        });
        reported
    };
    match (&args.record, source) {
        (_, Some(source)) => live::look_up(&args.kafka.connection()?, &topology, source, explain)?,
        (Some(record), _) if record != "-" && !Path::new(record).is_file() && !is_file_name(record.as_bytes()) => {
            explain(&Record::new(record.as_bytes()))?;
        }
        (file, _) => {
            input::for_each_record(&Vec::from_iter(file.iter().map(Into::into)), false, |event| match event {
                Event::Record(value) => explain(&value),
                Event::Pause => Ok(()),
            })?
        }
    }
    ensure!(explained > 0, "there is no record to explain");
    Ok(())
}

/// One word with a slash or a file's ending is no log record, so a file that is not there is an error.
fn is_file_name(text: &[u8]) -> bool {
    let endings = [".log", ".json", ".jsonl", ".ndjson", ".txt", ".gz", ".binpb"];
    text.iter().all(|byte| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"/._-~".contains(byte))
        && (text.contains(&b'/') || endings.iter().any(|ending| text.to_ascii_lowercase().ends_with(ending.as_bytes())))
}

#[derive(Serialize)]
struct Explanation {
    /// In its batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u32>,
    form: &'static str,
    severity: &'static str,
    severity_from: String,
    evidence: Vec<Piece>,
    /// Why that piece won, or none did.
    evidence_reason: &'static str,
    time: Option<String>,
    age_seconds: u64,
    fields: Vec<FieldReading>,
    rules: Vec<RuleStep>,
    score: Value,
    aged_score: Value,
    lane: String,
    lane_if: Option<String>,
    topic: Option<String>,
    /// What the lane's sample and limit do.
    storm_control: Option<String>,
    /// Whether the lane's sample keeps this record, where that can be told.
    kept_by_sample: Option<bool>,
    copies: Vec<String>,
    output: String,
}

#[derive(Serialize)]
struct Piece {
    severity: &'static str,
    rank: &'static str,
    from: String,
    read_as: &'static str,
    wins: bool,
}

#[derive(Serialize)]
struct FieldReading {
    name: String,
    value: Value,
    found: bool,
}

#[derive(Serialize)]
struct RuleStep {
    name: String,
    case: String,
    #[serde(rename = "if")]
    condition: Option<String>,
    value: Value,
    effect: Option<&'static str>,
    score: f64,
}

impl Explanation {
    fn of(decision: &mut Decision<'_>, index: Option<u32>, source: Option<Source<'_>>) -> Self {
        let mut output = Vec::new();
        decision.write(&mut output);
        let facts = &decision.facts;
        let lane = &facts.topology.lanes[facts.lane];
        let field = |(index, name): (usize, &String)| FieldReading {
            name: name.clone(),
            value: facts.value(Name::Field(index)),
            found: facts.has_field(index),
        };
        let step = |(index, score): (usize, f64)| {
            let (rule, outcome) = (&facts.topology.rules[index], facts.scoring.outcomes[index]);
            RuleStep {
                name: rule.name.clone(),
                case: rule.outcome_label(outcome),
                condition: rule.cases.get(outcome).map(|case| case.condition.text.clone()),
                value: facts.value(Name::Rule(index)),
                effect: rule.score.map(|effect| if effect == ScoreEffect::Add { "add" } else { "multiply" }),
                score,
            }
        };
        Self {
            index,
            form: match decision.payload {
                Payload::Object(_) => "a JSON object",
                Payload::Text(_) => "not a JSON object, so it is wrapped as `raw`",
                Payload::NotUtf8(_) => "not UTF-8, so it is wrapped as `raw_base64`",
            },
            severity: decision.severity().as_str(),
            severity_from: severity_from(decision),
            evidence: evidence(facts.reader),
            evidence_reason: facts.reader.reading().choice().reason,
            time: facts.time.map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)),
            age_seconds: facts.age().as_secs(),
            fields: facts.topology.fields.keys().enumerate().map(field).collect(),
            rules: facts.running_scores().enumerate().map(step).collect(),
            score: facts.value(Name::Score),
            aged_score: facts.value(Name::AgedScore),
            lane: decision.lane().to_owned(),
            lane_if: lane.condition.as_ref().map(|condition| condition.text.clone()),
            topic: decision.topic().map(str::to_owned),
            storm_control: facts.topology.storm_control(lane),
            kept_by_sample: lane.sample.and_then(|sample| {
                let is_by_field = sample.by.is_some_and(|field| facts.has_field(field));
                let source = source.or(is_by_field.then_some(Source { topic: "", partition: 0, offset: 0, index }))?;
                Some(StormControl::default().keeps(decision, source))
            }),
            copies: decision.copies().map(|copy| facts.topology.copies[copy].topic.clone()).collect(),
            output: String::from_utf8_lossy_owned(output),
        }
    }
}

fn describe(place: Place, reader: &Reader) -> String {
    match place {
        Place::Text => "the header of a text line".to_owned(),
        Place::Member { path, depth: 0 } => format!("`{}`", reader.path(path)),
        Place::Member { path, depth } => format!("`{}`, inside {}", reader.path(path), counted(depth, "wrapper")),
    }
}

fn evidence(reader: &Reader) -> Vec<Piece> {
    let winner = reader.reading().choice().winner;
    let pieces = reader.reading().evidence().iter().enumerate().map(|(index, piece)| Piece {
        severity: piece.severity.as_str(),
        rank: piece.rank.as_str(),
        from: describe(piece.place, reader),
        read_as: piece.producer,
        wins: winner == Some(index),
    });
    pieces.collect()
}

fn severity_from(decision: &Decision<'_>) -> String {
    let (facts, reading) = (&decision.facts, decision.facts.reader.reading());
    let read = match reading.choice().winner {
        Some(index) => format!("from {}", describe(reading.evidence()[index].place, facts.reader)),
        None => "no level was found; see `severity.paths`, `severity.cases` and `text.patterns`".to_owned(),
    };
    match facts.scoring.severity_case {
        Some(case) => format!(
            "from `severity.cases` {}, over the {} that was read",
            facts.topology.severity.cases[case].condition.text,
            reading.severity()
        ),
        None => read,
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut reading = Table::default();
        let place = self.index.map_or_default(|index| format!(", at index {index} of its batch"));
        reading.row([&"record", &format!("{}{place}", self.form)]);
        reading.row([&"severity", &format!("{} ({})", self.severity, self.severity_from)]);
        let age = humantime::format_duration(Duration::from_secs(self.age_seconds));
        reading.row([
            &"time",
            &self
                .time
                .as_ref()
                .map_or("none; the Kafka timestamp stands in".to_owned(), |time| format!("{time} ({age} old)")),
        ]);
        for field in &self.fields {
            let note = if field.found {
                ""
            } else if field.value.is_null() {
                " (missing)"
            } else {
                " (the default)"
            };
            reading.row([&field.name, &format!("{}{note}", excerpt(field.value.to_string().as_bytes(), 100))]);
        }
        writeln!(formatter, "{reading}")?;

        if !self.evidence.is_empty() {
            let mut evidence = Table::default();
            evidence.row([&"evidence", &"rank", &"from", &"read as"]);
            for piece in &self.evidence {
                let severity = format!("{}{}", piece.severity, if piece.wins { " ←" } else { "" });
                evidence.row([&severity, &piece.rank, &piece.from, &piece.read_as]);
            }
            writeln!(formatter, "{evidence}({})\n", self.evidence_reason)?;
        }

        let mut rules = Table::default();
        rules.row([&"rule", &"case", &"value", &"score"]);
        for step in &self.rules {
            let sign = step.effect.map_or("", |effect| if effect == "add" { "+ " } else { "× " });
            let condition = excerpt(step.condition.as_deref().unwrap_or_default().as_bytes(), 100);
            rules.row([
                &step.name,
                &format!("{} {condition}", step.case),
                &format!("{sign}{}", step.value),
                &step.score,
            ]);
        }
        if !self.rules.is_empty() {
            writeln!(formatter, "{rules}")?;
        }

        let mut result = Table::default();
        let aged =
            if self.aged_score == self.score { String::new() } else { format!(" ({} with its age)", self.aged_score) };
        result.row([&"score", &format!("{}{aged}", self.score)]);
        let why =
            self.lane_if.as_ref().map_or("no lane above it holds".to_owned(), |condition| format!("if {condition}"));
        result.row([&"lane", &format!("{} → {} ({why})", self.lane, self.topic.as_deref().unwrap_or("dropped"))]);
        if let Some(control) = &self.storm_control {
            let fate = self.kept_by_sample.map_or("", |is_kept| {
                if is_kept { "; its sample keeps this one" } else { "; its sample drops this one" }
            });
            result.row([&"", &format!("there, the router {control}{fate}")]);
        }
        if !self.copies.is_empty() {
            result.row([&"copies", &self.copies.join(", ")]);
        }
        result.row([&"output", &excerpt(self.output.as_bytes(), 1000)]);
        write!(formatter, "{result}")
    }
}
