//! One row of a comparison, and how it is printed.

use ringfs_core::Result;
use serde::Serialize;

use crate::rounds::{median, medians};
use crate::row::{Figure, Printer, Row};

const HEADING: [&str; 7] =
    ["row", "unit", "HDFS", "ringfs, Java", "ringfs, native", "Java/HDFS", "native/HDFS"];

#[derive(Serialize)]
pub struct Comparison {
    row: String,
    unit: &'static str,
    hdfs: Row,
    ringfs_java: Row,
    ringfs_native: Row,
    java_over_hdfs: Figure,
    native_over_hdfs: Figure,
}

impl Comparison {
    /// Each column holds the rows of each round. A ratio is the median of the rounds' own.
    pub fn all(columns: &[Vec<Vec<Row>>; 3]) -> Vec<Self> {
        let summaries = columns.each_ref().map(|rounds| medians(rounds));
        let compare = |position: usize| {
            let [hdfs, ringfs_java, ringfs_native] =
                summaries.each_ref().map(|rows| rows[position].clone());
            let over_hdfs = |ours: &Row| {
                let ratios = ours.rounds.iter().zip(&hdfs.rounds).map(|(a, b)| a.0 / b.0);
                Figure(median(ratios, |ratio| ratio).expect("there is a round"))
            };
            Self {
                row: hdfs.row.clone(),
                unit: hdfs.unit,
                java_over_hdfs: over_hdfs(&ringfs_java),
                native_over_hdfs: over_hdfs(&ringfs_native),
                hdfs,
                ringfs_java,
                ringfs_native,
            }
        };
        (0..summaries[0].len()).map(compare).collect()
    }

    pub fn print(&self, printer: &mut Printer) -> Result<()> {
        let [hdfs, java, native] =
            [&self.hdfs, &self.ringfs_java, &self.ringfs_native].map(|row| row.rate.text());
        let [java_ratio, native_ratio] =
            [self.java_over_hdfs, self.native_over_hdfs].map(|ratio| ratio.text() + "x");
        let cells = [&self.row, self.unit, &hdfs, &java, &native, &java_ratio, &native_ratio];
        printer.print_as(self, &line(HEADING), &line(cells))
    }
}

fn line([row, unit, hdfs, java, native, java_ratio, native_ratio]: [&str; 7]) -> String {
    format!(
        "{row:<14} {unit:<6} {hdfs:>9} {java:>13} {native:>15} {java_ratio:>10} {native_ratio:>12}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_compares_the_turns_of_one_round() {
        let columns = [[1.0, 2.0, 4.0], [3.0, 8.0, 4.0], [9.0, 2.0, 20.0]];
        let columns = columns.map(|rates| rates.map(|rate| vec![Row::new("a", rate, "")]).to_vec());
        let row = &Comparison::all(&columns)[0];
        let rates = [&row.hdfs, &row.ringfs_java, &row.ringfs_native].map(|row| row.rate.0);
        assert_eq!(rates, [2.0, 4.0, 9.0]);
        assert_eq!((row.java_over_hdfs.0, row.native_over_hdfs.0), (3.0, 5.0));
    }
}
