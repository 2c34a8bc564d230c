//! The progress bar of a copy. It is drawn only if standard error is a terminal.

use std::cell::Cell;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TEMPLATE: &str =
    "{wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec} {msg}";

#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    found: Cell<u64>,
    finished: Cell<u64>,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        let bar = (!quiet && std::io::stderr().is_terminal()).then(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
            let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        Self { bar, ..Self::default() }
    }

    pub fn found_file(&self, len: u64) {
        self.found.set(self.found.get() + 1);
        self.bar.iter().for_each(|bar| bar.inc_length(len));
        self.count_files();
    }

    pub fn finished_file(&self) {
        self.finished.set(self.finished.get() + 1);
        self.count_files();
    }

    pub fn copied(&self, len: usize) {
        if let Some(bar) = &self.bar {
            bar.inc(len as u64);
            // The length of a pipe is not known beforehand.
            bar.set_length(bar.position().max(bar.length().unwrap_or(0)));
        }
    }

    /// Hides the bar while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    fn count_files(&self) {
        if let Some(bar) = &self.bar {
            bar.set_message(format!("{}/{} files", self.finished.get(), self.found.get()));
        }
    }
}
