//! Values as people read and type them.

use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use ringfs_core::{Result, error};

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
    fn any_time_can_be_shown() {
        assert_eq!(time(86_401_999), "1970-01-02T00:00:01Z");
        assert_eq!(time(u64::MAX), u64::MAX.to_string());
    }
}
