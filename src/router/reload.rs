//! Watches the topology file, and hands the router new rules once they have passed every check.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use tracing::{error, info};

use crate::metrics::RouterMetrics;
use crate::rules::{CurrentRules, run_examples};
use crate::topology::{Topology, read_text};

/// The file is opened by its path each time and compared by content, so a swapped symlink is noticed too.
pub struct RulesFile {
    path: PathBuf,
    first: Arc<Topology>,
    /// The text, or why there is none: as last checked, and as last seen.
    checked_text: Result<String, String>,
    seen: Result<String, String>,
    rules: CurrentRules,
    metrics: RouterMetrics,
}

impl RulesFile {
    pub fn new(path: PathBuf, rules: CurrentRules, metrics: RouterMetrics) -> Self {
        let first = rules.get();
        let text = Ok(first.source.text.clone());
        Self { path, first, checked_text: text.clone(), seen: text, rules, metrics }
    }

    /// Unless `forced`, a change counts once it has been seen twice: half a file can be a valid topology.
    pub fn look(&mut self, forced: bool) {
        let text = read_text(&self.path).map_err(|error| error.to_string());
        let settled = std::mem::replace(&mut self.seen, text.clone()) == text;
        if !forced && (!settled || text == self.checked_text) {
            return;
        }
        let checked = text.clone().map_err(anyhow::Error::msg).and_then(|text| self.check(&text));
        self.metrics.reload_ended(checked.is_ok());
        match checked {
            Ok(topology) => {
                info!("{} has passed its checks", self.path.display());
                self.rules.replace(topology);
            }
            Err(cause) => error!("the rules were not reloaded, and the old ones stay in force:\n{cause}"),
        }
        self.checked_text = text;
    }

    fn check(&self, text: &str) -> anyhow::Result<Arc<Topology>> {
        let new = Arc::new(Topology::parse(&self.path.display().to_string(), text)?);
        run_examples(&new)?;
        let lanes = |topology: &Topology| -> Vec<_> {
            topology.lanes.iter().map(|lane| (lane.name.clone(), lane.topic.clone())).collect()
        };
        ensure!(new.input == self.first.input, "`input` has changed, which takes a restart");
        ensure!(new.dead_letter == self.first.dead_letter, "`dead_letter` has changed, which takes a restart");
        ensure!(lanes(&new) == lanes(&self.first), "the lanes' names or topics have changed, which takes a restart");
        Ok(new)
    }
}
