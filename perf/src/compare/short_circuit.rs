//! What lets the Java client read a DataNode's blocks without the network.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ringfs_core::{Error, Result, ensure};

use crate::java::Settings;
use crate::options::Options;

pub const SOCKET_KEY: &str = "dfs.domain.socket.path";
/// Both systems put a DataNode's port in place of `_PORT`.
const SOCKET_NAME: &str = "dn._PORT";
/// Leaves room for a scratch folder and a socket within the 107 bytes of an address.
const MOST_DIR_BYTES: usize = 80;

/// What makes HDFS's short circuit its fastest.
pub const UNCHECKED: [(&str, &str); 2] = [
    // ringfs verified its replicas when it loaded them, so their readers skip checksums too.
    ("dfs.client.read.shortcircuit.skip.checksum", "true"),
    // As shipped, a read of 4 KiB copies 1 MiB.
    ("dfs.client.cache.readahead", "0"),
];

/// With the DataNodes' sockets in `folder`.
pub fn settings(folder: &Path) -> Settings {
    Settings::from([
        ("dfs.client.read.shortcircuit", "true".into()),
        // The client lets go of the blocks of earlier turns.
        ("dfs.client.read.shortcircuit.streams.cache.expiry.ms", "10000".into()),
        (SOCKET_KEY, folder.join(SOCKET_NAME).display().to_string()),
    ])
}

/// Whether both systems will offer it, with their sockets in a new folder under `--dir`.
pub fn check(options: &Options) -> Result<()> {
    let dir = &options.dir;
    ensure!(
        options.datanodes() == 1,
        InvalidArgument,
        "ringfs offers the short circuit only from a machine's sole DataNode; `local` needs \
         --replication 1 and --datanodes 1"
    );
    ensure!(
        dir.as_os_str().len() <= MOST_DIR_BYTES,
        InvalidArgument,
        "a socket's name under {} would be too long; choose a shorter --dir",
        dir.display()
    );
    for folder in dir.ancestors() {
        let name = folder.display();
        let facts = folder.metadata().map_err(|cause| Error::from(cause).context(&name))?;
        let others_write = if facts.gid() == 0 { 0o002 } else { 0o022 };
        ensure!(
            facts.mode() & others_write == 0,
            InvalidArgument,
            "HDFS takes no socket under {name}, which others may write; choose another --dir"
        );
        // In a user namespace, root's folders are a stranger's.
        ensure!(
            [0, rustix::process::geteuid().as_raw()].contains(&facts.uid()),
            InvalidArgument,
            "HDFS takes no socket under {name}, which is another user's; run `local` alone, or \
             choose another --dir"
        );
    }
    Ok(())
}
