//! One result, and how it is printed.

use std::io::Write;

use ringfs_core::Result;
use serde::{Deserialize, Serialize, Serializer};

use crate::load::Tally;

pub const GB_A_SECOND: &str = "GB/s";
pub const OPS_A_SECOND: &str = "ops/s";

/// Takes each row as soon as it is measured.
pub type Sink<'a> = &'a mut dyn FnMut(Row) -> Result<()>;

#[derive(Clone, Default, Serialize)]
pub struct Row {
    pub row: String,
    /// Or a time or a size, as `unit` says.
    pub rate: Figure,
    pub unit: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Latency>,
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// Those that ended while the row ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<u64>,
    /// The rate as a fraction of fio's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of_fio: Option<Figure>,
    /// The rate in each round of a suite, or in each trial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Figure>,
}

impl Row {
    pub fn new(name: impl Into<String>, rate: f64, unit: &'static str) -> Self {
        Self { row: name.into(), rate: Figure(rate), unit, ..Self::default() }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: Figure,
    pub p99: Figure,
    pub p999: Figure,
    pub max: Figure,
}

impl Latency {
    pub fn of(tally: &Tally) -> Self {
        let at = |quantile| Figure(tally.latency_ns.value_at_quantile(quantile) as f64 / 1e3);
        Self { p50: at(0.5), p99: at(0.99), p999: at(0.999), max: at(1.0) }
    }
}

/// What a load took. The servers' share is known only if they all run on this machine.
#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub streams: usize,
    pub seconds: Figure,
    pub client_cpu_s: Option<Figure>,
    pub server_cpu_s: Option<Figure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_cpu_s_per_gb: Option<Figure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_cpu_us_per_op: Option<Figure>,
}

/// A measurement, shown with three digits or as a whole number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct Figure(pub f64);

impl Figure {
    pub fn text(self) -> String {
        let decimals = if self.0 == 0.0 { 0.0 } else { 2.0 - self.0.abs().log10().floor() };
        format!("{:.*}", decimals.clamp(0.0, 9.0) as usize, self.0)
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(self.text().parse().unwrap_or(self.0))
    }
}

/// Prints rows to standard output, as a table or as JSON.
pub struct Printer {
    json: bool,
    /// The last one printed.
    heading: String,
}

const HEADING: [&str; 11] = [
    "row", "rate", "unit", "p50 us", "p99 us", "p99.9 us", "max us", "client s", "server s",
    "server", "",
];

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json, heading: String::new() }
    }

    pub fn print(&mut self, row: &Row) -> Result<()> {
        self.print_as(row, &line(HEADING), &line(cells(row).each_ref().map(String::as_str)))
    }

    /// Prints `value`, or else its line of a table.
    pub fn print_as(&mut self, value: &impl Serialize, heading: &str, line: &str) -> Result<()> {
        let mut out = std::io::stdout().lock();
        if self.json {
            serde_json::to_writer(&mut out, value).map_err(std::io::Error::from)?;
            return Ok(writeln!(out)?);
        }
        if std::mem::replace(&mut self.heading, heading.into()) != heading {
            writeln!(out, "{heading}")?;
        }
        Ok(writeln!(out, "{line}")?)
    }
}

fn cells(row: &Row) -> [String; 11] {
    let text = |figure: Option<Figure>| figure.map(Figure::text).unwrap_or_default();
    let (latency, cost) = (row.latency_us, row.cost);
    let each = cost.and_then(|cost| {
        let per_gb = cost.server_cpu_s_per_gb.map(|each| each.text() + " s/GB");
        per_gb.or(cost.server_cpu_us_per_op.map(|each| each.text() + " us/op"))
    });
    let remark = (row.of_fio.map(|ratio| format!("{:.0}% of fio", 100.0 * ratio.0)))
        .or(row.checkpoints.map(|count| format!("{count} checkpoints")))
        .or_else(|| {
            let most = row.rounds.iter().map(|it| it.0).reduce(f64::max);
            most.filter(|_| row.unit == "ms").map(|most| format!("at most {}", Figure(most).text()))
        });
    [
        row.row.clone(),
        row.rate.text(),
        row.unit.into(),
        text(latency.map(|latency| latency.p50)),
        text(latency.map(|latency| latency.p99)),
        text(latency.map(|latency| latency.p999)),
        text(latency.map(|latency| latency.max)),
        text(cost.and_then(|cost| cost.client_cpu_s)),
        text(cost.and_then(|cost| cost.server_cpu_s)),
        each.unwrap_or_default(),
        remark.unwrap_or_default(),
    ]
}

fn line(
    [row, rate, unit, p50, p99, p999, max, client, server, each, remark]: [&str; 11],
) -> String {
    let line = format!(
        "{row:<25} {rate:>8} {unit:<7} {p50:>7} {p99:>7} {p999:>8} {max:>7} {client:>8} \
         {server:>8} {each:>11}  {remark}"
    );
    line.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_keeps_three_digits() {
        let texts = [0.0, 0.012_345, 1.236, 56.78, 123_456.7].map(|value| Figure(value).text());
        assert_eq!(texts, ["0", "0.0123", "1.24", "56.8", "123457"]);
    }
}
