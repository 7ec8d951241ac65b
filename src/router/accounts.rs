//! Counts each transaction and its records, once it is known how it ended.

use std::mem;
use std::rc::Rc;

use super::committer::Report;
use crate::kafka::{Commit, Failure, Outcome, Resume};
use crate::metrics::{RouterMetrics, RuleMetrics, Tally, TransactionOutcome};

/// A transaction that is counted once the group's offsets show how it ended.
struct Unconfirmed {
    offsets: Vec<Commit>,
    tally: Tally,
    rule_metrics: Rc<RuleMetrics>,
}

pub struct Accounts {
    metrics: RouterMetrics,
    unconfirmed: Option<Unconfirmed>,
}

impl Accounts {
    pub fn new(metrics: RouterMetrics) -> Self {
        Self { metrics, unconfirmed: None }
    }

    /// `rule_metrics` are those of the rules under which the batch was filled.
    pub fn record_outcome<G>(&mut self, report: &mut Report<G>, rule_metrics: Rc<RuleMetrics>, now_ms: i64) {
        let (tally, offsets) = (&mut report.job.batch.tally, &report.job.transaction.offsets);
        self.metrics.transaction_took(report.duration, tally.records());
        self.metrics.throttled_transactions.inc_by(report.throttle.is_some().into());
        match report.outcome {
            Outcome::Committed => self.committed(tally, &rule_metrics, now_ms),
            Outcome::Aborted(Failure::Fenced, _) => self.metrics.transaction_ended(TransactionOutcome::Fenced),
            Outcome::Aborted(..) => self.metrics.transaction_ended(TransactionOutcome::Aborted),
            Outcome::Unknown(_) => {
                self.unconfirmed =
                    Some(Unconfirmed { offsets: offsets.clone(), tally: mem::take(tally), rule_metrics });
            }
        }
    }

    /// Any one of its partitions tells how a transaction ended.
    pub fn confirm(&mut self, resumes: &[Resume], now_ms: i64) {
        let committed = self.unconfirmed.iter().flat_map(|it| &it.offsets).find_map(|(partition, sealed)| {
            let resume = resumes.iter().find(|resume| resume.partition == *partition)?;
            Some(resume.committed.as_ref() == Some(sealed))
        });
        match self.unconfirmed.take_if(|_| committed.is_some()) {
            Some(it) if committed == Some(true) => self.committed(&it.tally, &it.rule_metrics, now_ms),
            Some(_) => self.metrics.transaction_ended(TransactionOutcome::Aborted),
            None => {}
        }
    }

    fn committed(&self, tally: &Tally, rule_metrics: &RuleMetrics, now_ms: i64) {
        self.metrics.transaction_ended(TransactionOutcome::Committed);
        rule_metrics.publish(tally, now_ms);
    }
}
