//! Standard output.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use ringfs_core::Result;
use ringfs_core::text::{escape, escape_with};

use crate::failure::Context;

/// What a shell reports of a program that SIGPIPE ended.
const CLOSED_PIPE_EXIT: i32 = 141;

/// Prints a server's line at once. A server carries on when nobody reads it.
pub fn announce(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Ends the process quietly if the reader of its output has gone, as in `ringfs cat FILE | head`.
pub fn exit_if_closed(cause: &io::Error) {
    if cause.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(CLOSED_PIPE_EXIT);
    }
}

/// The buffered lines of a command that reports.
pub struct Output {
    lines: RefCell<BufWriter<Stdout>>,
    is_terminal: bool,
}

impl Output {
    pub fn new() -> Self {
        let is_terminal = io::stdout().is_terminal();
        Self { lines: BufWriter::with_capacity(64 << 10, io::stdout()).into(), is_terminal }
    }

    /// Names stay as they are for a program, and are made harmless for a terminal.
    pub fn line(&self, line: &str) -> Result<()> {
        let line = if self.is_terminal { escape(line) } else { Cow::Borrowed(line) };
        self.write(|out| writeln!(out, "{line}"))
    }

    pub fn json(&self, value: &impl serde::Serialize) -> Result<()> {
        let line = serde_json::to_string(value).expect("every key is a string");
        if !self.is_terminal {
            return self.line(&line);
        }
        let escaped = escape_with(&line, |c| format!("\\u{:04x}", u32::from(c)));
        self.line(&escaped)
    }

    /// Prints rows in columns.
    pub fn table<const N: usize>(&self, rows: &[[String; N]]) -> Result<()> {
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.line(cells.collect::<String>().trim_end())
        })
    }

    pub fn headed_table<const N: usize>(
        &self,
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]>,
    ) -> Result<()> {
        self.table(&std::iter::once(header.map(String::from)).chain(rows).collect::<Vec<_>>())
    }

    /// Prints values after their labels.
    pub fn facts<const N: usize>(&self, facts: [(&str, String); N]) -> Result<()> {
        self.table(&facts.map(|(label, value)| [label.into(), value]))
    }

    pub fn flush(&self) -> Result<()> {
        self.write(Write::flush)
    }

    fn write(&self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> Result<()> {
        write(&mut self.lines.borrow_mut()).inspect_err(exit_if_closed).context("standard output")
    }
}
