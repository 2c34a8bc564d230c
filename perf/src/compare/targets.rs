//! What ringfs is meant to reach, as ratios to HDFS.

use serde::{Deserialize, Serialize};

use super::column::Column;
use crate::row::{GB_A_SECOND, Row};
use Measure::{P99, Rate, ServerCpu};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Rate,
    P99,
    /// For a GB, or for an operation.
    ServerCpu,
}

struct Target {
    measure: Measure,
    rows: &'static [&'static str],
    /// The load for which it is set.
    streams: usize,
    replication: u8,
    native: f64,
    java: Option<f64>,
}

const META: &[&str] = &["create", "stat", "open", "rename", "delete"];

const TARGETS: &[Target] = &[
    Target::new(Rate, &["write"], 4, 5.0, Some(2.0)),
    Target { replication: 3, ..Target::new(Rate, &["write"], 4, 4.0, Some(2.0)) },
    Target::new(Rate, &["read-cold"], 4, 2.0, Some(1.2)),
    Target::new(Rate, &["read-hot"], 4, 2.5, Some(2.0)),
    Target::new(Rate, &["randread-cold", "randread-hot"], 32, 8.0, Some(2.0)),
    Target::new(Rate, &["small-write"], 64, 25.0, Some(2.0)),
    Target::new(Rate, &["small-read"], 64, 6.0, Some(1.5)),
    Target::new(Rate, &["create"], 64, 20.0, Some(1.3)),
    Target::new(Rate, &["stat", "open"], 64, 8.0, Some(1.3)),
    Target::new(Rate, &["rename", "delete"], 64, 5.0, Some(1.7)),
    Target::new(Rate, &["list"], 64, 10.0, Some(0.95)),
    Target::new(Rate, &["read-local"], 4, 1.0, Some(1.0)),
    Target::new(Rate, &["randread-local"], 32, 35.0, None),
    Target::new(P99, &["hsync"], 1, 0.5, Some(0.75)),
    Target::new(ServerCpu, &["write"], 4, 0.25, Some(0.5)),
    Target { replication: 3, ..Target::new(ServerCpu, &["write"], 4, 0.25, Some(0.5)) },
    Target::new(ServerCpu, &["read-cold", "read-hot"], 4, 0.5, Some(0.5)),
    Target::new(ServerCpu, &["randread-cold", "randread-hot"], 32, 0.2, Some(0.5)),
    Target::new(ServerCpu, &["small-write", "small-read"], 64, 0.2, Some(0.5)),
    Target::new(ServerCpu, META, 64, 0.2, Some(0.5)),
    Target::new(ServerCpu, &["hsync"], 1, 0.2, Some(0.5)),
];

/// With one stream, no row may be slower than HDFS beyond noise.
const ONE_STREAM_RATE: f64 = 0.95;

impl Target {
    const fn new(
        measure: Measure,
        rows: &'static [&'static str],
        streams: usize,
        native: f64,
        java: Option<f64>,
    ) -> Self {
        Self { measure, rows, streams, replication: 1, native, java }
    }
}

impl Measure {
    pub const ALL: [Self; 3] = [Rate, P99, ServerCpu];

    pub fn of(self, row: &Row) -> Option<f64> {
        let figure = match self {
            Rate => Some(row.rate),
            P99 => row.latency_us.map(|latency| latency.p99),
            ServerCpu => row.cost.and_then(|it| it.server_cpu_s_per_gb.or(it.server_cpu_us_per_op)),
        };
        figure.map(|figure| figure.0)
    }

    pub fn unit(self, row: &Row) -> &'static str {
        match self {
            Rate => row.unit,
            P99 => "p99 us",
            ServerCpu if row.unit == GB_A_SECOND => "CPU s/GB",
            ServerCpu => "CPU us/op",
        }
    }

    /// The ratio to HDFS that one of [`Column::OURS`] should reach in `row`.
    pub fn target(self, row: &Row, replication: u8, column: Column) -> Option<f64> {
        let streams = row.cost?.streams;
        if (self, streams) == (Rate, 1) {
            return Some(ONE_STREAM_RATE);
        }
        let target = TARGETS.iter().find(|it| {
            (it.measure, it.streams, it.replication) == (self, streams, replication)
                && it.rows.contains(&&*row.row)
        })?;
        if column == Column::RingfsNative { Some(target.native) } else { target.java }
    }

    pub fn is_met(self, ratio: f64, target: f64) -> bool {
        if self == Rate { ratio >= target } else { ratio <= target }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::cases::CASES;

    #[test]
    fn every_row_has_a_target_and_every_target_a_row() {
        let mut rows: Vec<_> = CASES.iter().flat_map(|case| case.rows).collect();
        let mut aimed: Vec<_> = TARGETS.iter().flat_map(|target| target.rows).collect();
        rows.sort();
        aimed.sort();
        aimed.dedup();
        assert_eq!(rows, aimed);
    }
}
