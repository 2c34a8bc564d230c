//! Values as people read and type them.

use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use ringfs_core::{Result, error};

/// Spells out the characters that a terminal would obey, or that reorder what it shows.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_with(text, |c| c.escape_default().to_string())
}

pub fn escape_with(text: &str, spell: fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { spell(c) } else { c.into() }).collect()
}

pub fn size(bytes: u64, human: bool) -> String {
    if human { ByteSize(bytes).to_string() } else { bytes.to_string() }
}

pub fn parse_size(text: &str) -> Result<u64> {
    let size = text.parse::<ByteSize>().map(|size| size.0);
    size.map_err(|_| error!(InvalidArgument, "write a size like 4096 or 128MiB"))
}

/// In UTC, or as a plain number if it lies past the year 9999.
pub fn time(ms: u64) -> String {
    const YEAR_10000_MS: u64 = 253_402_300_800_000;
    if ms >= YEAR_10000_MS {
        return ms.to_string();
    }
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_obeys_is_escaped() {
        assert_eq!(escape("a b%+=日本\\"), "a b%+=日本\\");
        assert_eq!(escape("\x1b[2J\n\u{9b}\u{202e}é"), r"\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn any_time_can_be_shown() {
        assert_eq!(time(86_401_999), "1970-01-02T00:00:01Z");
        assert_eq!(time(u64::MAX), u64::MAX.to_string());
    }
}
