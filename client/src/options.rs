//! What a caller may choose: the cluster, the user, and the shape of a new file.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::time::Duration;

use ringfs_core::config::check_address;
use ringfs_core::limits::{DEFAULT_PORT, KIB};
use ringfs_core::{Result, error};

/// Where `ringfs up` serves by default.
pub const DEFAULT_URL: &str = "ringfs://127.0.0.1:8020";

/// The settings of a [`Client`](crate::Client).
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// The owner of new files. By default, the user of this process.
    pub user: Option<String>,
    /// How long a call is retried after its first failure while no NameNode leads. The last
    /// DataNode that has a block is awaited for a third of this. By default, 30 seconds.
    pub patience: Duration,
    /// Which NameNodes get the calls.
    pub route: Route,
    /// Reads the memory replicas of DataNodes on this machine through shared memory. On by default.
    pub shared_memory: bool,
}

/// Which NameNodes a client calls. Every call is linearizable, whichever it takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// The leader, or a follower while the leader is out of reach.
    #[default]
    Leader,
    /// The same, but `stat`, listings, `summarize` and `open` go to a follower if one answers. That
    /// spares the leader, and costs each a round trip between the two.
    FollowerReads,
    /// Only those in the URL, whoever leads. With one address, the client never moves.
    Pinned,
}

impl Default for ClientOptions {
    fn default() -> Self {
        let patience = Duration::from_secs(30);
        Self { user: None, patience, route: Route::Leader, shared_memory: true }
    }
}

/// The shape of a new file.
#[derive(Clone, Copy, Debug)]
pub struct CreateOptions {
    /// Replaces a file that exists, unless a live writer holds it. Off by default.
    pub overwrite: bool,
    /// Creates missing parents. On by default.
    pub parents: bool,
    /// The permission bits. By default, `0o644`.
    pub mode: u16,
    /// By default, the cluster's.
    pub replication: Option<u8>,
    /// By default, the cluster's.
    pub block_size: Option<u64>,
    /// The length that the file will probably have, which helps DataNodes to lay it out. A wrong
    /// guess costs only speed.
    pub expected_len: Option<u64>,
}

impl Default for CreateOptions {
    fn default() -> Self {
        Self {
            overwrite: false,
            parents: true,
            mode: 0o644,
            replication: None,
            block_size: None,
            expected_len: None,
        }
    }
}

/// The `host:port` of each NameNode in `url`.
pub(crate) fn parse_url(url: &str) -> Result<Vec<String>> {
    let malformed = || {
        error!(
            InvalidArgument,
            "{url:?} is not the URL of a cluster; write ringfs://HOST:PORT, with commas between \
             several NameNodes"
        )
    };
    let hosts = url.strip_prefix("ringfs://").ok_or_else(malformed)?;
    let address = |host: &str| {
        let host = host.trim_start_matches("ringfs://").trim_end_matches('/');
        let has_port = host.contains(':') && !host.ends_with(']');
        let address = if has_port { host.into() } else { format!("{host}:{DEFAULT_PORT}") };
        check_address("URL", &address).map(|()| address).map_err(|_| malformed())
    };
    hosts.split(',').map(address).collect()
}

/// The name of this process's user, or its number if it has none, as in many containers.
pub fn process_user() -> String {
    let uid = rustix::process::geteuid().as_raw();
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 16 * KIB];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is valid for writes, and `strings` for the length that is passed.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found)
    };
    if found.is_null() {
        return uid.to_string();
    }
    // SAFETY: `found` points at the filled `entry`, whose name is a C string within `strings`.
    unsafe { CStr::from_ptr((*found).pw_name) }.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_lists_its_namenodes() {
        assert_eq!(parse_url("ringfs://a:1,b:2/").unwrap(), ["a:1", "b:2"]);
        assert_eq!(parse_url("ringfs://a:1,ringfs://b").unwrap(), ["a:1", "b:8020"]);
        assert_eq!(parse_url("ringfs://[::1],[::1]:9").unwrap(), ["[::1]:8020", "[::1]:9"]);
    }

    #[test]
    fn a_malformed_url_shows_the_form() {
        let hosts = ["", "a:", "a:0", "a:70000", "a:1,", "a:1/dir", "a/dir", "a b"];
        let urls = hosts.map(|hosts| format!("ringfs://{hosts}"));
        for url in urls.iter().map(String::as_str).chain(["", "a:1", "http://a:1"]) {
            assert!(parse_url(url).unwrap_err().message.contains("ringfs://HOST:PORT"), "{url}");
        }
    }
}
