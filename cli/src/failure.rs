//! How a failure reaches the user.

use std::fmt::Display;
use std::io::Write;

use ringfs_core::text::escape;
use ringfs_core::{Error, Result};

pub const ERROR_PREFIX: &str = "ringfs: ";

pub trait Context<T> {
    /// Puts what was being done, or to which file, in front of the error's message.
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| cause.into().context(what))
    }
}

/// Writes one line to standard error, which may be closed.
pub fn complain(message: impl Display) {
    let line = format!("{ERROR_PREFIX}{}\n", escape(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
