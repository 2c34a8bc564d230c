//! Rows that are measured twice, and their ratios.

use ringfs_core::Result;

use crate::row::{Row, Sink};

/// The rows that later ones are compared with.
#[derive(Default)]
pub struct Baseline(Vec<Row>);

impl Baseline {
    /// Keeps a row, and passes it on with a prefix.
    pub fn keep(&mut self, prefix: &str, row: Row, sink: Sink) -> Result<()> {
        self.0.push(row.clone());
        sink(Row { row: format!("{prefix}-{}", row.row), ..row })
    }

    /// Passes a row on with a prefix, and then its rate over that of the kept row of its name.
    pub fn compare(&self, prefix: &str, row: Row, sink: Sink) -> Result<()> {
        let kept = self.0.iter().find(|kept| kept.row == row.row).expect("it was measured before");
        let (name, ratio) = (format!("{prefix}-{}", row.row), row.rate.0 / kept.rate.0);
        sink(Row { row: name.clone(), ..row })?;
        sink(Row::new(name + "-ratio", ratio, "times"))
    }
}
