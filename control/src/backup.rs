//! Backups of the namespace: a label, and then an image.
//!
//! One is streamed from a snapshot as fast as its caller asks, so it needs no room on the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use ringfs_core::config::NameNodeConfig;
use ringfs_core::limits::MIB;
use ringfs_core::{ClusterId, Result, ensure, error};
use ringfs_rpc::inspect::Backup;
use ringfs_server::folder::At;
use tokio::sync::mpsc;

use crate::disk::{self, archived};
use crate::folder;
use crate::log::EntryId;
use crate::node::Node;
use crate::state::{Now, Snapshot, State};

const MAGIC: &[u8; 8] = b"RNGFBAK1";
const PART_BYTES: usize = MIB;
/// Each may come to hold a copy of the namespace. A further one ends the oldest.
const MAX_STREAMS: usize = 2;
/// A stream that is not read for this long is dropped.
const IDLE: Duration = Duration::from_secs(60);

archived! {
    struct Label {
        taken_ms: u64,
        /// The last entry that the image includes.
        last: Option<EntryId>,
    }
}

/// The backups that are being read, by their ids.
#[derive(Default)]
pub struct Backups(Mutex<VecDeque<(u64, Arc<tokio::sync::Mutex<Stream>>)>>);

struct Stream {
    /// An empty part is the end. Without one, the image is not whole.
    parts: mpsc::Receiver<Vec<u8>>,
    /// The latest part and its offset, for a call that is repeated.
    latest: Vec<u8>,
    offset: u64,
}

struct Parts(mpsc::Sender<Vec<u8>>);

impl Parts {
    fn send(&self, part: &[u8]) -> io::Result<()> {
        self.0.blocking_send(part.into()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(PART_BYTES)];
        if !part.is_empty() {
            self.send(part)?;
        }
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    fn start(label: &Label, snapshot: Snapshot) -> Result<Self> {
        let (sender, parts) = mpsc::channel(1);
        let write = move || {
            let mut out = Parts(sender);
            snapshot.write(&mut out).and_then(|()| out.send(&[]))
        };
        std::thread::Builder::new().name("namenode-backup".into()).spawn(write)?;
        Ok(Self { parts, latest: disk::header(MAGIC, label), offset: 0 })
    }

    async fn read(&mut self, offset: u64) -> Option<Vec<u8>> {
        if offset != self.offset && offset == self.offset + self.latest.len() as u64 {
            (self.latest, self.offset) = (self.parts.recv().await?, offset);
        }
        (offset == self.offset).then(|| self.latest.clone())
    }
}

impl Node {
    /// The caller is the superuser, and the state has every acknowledged change.
    pub async fn read_backup(self: Arc<Self>, call: Backup) -> Result<Vec<u8>> {
        if call.offset == 0 {
            self.start_backup(call.id)?;
        }
        let stream = self.backups.0.lock().iter().find(|it| it.0 == call.id).map(|it| it.1.clone());
        let part = async { stream?.lock().await.read(call.offset).await };
        part.await.ok_or_else(|| {
            error!(
                NotFound,
                "the backup was cut short by a change of leader, a pause of {IDLE:?}, or other \
                 backups; take it again"
            )
        })
    }

    fn start_backup(self: &Arc<Self>, id: u64) -> Result<()> {
        let stream = {
            let pipeline = self.pipeline();
            let label = Label { taken_ms: pipeline.now().wall_ms, last: pipeline.progress().last };
            Arc::new(tokio::sync::Mutex::new(Stream::start(&label, pipeline.state.snapshot())?))
        };
        let (node, watched) = (self.clone(), Arc::downgrade(&stream));
        let mut streams = self.backups.0.lock();
        streams.retain(|(other, _)| *other != id);
        streams.truncate(MAX_STREAMS - 1);
        streams.push_front((id, stream));
        tokio::spawn(async move {
            let mut before = 0;
            loop {
                tokio::time::sleep(IDLE).await;
                let Some(stream) = watched.upgrade() else { return };
                let offset = stream.lock().await.offset;
                if std::mem::replace(&mut before, offset) == offset {
                    return node.backups.0.lock().retain(|it| !Arc::ptr_eq(&it.1, &stream));
                }
            }
        });
        Ok(())
    }
}

/// What [`restore`] has put into a folder.
pub struct Restored {
    pub cluster: ClusterId,
    /// When the backup was taken, in milliseconds since 1970.
    pub taken_ms: u64,
    pub files: u64,
}

/// Makes the configured folder, which must be empty, the founder of a new incarnation of the cluster
/// in a backup. With several members, the others start with empty folders.
pub fn restore(config: &NameNodeConfig, file: &Path) -> Result<Restored> {
    let (label, mut state) = read(config, file).at(file)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    state.begin_incarnation(now.as_millis() as u64);
    folder::restore(config, &state, label.last)?;
    let files = state.report(Now::default()).totals.files;
    Ok(Restored { cluster: state.cluster(), taken_ms: label.taken_ms, files })
}

fn read(config: &NameNodeConfig, file: &Path) -> Result<(Label, State)> {
    let mut input = BufReader::new(File::open(file)?);
    let label = disk::read_header(MAGIC, &mut input)?;
    let state = State::load(config, &mut input, fastrand::u64(..))?;
    ensure!(input.fill_buf()?.is_empty(), Corrupt, "the file goes on after the backup's end");
    Ok((label, state))
}

#[cfg(test)]
mod tests {
    use ringfs_core::LeaderId;

    use super::*;

    #[test]
    fn the_label_keeps_its_bytes() {
        let last = Some(EntryId { leader: LeaderId { term: 2, member: 3 }, index: 4 });
        let header = disk::header(MAGIC, &Label { taken_ms: 1, last });
        let hex: String = header.iter().map(|byte| format!("{byte:02x}")).collect();
        let golden = "524e474642414b3138aec5ac21000000010000000000000001020000000000000003000000000000\
                      000400000000000000";
        assert_eq!(hex, golden);
    }
}
