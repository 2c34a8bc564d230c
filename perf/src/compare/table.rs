//! One row of a comparison, and how it is printed.

use std::collections::BTreeMap;

use ringfs_core::Result;
use serde::{Deserialize, Serialize};

use super::column::Column;
use super::targets::Measure;
use crate::rounds::{median, medians};
use crate::row::{Figure, Printer, Row};

/// For each column, the rows of each round.
pub type Turns = BTreeMap<Column, Vec<Vec<Row>>>;

#[derive(Serialize)]
pub struct Comparison {
    row: String,
    unit: &'static str,
    /// A column that takes no part in this row has none.
    #[serde(flatten)]
    columns: BTreeMap<Column, Option<Row>>,
    java_over_hdfs: Option<Figure>,
    native_over_hdfs: Option<Figure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    native_over_hdfs_unchecked: Option<Figure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    native_over_seaweedfs: Option<Figure>,
    targets: Vec<Verdict>,
    #[serde(skip)]
    lines: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub measure: Measure,
    pub column: Column,
    pub over_hdfs: Figure,
    pub target: f64,
    pub met: bool,
}

/// One row in all its rounds.
struct Samples<'a> {
    turns: &'a Turns,
    row: &'a str,
}

impl Samples<'_> {
    fn rows(&self, column: Column) -> impl Iterator<Item = &Row> {
        self.turns.get(&column).into_iter().flatten().flatten().filter(|it| it.row == self.row)
    }

    fn summary(&self, column: Column) -> Option<Row> {
        let rounds: Vec<_> = self.rows(column).map(|row| vec![row.clone()]).collect();
        (!rounds.is_empty()).then(|| medians(&rounds).remove(0))
    }

    fn median(&self, measure: Measure, column: Column) -> Option<Figure> {
        median(self.rows(column).filter_map(|row| measure.of(row)), |it| it).map(Figure)
    }

    /// The median of the rounds' own ratios.
    fn ratio(&self, measure: Measure, ours: Column, theirs: Column) -> Option<Figure> {
        let pairs = self.rows(ours).zip(self.rows(theirs));
        let ratios = pairs.filter_map(|(a, b)| Some(measure.of(a)? / measure.of(b)?));
        median(ratios.filter(|ratio| ratio.is_finite()), |it| it).map(Figure)
    }
}

impl Comparison {
    pub fn all(turns: &Turns, replication: u8) -> Vec<Self> {
        turns[&Column::Hdfs][0].iter().map(|row| Self::new(turns, row, replication)).collect()
    }

    fn new(turns: &Turns, first: &Row, replication: u8) -> Self {
        let samples = Samples { turns, row: &first.row };
        let rate = |ours, theirs| samples.ratio(Measure::Rate, ours, theirs);
        let mut comparison = Self {
            row: first.row.clone(),
            unit: first.unit,
            columns: turns.keys().map(|&column| (column, samples.summary(column))).collect(),
            java_over_hdfs: rate(Column::RingfsJava, Column::Hdfs),
            native_over_hdfs: rate(Column::RingfsNative, Column::Hdfs),
            native_over_hdfs_unchecked: rate(Column::RingfsNative, Column::HdfsUnchecked),
            native_over_seaweedfs: rate(Column::RingfsNative, Column::Seaweedfs),
            targets: Vec::new(),
            lines: Vec::new(),
        };
        for measure in Measure::ALL {
            comparison.judge(&samples, measure, first, replication);
        }
        comparison
    }

    /// Adds the verdicts on `measure`, and its line if it is the rate or has a target.
    fn judge(&mut self, samples: &Samples, measure: Measure, first: &Row, replication: u8) {
        let earlier = self.targets.len();
        let ratios = Column::OURS.map(|column| {
            let Some(over_hdfs) = samples.ratio(measure, column, Column::Hdfs) else {
                return "-".into();
            };
            let Some(target) = measure.target(first, replication, column) else {
                return over_hdfs.text() + "x";
            };
            let met = measure.is_met(over_hdfs.0, target);
            self.targets.push(Verdict { measure, column, over_hdfs, target, met });
            format!("{}x, {} {target}", over_hdfs.text(), if met { "met" } else { "MISSED" })
        });
        let name = match (measure, first.cost.map(|cost| cost.streams)) {
            (Measure::Rate, Some(streams)) => format!("{} x{streams}", self.row),
            (Measure::Rate, None) => self.row.clone(),
            _ if self.targets.len() > earlier => String::new(),
            _ => return,
        };
        let figures = self.columns.keys().map(|&column| {
            (column, samples.median(measure, column).map_or("-".into(), Figure::text))
        });
        self.lines.push(line(&name, measure.unit(first), figures, ratios));
    }

    pub fn print(&self, printer: &mut Printer) -> Result<()> {
        let titles = self.columns.keys().map(|&column| (column, column.title().into()));
        let heading = line("row", "unit", titles, ["Java/HDFS", "native/HDFS"].map(String::from));
        printer.print_as(self, &heading, &self.lines.join("\n"))
    }
}

fn line(
    row: &str,
    unit: &str,
    cells: impl Iterator<Item = (Column, String)>,
    [java, native]: [String; 2],
) -> String {
    let width = |column: Column| column.title().len().max(8) + 1;
    let cells: String = cells.map(|(column, cell)| format!("{cell:>0$}", width(column))).collect();
    format!("{row:<18} {unit:<9}{cells}  {java:<20} {native}")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::load::Tally;
    use crate::meter::Meter;
    use crate::row::OPS_A_SECOND;

    /// Rounds of one operation each, which takes the given milliseconds.
    fn compare(name: &str, streams: usize, times: [&[u64]; 3]) -> Comparison {
        let round = |&ms: &u64| {
            let (mut tally, time) = (Tally::new(), Duration::from_millis(ms));
            tally.record(1, time);
            vec![Meter::start(std::process::id(), None).row(
                name,
                OPS_A_SECOND,
                streams,
                time,
                &tally,
            )]
        };
        let columns = [Column::Hdfs, Column::RingfsJava, Column::RingfsNative].into_iter();
        let mut turns: Turns =
            columns.zip(times.map(|it| it.iter().map(round).collect())).collect();
        turns.insert(Column::Seaweedfs, Vec::new());
        Comparison::all(&turns, 1).remove(0)
    }

    fn verdicts(row: &Comparison) -> Vec<(Measure, f64, bool)> {
        row.targets.iter().map(|it| (it.measure, it.target, it.met)).collect()
    }

    #[test]
    fn a_ratio_compares_the_turns_of_one_round() {
        let row = json!(compare("a", 2, [&[1000, 500, 250], &[250, 100, 250], &[100, 500, 50]]));
        let rates = ["hdfs", "ringfs_java", "ringfs_native"].map(|it| row[it]["rate"].clone());
        assert_eq!(rates, [2.0, 4.0, 10.0]);
        assert_eq!([&row["java_over_hdfs"], &row["native_over_hdfs"]], [4.0, 5.0]);
        assert_eq!(row.get("seaweedfs"), Some(&json!(null)));
    }

    #[test]
    fn a_rate_must_reach_its_target_and_a_latency_stay_under_it() {
        let row = compare("stat", 64, [&[100], &[50], &[20]]);
        assert_eq!(verdicts(&row), [(Measure::Rate, 1.3, true), (Measure::Rate, 8.0, false)]);
        assert!(row.lines[0].ends_with("2.00x, met 1.3       5.00x, MISSED 8"), "{:?}", row.lines);
        let row = compare("hsync", 1, [&[100], &[90], &[20]]);
        assert_eq!(verdicts(&row)[2..], [(Measure::P99, 0.75, false), (Measure::P99, 0.5, true)]);
    }

    #[test]
    fn a_target_holds_only_for_its_own_load() {
        assert_eq!(verdicts(&compare("stat", 8, [&[100], &[50], &[20]])), []);
        let row = compare("stat", 1, [&[100], &[200], &[100]]);
        assert_eq!(verdicts(&row), [(Measure::Rate, 0.95, false), (Measure::Rate, 0.95, true)]);
    }
}
