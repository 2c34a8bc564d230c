//! What a command that waits says on standard error.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish};
use ringfs_core::text::escape;

pub const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Between two lines of progress, where there is no terminal to redraw.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Status {
    spinner: ProgressBar,
    last_line: Option<Instant>,
}

impl Status {
    pub fn new() -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        Self { spinner, last_line: None }
    }

    /// Replaces the progress that is shown.
    pub fn show(&mut self, progress: &str) {
        if !self.spinner.is_hidden() {
            self.spinner.set_message(escape(progress).into_owned());
            self.spinner.tick();
        } else if self.last_line.is_none_or(|last| last.elapsed() >= LINE_INTERVAL) {
            self.last_line = Some(Instant::now());
            self.note(progress);
        }
    }

    /// Prints a line that stays.
    pub fn note(&self, line: &str) {
        let _ = self.spinner.suspend(|| writeln!(std::io::stderr(), "{}", escape(line)));
    }
}
