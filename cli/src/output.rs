//! Standard output.

use std::fmt::Display;
use std::io::Write;

/// Prints a server's line at once. A server carries on when nobody reads it.
pub fn announce(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
