//! Watches the topology file and its lists, and hands the router new rules once they have passed every check.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use tracing::{error, info};

use super::preflight::{Creation, Preflight, Topics};
use crate::kafka::{Cluster, Connection};
use crate::metrics::RouterMetrics;
use crate::rules::{CurrentRules, run_examples};
use crate::topology::{SourceFile, Start, Topology, read_text};

/// Rules that were refused for what the cluster lacks, such as a topic, are tried again after this long.
const RETRY_PERIOD: Duration = Duration::from_secs(10);

/// A topology, and what the cluster has said of its topics.
#[derive(Clone)]
pub struct Plan {
    pub topology: Arc<Topology>,
    pub topics: Topics,
}

#[derive(Clone)]
pub struct CurrentPlan {
    plan: Arc<Mutex<Plan>>,
    /// For those who need no topics.
    pub rules: CurrentRules,
}

impl CurrentPlan {
    pub fn new(plan: Plan) -> Self {
        Self { rules: CurrentRules::new(Arc::clone(&plan.topology)), plan: Arc::new(Mutex::new(plan)) }
    }

    pub fn get(&self) -> Plan {
        self.plan.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn replace(&self, plan: Plan) {
        let mut current = self.plan.lock().unwrap_or_else(PoisonError::into_inner);
        self.rules.replace(Arc::clone(&plan.topology));
        *current = plan;
    }
}

/// What it takes to check rules that write to other topics.
pub struct Reloads {
    pub connection: Connection,
    pub creation: Option<Creation>,
    pub has_ingest: bool,
}

/// The topology's text, or why there is none, and the inode, size and time of each of its lists.
#[derive(Clone, PartialEq)]
struct Version {
    text: Result<String, String>,
    lists: Vec<Option<(u64, u64, SystemTime)>>,
}

/// Files are opened by their paths each time, so a swapped symlink is noticed too.
pub struct RulesFile {
    path: PathBuf,
    lists: Vec<PathBuf>,
    checked: Version,
    seen: Version,
    retry_at: Option<Instant>,
    plan: CurrentPlan,
    reloads: Reloads,
    metrics: RouterMetrics,
}

impl RulesFile {
    pub fn new(path: PathBuf, plan: CurrentPlan, reloads: Reloads, metrics: RouterMetrics) -> Self {
        let source = Arc::clone(&plan.rules.get().source);
        // A list may have changed since it was read, so a topology that has any is checked once more.
        let version = Version { text: Ok(source.text.clone()), lists: Vec::new() };
        let lists = lists_of(&source);
        Self { path, lists, checked: version.clone(), seen: version, retry_at: None, plan, reloads, metrics }
    }

    /// Unless `forced`, a change counts once it has been seen twice: half a file can be a valid topology.
    pub fn look(&mut self, forced: bool) {
        let stamp =
            |path: &PathBuf| path.metadata().ok().and_then(|it| Some((it.ino(), it.len(), it.modified().ok()?)));
        let text = read_text(&self.path).map_err(|error| error.to_string());
        let version = Version { text, lists: self.lists.iter().map(stamp).collect() };
        let is_stable = std::mem::replace(&mut self.seen, version.clone()) == version;
        let is_due = version != self.checked || self.retry_at.is_some_and(|time| Instant::now() >= time);
        if !(forced || (is_stable && is_due)) {
            return;
        }
        self.retry_at = None;
        let checked = version.text.clone().map_err(anyhow::Error::msg).and_then(|text| self.check(&text));
        self.metrics.reload_ended(checked.is_ok());
        match checked {
            Ok(plan) => {
                info!("{} has passed its checks", self.path.display());
                self.plan.replace(plan);
            }
            Err(cause) => error!("the rules were not reloaded, and the old ones stay in force:\n{cause}"),
        }
        self.checked = version;
    }

    fn check(&mut self, text: &str) -> anyhow::Result<Plan> {
        let parsed = Topology::parse(&self.path.display().to_string(), text);
        self.lists = lists_of(parsed.as_ref().map_or_else(|problems| problems.source(), |new| &new.source));
        let (topology, old) = (Arc::new(parsed?), self.plan.get());
        run_examples(&topology)?;
        ensure!(topology.input == old.topology.input, "`input` has changed, which takes a restart");
        ensure!(
            topology.dead_letter == old.topology.dead_letter || !self.reloads.has_ingest,
            "`dead_letter` has changed, which takes a restart while ingest writes to it"
        );
        if topology.output_topics().eq(old.topology.output_topics()) {
            return Ok(Plan { topology, ..old });
        }
        let topics =
            self.find_topics(&topology).inspect_err(|_| self.retry_at = Some(Instant::now() + RETRY_PERIOD))?;
        Ok(Plan { topology, topics })
    }

    fn find_topics(&self, topology: &Topology) -> anyhow::Result<Topics> {
        let cluster = Cluster::reach(&self.reloads.connection, &topology.input.group)?;
        Preflight::run(&cluster, topology, self.reloads.creation)?.into_topics(&cluster, Start::Earliest)
    }
}

fn lists_of(source: &SourceFile) -> Vec<PathBuf> {
    source.lists.get().cloned().unwrap_or_default()
}
