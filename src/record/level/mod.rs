//! Finds a record's level. Members and text give pieces of evidence, and one pure function chooses between them.
//!
//! To add a producer, add a row to [`members`] or [`formats`], and a sample to the table in `docs/records.md`.

mod evidence;
mod formats;
pub mod header;
pub mod logfmt;
mod members;
mod scales;
mod token;

pub use evidence::{Choice, Evidence, Place, Rank, choose};
pub use formats::Formats;
pub use members::{
    LANDMARK_KEYS, LANDMARK_VALUES, LEVEL_KEYS, Landmarks, LevelKey, LevelValue, ValueTest, WRAPPERS, Wrapper,
};

#[cfg(test)]
mod tests;
