//! From readings to a decision: the score and the lane. Knows nothing of Kafka.

mod cache;
mod classifier;
mod clock;
mod current;
mod decision;
mod examples;
mod grouper;
mod index;
mod limiter;
mod lint;
mod passes;
mod program;
mod storm;

pub use classifier::{Classified, Classifier};
pub(crate) use current::CurrentRules;
pub use decision::Decision;
pub(crate) use examples::run_examples;
pub(crate) use grouper::Grouper;
pub(crate) use lint::warnings;
pub(crate) use storm::StormControl;

#[cfg(test)]
mod tests;
