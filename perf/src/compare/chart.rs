//! `dfsperf chart`: the stored ratios to HDFS, as SVG.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ringfs_core::{Error, Result, ensure, error};
use serde::Deserialize;

use super::cases::{self, CASES};
use super::column::Column;
use super::table::Verdict;
use super::targets::Measure;
use crate::note;
use crate::row::Figure;

const WIDTH: f64 = 820.0;
/// The edges of the plot. The figures at the ends of the bars may pass them.
const LEFT: f64 = 200.0;
const RIGHT: f64 = WIDTH - 55.0;
const TOP: f64 = 76.0;
const ROW_HEIGHT: f64 = 34.0;
const BAR_HEIGHT: f64 = 12.0;
/// Middle tones, which show on white and on black. There is no background.
const INK: &str = "#777f89";
const SERIES: [(Column, &str, &str); 2] = [
    (Column::RingfsNative, "#2f81f7", "native client"),
    (Column::RingfsJava, "#c97a16", "Hadoop's Java client"),
];

#[derive(clap::Args)]
pub struct Chart {
    /// The folder of the comparison's results, which gets the charts too
    #[arg(long, value_name = "DIR", default_value = "bench-results")]
    out: PathBuf,
}

#[derive(Deserialize)]
struct Stored {
    options: Shape,
    rows: Vec<Ratios>,
}

#[derive(Clone, Copy, Deserialize)]
struct Shape {
    replication: u8,
    streams: Option<usize>,
}

#[derive(Deserialize)]
struct Ratios {
    row: String,
    java_over_hdfs: f64,
    native_over_hdfs: f64,
    #[serde(default)]
    targets: Vec<Verdict>,
}

impl Ratios {
    fn of(&self, column: Column) -> f64 {
        if column == Column::RingfsNative { self.native_over_hdfs } else { self.java_over_hdfs }
    }

    fn target(&self, column: Column) -> Option<f64> {
        let mut verdicts = self.targets.iter();
        verdicts.find(|it| (it.measure, it.column) == (Measure::Rate, column)).map(|it| it.target)
    }
}

impl Chart {
    /// Draws one chart for each value of `--streams` among the results.
    pub fn run(&self) -> Result<()> {
        let at = |path: &Path, cause| Error::from(cause).context(path.display());
        let mut charts: BTreeMap<_, Vec<(u8, Ratios)>> = BTreeMap::new();
        for entry in fs::read_dir(&self.out).map_err(|cause| at(&self.out, cause))? {
            let (path, name) = entry.map(|it| (it.path(), it.file_name().display().to_string()))?;
            if name.starts_with(cases::FILE_PREFIX) && name.ends_with(".json") {
                let text = fs::read(&path).map_err(|cause| at(&path, cause))?;
                let Stored { options, rows } =
                    parse(&text).map_err(|it| it.context(path.display()))?;
                let rows = rows.into_iter().map(|row| (options.replication, row));
                charts.entry(options.streams).or_default().extend(rows);
            }
        }
        let folder = self.out.display();
        ensure!(!charts.is_empty(), NotFound, "{folder} has no results of `dfsperf compare`");
        for (streams, mut rows) in charts {
            let order = |row: &str| CASES.iter().flat_map(|it| it.rows).position(|it| *it == row);
            rows.sort_by_key(|(replication, ratios)| (order(&ratios.row), *replication));
            let path = self.out.join(format!("ratios{}.svg", cases::streams_suffix(streams)));
            fs::write(&path, draw(&rows, streams)).map_err(|cause| at(&path, cause))?;
            note(format_args!("wrote {}", path.display()));
        }
        Ok(())
    }
}

fn parse(text: &[u8]) -> Result<Stored> {
    let stored: Stored =
        serde_json::from_slice(text).map_err(|it| error!(InvalidArgument, "{it}"))?;
    for ratios in &stored.rows {
        let row = &*ratios.row;
        let is_known = CASES.iter().any(|case| case.rows.contains(&row));
        ensure!(is_known, InvalidArgument, "a comparison has no row {row:?}");
        ensure!(
            values(ratios).all(|it| it > 0.0),
            InvalidArgument,
            "a ratio of {row} is not positive"
        );
    }
    Ok(stored)
}

/// All that the axis must span for a row.
fn values(ratios: &Ratios) -> impl Iterator<Item = f64> {
    Column::OURS.into_iter().flat_map(|it| [Some(ratios.of(it)), ratios.target(it)]).flatten()
}

/// Bars start at a tie, on a logarithmic axis, so that a loss shows as a win of its size does.
fn draw(rows: &[(u8, Ratios)], streams: Option<usize>) -> String {
    let powers = || rows.iter().flat_map(|(_, ratios)| values(ratios)).map(f64::log2);
    let (least, most) =
        (powers().fold(-1.0, f64::min).floor(), powers().fold(1.0, f64::max).ceil());
    let x = |ratio: f64| LEFT + (RIGHT - LEFT) * (ratio.log2() - least) / (most - least);
    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;
    let mut svg = heading(bottom + 26.0, streams);
    for ratio in (least as i32..=most as i32).map(|power| 2_f64.powi(power)) {
        let is_tie = ratio == 1.0;
        svg += &stroke(x(ratio), TOP, bottom, 1.0, if is_tie { 1.0 } else { 0.25 });
        let label = if is_tie { "HDFS".into() } else { format!("{ratio}×") };
        svg += &text(x(ratio), bottom + 16.0, "middle", &label);
    }
    for (number, (replication, ratios)) in rows.iter().enumerate() {
        let middle = TOP + ROW_HEIGHT * (number as f64 + 0.5);
        let replicas =
            if *replication > 1 { format!(", {replication} replicas") } else { "".into() };
        svg += &text(8.0, middle + 4.0, "start", &format!("{}{replicas}", ratios.row));
        for ((column, colour, _), y) in
            SERIES.into_iter().zip([middle - BAR_HEIGHT - 1.0, middle + 1.0])
        {
            let (ratio, target) = (ratios.of(column), ratios.target(column).map(x));
            let (tie, end) = (x(1.0), x(ratio));
            svg += &bar(tie.min(end), y, (end - tie).abs(), colour);
            svg.extend(target.map(|at| stroke(at, y - 1.0, y + BAR_HEIGHT + 1.0, 2.5, 1.0)));
            // The figure keeps clear of a mark that is just past the bar.
            let side = if ratio < 1.0 { -1.0 } else { 1.0 };
            let near = target.filter(|at| (0.0..48.0).contains(&((at - end) * side)));
            let anchor = if ratio < 1.0 { "end" } else { "start" };
            let figure = Figure(ratio).text() + "×";
            svg += &text(near.unwrap_or(end) + 5.0 * side, y + BAR_HEIGHT - 1.5, anchor, &figure);
        }
    }
    svg + "</svg>\n"
}

/// The start of the picture, with its title and its legend.
fn heading(height: f64, streams: Option<usize>) -> String {
    let load = cases::streams_suffix(streams).replacen('-', ", with ", 1).replace('-', " ");
    let title = format!("The rate of ringfs over that of Apache HDFS{load}");
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" font-family=\"sans-serif\" font-size=\"13\" \
         fill=\"{INK}\">\n<title>{title}</title>\n\
         <text x=\"8\" y=\"24\" font-size=\"16\" font-weight=\"bold\">{title}</text>\n"
    );
    for ((_, colour, name), left) in SERIES.into_iter().zip([8.0, 140.0]) {
        svg += &(bar(left, 42.0, 20.0, colour) + &text(left + 26.0, 53.0, "start", name));
    }
    svg + &stroke(330.0, 41.0, 55.0, 2.5, 1.0) + &text(338.0, 53.0, "start", "target")
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{words}</text>\n")
}

fn bar(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!(
        "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{BAR_HEIGHT}\" \
         fill=\"{colour}\"/>\n"
    )
}

fn stroke(x: f64, top: f64, bottom: f64, width: f64, opacity: f64) -> String {
    format!(
        "<path d=\"M{x:.1} {top:.1}V{bottom:.1}\" stroke=\"{INK}\" stroke-width=\"{width}\" \
         opacity=\"{opacity}\"/>\n"
    )
}
