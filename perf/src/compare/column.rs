//! The columns of a comparison.

use serde::{Deserialize, Serialize};

use super::cases::Case;

/// A system that `--peer` names.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Peer {
    /// Apache HDFS, tuned and durable. It always takes part, since the targets are ratios to it
    Hdfs,
    /// The same with no sync on close, in the rows that write
    HdfsAsShipped,
    /// SeaweedFS, through its filer
    Seaweedfs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Column {
    Hdfs,
    /// In `local`, with a client that neither reads ahead nor verifies checksums.
    HdfsUnchecked,
    HdfsAsShipped,
    Seaweedfs,
    RingfsJava,
    RingfsNative,
}

impl Column {
    /// Those that have targets.
    pub const OURS: [Self; 2] = [Self::RingfsJava, Self::RingfsNative];

    /// Those that are shown for `case`, though some may take no part in it.
    pub fn all(peers: &[Peer], case: &Case) -> Vec<Self> {
        let others = [
            case.is_local().then_some(Self::HdfsUnchecked),
            peers.contains(&Peer::HdfsAsShipped).then_some(Self::HdfsAsShipped),
            peers.contains(&Peer::Seaweedfs).then_some(Self::Seaweedfs),
        ];
        [Self::Hdfs].into_iter().chain(others.into_iter().flatten()).chain(Self::OURS).collect()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Hdfs => "HDFS",
            Self::HdfsUnchecked => "HDFS unchecked",
            Self::HdfsAsShipped => "HDFS as shipped",
            Self::Seaweedfs => "SeaweedFS",
            Self::RingfsJava => "ringfs, Java",
            Self::RingfsNative => "ringfs, native",
        }
    }

    pub fn has_java_client(self) -> bool {
        !matches!(self, Self::Seaweedfs | Self::RingfsNative)
    }

    /// Those of the `wanted` rows of `case` in which it takes part.
    pub fn rows(self, case: &Case, wanted: &[&'static str]) -> Vec<&'static str> {
        let has = |row: &&str| match self {
            // In the other rows it would repeat HDFS.
            Self::HdfsAsShipped => ["write", "small-write"].contains(row),
            Self::Seaweedfs => !case.is_local(),
            _ => true,
        };
        wanted.iter().copied().filter(has).collect()
    }
}
