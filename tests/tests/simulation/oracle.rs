//! What each file must hold, and the checks against that.
//!
//! A *witness* applies each entry the moment that it commits, which tells when files open and close.
//! The bytes, and the promises about them, come from the writers alone.

use std::collections::{BTreeMap, BTreeSet};

use ringfs_control::state::{Applied, Call, Command, Reply, Request, State};
use ringfs_core::limits::MAX_LOCATE_BLOCKS;
use ringfs_core::{BlockId, ErrorKind, InodeId, Result, SessionId, Stamp};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{Handle, Locate, Located, LocatedBlock, Target};
use ringfs_rpc::node::Deletion;

use crate::runtime::{count, note};
use crate::world::{PATHS, USER, empty_state, now};

/// A file from one opening or truncation to the next.
#[derive(Default)]
struct Version {
    /// Zero after a truncation.
    lease: u64,
    /// The whole file, with all that its writer has tried to add.
    bytes: Vec<u8>,
    /// The bytes that nothing may take, and those that only a power cut may.
    synced: u64,
    flushed: u64,
    closed_at: Option<u64>,
}

impl Version {
    fn close(&mut self, len: u64) {
        let Self { synced, flushed, .. } = *self;
        let closed_at = *self.closed_at.get_or_insert(len);
        assert_eq!(len, closed_at, "a closed file changed its length");
        assert!(len >= synced, "synced bytes are lost: {synced} were promised, and {len} kept");
        assert!(len >= flushed, "flushed bytes are lost: {flushed} were promised, and {len} kept");
        assert!(len <= self.bytes.len() as u64, "a file closed with bytes that nobody wrote");
        (self.synced, self.flushed) = (len, len);
    }
}

/// What every member must make of an entry.
pub struct Outcome {
    applied: Applied,
    files: Vec<Result<Located>>,
}

impl Outcome {
    pub fn check_agreement(&self, state: &State, applied: &Applied) {
        match (applied, &self.applied) {
            (Applied::Reply(Ok(ours)), Applied::Reply(Ok(theirs))) => {
                assert_eq!(placeless(ours.clone()), *theirs, "members disagree");
            }
            (Applied::Reply(ours), _) if is_held_back(ours) => {}
            (ours, theirs) => assert_eq!(ours, theirs, "members disagree"),
        }
        for (ours, theirs) in files(state).iter().zip(&self.files) {
            if !is_held_back(ours) {
                assert_eq!(ours, theirs, "members disagree");
            }
        }
    }
}

/// A new leader may not have heard of a block's DataNodes yet.
fn is_held_back<T>(answer: &Result<T>) -> bool {
    answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable)
}

/// Members may differ in the nodes that they know.
fn placeless(mut reply: Reply) -> Reply {
    match &mut reply {
        Reply::Opened(opened) => opened.block.iter_mut().for_each(|block| block.nodes.clear()),
        Reply::Block(block) => block.nodes.clear(),
        _ => {}
    }
    reply
}

pub fn locate(state: &State, path: &str) -> Result<Located> {
    let call = Locate { file: Target::Path(path.into()), offset: 0, limit: MAX_LOCATE_BLOCKS };
    state.locate(&USER.into(), &call, now())
}

fn files(state: &State) -> Vec<Result<Located>> {
    let mut files: Vec<_> = PATHS.iter().map(|path| locate(state, path)).collect();
    for file in files.iter_mut().flatten() {
        file.blocks.iter_mut().chain(&mut file.open_block).for_each(|block| block.nodes.clear());
    }
    files
}

/// What a reader that starts now may count on.
pub struct Promise {
    file: InodeId,
    version: usize,
    synced: u64,
    flushed: u64,
    power_cuts: u64,
}

pub struct Oracle {
    witness: State,
    /// By position in `PATHS`.
    files: Vec<Result<Located>>,
    versions: BTreeMap<InodeId, Vec<Version>>,
    /// The calls that have taken effect, or were refused.
    decided: BTreeSet<(SessionId, u64)>,
    pub power_cuts: u64,
}

impl Oracle {
    pub fn new() -> Self {
        let (witness, (versions, decided)) = (empty_state(), Default::default());
        Self { files: files(&witness), witness, versions, decided, power_cuts: 0 }
    }

    pub fn file(&self, path: &str) -> Option<&Located> {
        self.files[PATHS.iter().position(|other| *other == path)?].as_ref().ok()
    }

    pub fn open_files(&self) -> usize {
        self.files.iter().flatten().filter(|file| file.attributes.is_open).count()
    }

    fn blocks(&self) -> impl Iterator<Item = &LocatedBlock> {
        self.files.iter().flatten().flat_map(|file| file.blocks.iter().chain(&file.open_block))
    }

    /// Of a block that a file has.
    pub fn stamp(&self, block: BlockId) -> Option<Stamp> {
        self.blocks().find(|other| other.id == block).map(|block| block.stamp)
    }

    pub fn commit(&mut self, command: Command, call: Option<Call>) -> Outcome {
        note(format_args!("commit {command:?}"));
        let applied = self.witness.apply(command);
        note(format_args!("gives {applied:?}"));
        let before = std::mem::replace(&mut self.files, files(&self.witness));
        let ticket = call.as_ref().map(|call| (call.ticket.session, call.ticket.sequence));
        let is_retry = ticket.is_some_and(|ticket| self.decided.contains(&ticket));
        let request = call.as_ref().map(|call| &call.request);
        if is_retry {
            count("retry recognized");
            assert_eq!(before, self.files, "a call took effect twice");
        } else if let (Some(request), Applied::Reply(reply)) = (request, &applied) {
            self.decided.extend(ticket);
            reply.iter().for_each(|reply| self.granted(request, reply));
        }
        for ((path, before), after) in PATHS.iter().zip(&before).zip(&self.files) {
            let [before, after] =
                [before, after].map(|it| it.as_ref().ok().map(|it| it.attributes));
            if before.is_some_and(|before| after.is_none_or(|after| after.id != before.id)) {
                let is_asked = matches!(request, Some(Request::Delete(it)) if it.path == *path)
                    || matches!(request, Some(Request::Create(it)) if it.path == *path);
                assert!(is_asked, "{path} vanished");
            }
            let Some(after) = after else { continue };
            let versions = self.versions.get_mut(&after.id).expect("somebody created it");
            if let (Some(Request::Truncate(cut)), Some(before)) = (request, before)
                && (cut.path == *path && cut.len == after.len && after.len < before.len)
            {
                count(if after.is_open { "block truncated" } else { "whole blocks truncated" });
                self.decided.extend(ticket);
                succeed(versions, before.len, 0, cut.len).closed_at = Some(cut.len);
            }
            let version = versions.last_mut().expect("a file has a version");
            if !after.is_open || version.closed_at.is_some() {
                version.close(after.len);
            }
        }
        Outcome { applied, files: self.files.clone() }
    }

    /// A call has succeeded, for the first time.
    fn granted(&mut self, request: &Request, reply: &Reply) {
        if let Reply::Opened(opened) = reply {
            let versions = self.versions.entry(opened.handle.file).or_default();
            succeed(versions, opened.len, opened.handle.lease, opened.len);
        }
        let handle = match request {
            Request::AddBlock(call) => call.handle,
            Request::AbandonBlock(call) => call.handle,
            Request::ReserveStamp(call) => call.handle,
            Request::UpdateBlock(call) => call.handle,
            Request::Complete(call) => call.handle,
            _ => return,
        };
        assert!(self.version(handle).closed_at.is_none(), "a file has two writers");
    }

    fn version(&mut self, handle: Handle) -> &mut Version {
        let versions = self.versions.get_mut(&handle.file).expect("it was opened");
        versions.iter_mut().rfind(|it| it.lease == handle.lease).expect("it was opened")
    }

    /// A writer is about to send `data`.
    pub fn write(&mut self, handle: Handle, data: &[u8]) {
        self.version(handle).bytes.extend_from_slice(data);
    }

    /// A writer was told that `commit` holds for all that it wrote. `power_cuts` is from before it
    /// asked.
    pub fn acknowledge(&mut self, handle: Handle, commit: Commit, power_cuts: u64) {
        let was_cut = power_cuts != self.power_cuts;
        let version = self.version(handle);
        let len = version.bytes.len() as u64;
        if commit >= Commit::Sync {
            (version.synced, version.flushed) = (len, len);
        } else if !was_cut {
            version.flushed = len;
        }
        if let Some(closed_at) = version.closed_at {
            version.close(closed_at);
        }
    }

    pub fn cut_power(&mut self) {
        self.power_cuts += 1;
        self.versions.values_mut().flatten().for_each(|version| version.flushed = version.synced);
    }

    pub fn promise(&self, path: &str) -> Option<Promise> {
        let file = self.file(path)?.attributes.id;
        let version = self.versions[&file].len() - 1;
        let Version { synced, flushed, .. } = self.versions[&file][version];
        Some(Promise { file, version, synced, flushed, power_cuts: self.power_cuts })
    }

    /// The versions that a reader of `file` may have met.
    fn since(&self, promise: Option<&Promise>, file: InodeId) -> &[Version] {
        &self.versions[&file][promise.filter(|it| it.file == file).map_or(0, |it| it.version)..]
    }

    pub fn check_length(&self, promise: Option<&Promise>, file: InodeId, len: u64) {
        let versions = self.since(promise, file);
        let was_written = versions.iter().any(|version| len <= version.bytes.len() as u64);
        assert!(was_written, "a reader sees {len} bytes, which nobody wrote");
        let is_whole = versions[1..].iter().all(|version| version.lease != 0);
        let Some(promise) = promise.filter(|it| it.file == file && is_whole) else { return };
        let Promise { synced, flushed, power_cuts, .. } = *promise;
        assert!(len >= synced, "synced bytes are lost: a reader sees {len} of {synced}");
        let is_kept = len >= flushed || power_cuts != self.power_cuts;
        assert!(is_kept, "flushed bytes are lost: a reader sees {len} of {flushed}");
    }

    pub fn check_bytes(&self, promise: Option<&Promise>, file: InodeId, at: u64, bytes: &[u8]) {
        let range = at as usize..at as usize + bytes.len();
        let holds = |version: &Version| version.bytes.get(range.clone()) == Some(bytes);
        assert!(self.since(promise, file).iter().any(holds), "wrong bytes in {range:?} of {file}");
    }

    /// No good replica may go, let alone the last.
    pub fn check_deletion(&self, Deletion { block, max_stamp }: Deletion) {
        let stamp = self.stamp(block);
        count(if stamp.is_some() { "old replica deleted" } else { "freed block deleted" });
        assert!(stamp.is_none_or(|it| it > max_stamp), "a good replica of {block} is deleted");
    }
}

/// Closes the latest version at `len`, and starts one with its first `kept` bytes.
fn succeed(versions: &mut Vec<Version>, len: u64, lease: u64, kept: u64) -> &mut Version {
    let bytes = versions.last_mut().map_or(Vec::new(), |last| {
        last.close(len);
        last.bytes[..kept as usize].to_vec()
    });
    versions.push(Version { lease, bytes, synced: kept, flushed: kept, closed_at: None });
    versions.last_mut().expect("it was just pushed")
}
