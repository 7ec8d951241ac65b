//! From readings to a decision: the score and the lane. Knows nothing of Kafka.

mod classifier;
mod clock;
mod current;
mod decision;
mod examples;
mod lint;
mod passes;
mod program;
mod rulings;

pub use classifier::{Classified, Classifier};
pub(crate) use current::CurrentRules;
pub use decision::Decision;
pub(crate) use examples::run_examples;
pub(crate) use lint::warnings;

#[cfg(test)]
mod tests;
