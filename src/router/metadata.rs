//! The text that the router stores beside each of the group's offsets.

use anyhow::Context;
use tracing::error;

use crate::kafka::{Committed, OffsetList, Partition, ensure_known_version};

const WITHOUT_LIST: &str = "logtriage1 from=";
const WITH_LIST: &str = "logtriage2";
/// The most that stands before the list: the words, and two offsets of 19 digits.
const HEADING_BYTES: usize = "logtriage2 at= from= ahead=".len() + 2 * 19;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetMetadata {
    /// The offset at which routing began, so that `audit` asks for nothing older.
    pub from: i64,
    pub ahead: OffsetList,
}

impl OffsetMetadata {
    pub const VERSION: u32 = 2;
    /// Kafka's default `offset.metadata.max.bytes`.
    pub const MAX_BYTES: usize = 4096;

    /// Text that logtriage did not write says nothing. A list that cannot be read is an error, since its records would
    /// be routed again.
    pub fn read(partition: &Partition, Committed { offset, metadata }: &Committed) -> anyhow::Result<Self> {
        ensure_known_version(partition, metadata, Self::VERSION)?;
        if metadata.split_whitespace().next() != Some(WITH_LIST) {
            let from = metadata.strip_prefix(WITHOUT_LIST).and_then(|offset| offset.parse().ok());
            return Ok(Self { from: from.unwrap_or(0), ahead: OffsetList::default() });
        }
        let value = |name| metadata.split_whitespace().find_map(|word| word.strip_prefix(name));
        let parse = || {
            let (at, from) = (value("at=")?.parse().ok()?, value("from=")?.parse().ok()?);
            Some((at, Self { from, ahead: OffsetList::decode(at, value("ahead=")?)? }))
        };
        let (at, mut read) = parse().with_context(|| {
            format!(
                "the offset metadata of {partition} is damaged; resetting that offset ends it, and repeats its records"
            )
        })?;
        if at != *offset {
            error!(
                "the offset of {partition} was moved from {at} to {offset}, or copied from another cluster, so its list \
                 of {} records that went ahead is dropped; they are routed again if they lie ahead",
                read.ahead.len()
            );
            read.ahead = OffsetList::default();
        }
        Ok(read)
    }

    /// At least the length of the text with `offset` in its list.
    pub fn bytes_with(&self, offset: i64) -> usize {
        HEADING_BYTES + self.ahead.text_bytes_with(offset)
    }

    /// The list must hold nothing below `offset`.
    pub fn beside(&self, offset: i64) -> Committed {
        let metadata = match self.from {
            from if !self.ahead.is_empty() => {
                format!("{WITH_LIST} at={offset} from={from} ahead={}", self.ahead.encode(offset))
            }
            0 => String::new(),
            from => format!("{WITHOUT_LIST}{from}"),
        };
        Committed { offset, metadata }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(offset: i64, metadata: &str) -> Option<(i64, Vec<i64>)> {
        let committed = Committed { offset, metadata: metadata.to_owned() };
        let read = OffsetMetadata::read(&Partition { topic: "raw".to_owned(), index: 0 }, &committed).ok()?;
        Some((read.from, read.ahead.iter().collect()))
    }

    #[test]
    fn the_stored_forms_are_fixed() {
        assert_eq!(read(100, "logtriage2 at=100 from=40 ahead=AAWsAg"), Some((40, vec![100, 105, 405])));
        assert_eq!(read(100, "logtriage1 from=40"), Some((40, vec![])));
        assert_eq!([read(100, ""), read(100, "by hand")], [Some((0, vec![])), Some((0, vec![]))]);
    }

    #[test]
    fn a_list_for_another_offset_is_dropped_and_a_damaged_one_is_refused() {
        assert_eq!(read(7, "logtriage2 at=100 from=4 ahead=AAWsAg"), Some((4, vec![])));
        for damaged in
            ["logtriage2", "logtriage2 at=7 from=0 ahead=gA", "logtriage2 at=7 from=0 ahead=AQA", "logtriage3"]
        {
            assert_eq!(read(7, damaged), None, "{damaged}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_list_is_read_back_and_is_never_longer_than_was_foreseen(
            gaps in prop::collection::vec(prop_oneof![1..300_i64, 1..1_i64 << 40], 1..60),
            from in 0..i64::MAX,
            passed in any::<prop::sample::Index>(),
        ) {
            let (mut metadata, mut offset, mut foreseen) = (OffsetMetadata { from, ..OffsetMetadata::default() }, 0, 0);
            for gap in gaps {
                offset += gap;
                foreseen = metadata.bytes_with(offset);
                metadata.ahead.push(offset);
            }
            let at = passed.index(offset as usize + 2) as i64;
            metadata.ahead.pass(at);
            let committed = metadata.beside(at);
            prop_assert!(committed.metadata.len() <= foreseen);
            prop_assert_eq!(OffsetMetadata::read(&Partition { topic: String::new(), index: 0 }, &committed).unwrap(), metadata);
        }
    }
}
