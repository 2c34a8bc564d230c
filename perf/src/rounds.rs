//! Repeated runs: their medians, and the files that keep them.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use ringfs_core::{Error, Result};
use serde_json::{Value, json};

use crate::machine::Machine;
use crate::options::{Options, up_to};
use crate::row::{Figure, Row};

#[derive(clap::Args)]
pub struct Rounds {
    /// Runs of each case
    #[arg(long = "rounds", value_name = "N", default_value_t = 3, value_parser = up_to(1000))]
    pub count: usize,
    /// The folder that gets a JSON file for each case
    #[arg(long, value_name = "DIR", default_value = "bench-results")]
    out: PathBuf,
    /// The revision to record in the results
    #[arg(long)]
    commit: Option<String>,
}

impl Rounds {
    pub fn make_folder(&self) -> Result<()> {
        let made = fs::create_dir_all(&self.out);
        made.map_err(|cause| Error::from(cause).context(self.out.display()))
    }

    /// Replaces the file of `case` with the object `result`, and the facts of this run.
    pub fn store(
        &self,
        case: &str,
        machine: &Machine,
        options: &Options,
        mut result: Value,
    ) -> Result<()> {
        result["case"] = json!(case);
        result["date"] = json!(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        result["commit"] = json!(self.commit);
        result["debug_build"] = json!(cfg!(debug_assertions));
        result["machine"] = json!(machine);
        result["options"] = json!(options);
        let path = self.out.join(format!("{case}.json"));
        let written = fs::write(&path, format!("{result:#}\n"));
        written.map_err(|cause| Error::from(cause).context(path.display()))
    }
}

/// Each row as it was in the round of its median rate, with the median of the rounds' own ratios.
pub fn medians(rounds: &[Vec<Row>]) -> Vec<Row> {
    let summary = |position: usize| {
        let rows = || rounds.iter().map(move |round| &round[position]);
        Row {
            of_fio: median(rows().filter_map(|row| row.of_fio), |ratio| ratio.0),
            rounds: rows().flat_map(trials).collect(),
            ..median(rows(), |row| row.rate.0).expect("there is a round").clone()
        }
    };
    (0..rounds[0].len()).map(summary).collect()
}

/// The rate of a row, or those of its own trials.
fn trials(row: &Row) -> Vec<Figure> {
    if row.rounds.is_empty() { vec![row.rate] } else { row.rounds.clone() }
}

/// Of an even number, the lower.
pub fn median<T: Copy>(items: impl Iterator<Item = T>, key: fn(T) -> f64) -> Option<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    items.get(items.len().checked_sub(1)? / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_and_the_ratio_each_take_their_own_median() {
        let round =
            |(rate, ratio)| vec![Row { of_fio: Some(Figure(ratio)), ..Row::new("a", rate, "") }];
        let row = &medians(&[(9.0, 0.5), (1.0, 0.2), (4.0, 0.9)].map(round))[0];
        assert_eq!((row.rate, row.of_fio), (Figure(4.0), Some(Figure(0.5))));
        assert_eq!(row.rounds, [9.0, 1.0, 4.0].map(Figure));
        assert_eq!(medians(&[round((9.0, 0.5))])[0].rounds, [Figure(9.0)]);
    }
}
