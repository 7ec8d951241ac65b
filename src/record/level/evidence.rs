//! The ranks of evidence, and the choice between pieces of it.

use crate::record::Severity;
use crate::record::keys::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// The program's logger wrote it.
    Stated,
    /// A transport wrote it, without reading the line.
    Stamped,
    /// A stamp that means no more than "this was stderr", or that a shipper gives every line.
    Default,
    /// It looks like trouble, or stands under a key that data also uses.
    Hinted,
    /// It may be an ordinary word or number, so it is too weak to bury a record or to wake someone.
    Doubtful,
}

impl Rank {
    pub fn as_str(self) -> &'static str {
        ["stated", "stamped", "default", "hinted", "doubtful"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Member {
        path: NodeId,
        /// How many wrappers were opened on the way.
        depth: u8,
    },
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub severity: Severity,
    pub rank: Rank,
    pub place: Place,
    /// The row of a table that recognised it.
    pub producer: &'static str,
}

impl Evidence {
    /// Transports stamp info on whatever a program prints, so that stamp is always a default.
    #[inline]
    pub fn new(severity: Severity, rank: Rank, place: Place, producer: &'static str) -> Self {
        let rank = if rank == Rank::Stamped && severity == Severity::Info { Rank::Default } else { rank };
        Self { severity, rank, place, producer }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// An index into the evidence. Without one, the severity is unknown.
    pub winner: Option<usize>,
    pub reason: &'static str,
}

pub fn choose(evidence: &[Evidence]) -> Choice {
    let mut strongest = [None::<usize>; 5];
    let severity = |piece: Option<usize>| piece.map_or(Severity::Unknown, |index| evidence[index].severity);
    for (index, piece) in evidence.iter().enumerate() {
        if piece.severity > severity(strongest[piece.rank as usize]) {
            strongest[piece.rank as usize] = Some(index);
        }
    }
    let [stated, stamped, default, hinted, doubtful] = strongest;
    let stamp = if severity(default) > severity(stamped) { default } else { stamped };
    let (winner, reason) = match (stated, hinted, severity(doubtful)) {
        (Some(_), ..) | (_, Some(_), _) if severity(stamped) > severity(stated.or(hinted)) => {
            (stamped, "nothing lowers a stamp that is not a default")
        }
        (Some(_), ..) if stamp.is_some() => (stated, "a statement raises a stamp, and replaces a default"),
        (Some(_), ..) => (stated, "the most severe statement wins"),
        (_, Some(_), _) => (hinted, "nothing is stated, so the most severe hint counts"),
        (.., doubt @ (Severity::Warn | Severity::Error)) if doubt > severity(stamp) => {
            (doubtful, "doubtful evidence is enough for a warning or an error")
        }
        (.., Severity::Critical | Severity::Fatal) if severity(stamp) <= Severity::Info => {
            (None, "it may be critical, but the evidence is too doubtful to wake someone")
        }
        _ if stamp.is_some() => (stamp, "nothing is stated or hinted, so the most severe stamp counts"),
        _ if doubtful.is_some() => (None, "the evidence is too doubtful to bury the record"),
        _ => (None, "there is no evidence"),
    };
    Choice { winner, reason }
}

#[cfg(test)]
mod tests {
    use super::Rank::{Default, Doubtful, Hinted, Stamped, Stated};
    use super::*;
    use Severity::{Critical, Debug, Error, Fatal, Info, Unknown, Warn};

    #[test]
    fn each_pair_of_ranks_has_its_winner_in_either_order() {
        for (first, second, expected) in [
            ((Stated, Info), (Stated, Fatal), Fatal),
            ((Stated, Fatal), (Stamped, Error), Fatal),
            ((Stated, Info), (Stamped, Error), Error),
            ((Stated, Debug), (Stamped, Info), Debug),
            ((Stated, Info), (Default, Error), Info),
            ((Stated, Info), (Hinted, Fatal), Info),
            ((Stated, Info), (Doubtful, Error), Info),
            ((Hinted, Fatal), (Stamped, Warn), Fatal),
            ((Hinted, Warn), (Stamped, Critical), Critical),
            ((Hinted, Warn), (Default, Error), Warn),
            ((Doubtful, Error), (Default, Info), Error),
            ((Doubtful, Warn), (Default, Error), Error),
            ((Doubtful, Fatal), (Default, Info), Unknown),
            ((Doubtful, Fatal), (Stamped, Error), Error),
            ((Doubtful, Debug), (Doubtful, Info), Unknown),
            ((Stamped, Warn), (Default, Error), Error),
        ] {
            for pair in [[first, second], [second, first]] {
                let evidence = pair.map(|(rank, severity)| Evidence::new(severity, rank, Place::Text, ""));
                let chosen = choose(&evidence).winner.map_or(Unknown, |index| evidence[index].severity);
                assert_eq!(chosen, expected, "{pair:?}");
            }
        }
    }
}
