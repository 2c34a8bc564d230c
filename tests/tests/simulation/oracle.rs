//! What each file must hold, and the checks against that.
//!
//! A *witness* applies each entry the moment that it commits, which tells when files open and close.
//! The bytes, and the promises about them, come from the writers alone.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ringfs_control::state::{Applied, Call, Command, Now, Reply, State};
use ringfs_core::limits::MAX_LOCATE_BLOCKS;
use ringfs_core::{BlockId, ErrorKind, InodeId, NodeId, Result, SessionId, Stamp};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{Handle, Locate, Located, LocatedBlock, Target};
use ringfs_rpc::node::{Deletion, Heartbeat, Register};

use crate::deeds::{self, Deed};
use crate::runtime::{count, note, one_in};
use crate::world::{NodeHost, PATHS, USER, now};

/// A block that a file has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub file: InodeId,
    pub id: BlockId,
    pub stamp: Stamp,
    pub len: u64,
    pub wanted: usize,
    /// While it is being written, recovered or cut.
    pub chain: Option<Vec<NodeId>>,
}

/// By position in `PATHS`, and without their nodes, in which members may differ.
type Files = Rc<[Result<Located>]>;

/// A file from one opening or truncation to the next.
#[derive(Default)]
struct Version {
    /// Zero after a truncation or a concatenation.
    lease: u64,
    /// The whole file, with all that its writer has tried to add.
    bytes: Vec<u8>,
    /// The bytes that nothing may take, and those that only a power cut may.
    synced: u64,
    flushed: u64,
    closed_at: Option<u64>,
    /// Its open block is forfeit, so no length is promised.
    is_void: bool,
}

impl Version {
    fn close(&mut self, len: u64) {
        let (synced, flushed) = if self.is_void { (0, 0) } else { (self.synced, self.flushed) };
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
    files: Files,
}

impl Outcome {
    pub fn check_agreement(&self, state: &State, applied: &Applied) {
        match (applied, &self.applied) {
            (Applied::Reply(Ok(ours)), Applied::Reply(Ok(theirs))) => {
                assert_eq!(placeless(ours.clone()), placeless(theirs.clone()), "members disagree");
            }
            (Applied::Reply(ours), _) if is_held_back(ours) => {}
            (ours, theirs) => assert_eq!(ours, theirs, "members disagree"),
        }
        // A difference lasts, so a sample finds it.
        if one_in(10) {
            check_files(state, &self.files);
        }
    }
}

fn check_files(state: &State, files: &Files) {
    for (path, theirs) in PATHS.iter().zip(files.iter()) {
        let ours = locate(state, path).map(without_nodes);
        assert!(is_held_back(&ours) || ours == *theirs, "members disagree: {ours:?}, {theirs:?}");
    }
}

/// A new leader may not have heard of a block's DataNodes yet.
fn is_held_back<T>(answer: &Result<T>) -> bool {
    answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable)
}

/// Members may differ in the nodes that they know.
fn placeless(mut reply: Reply) -> Reply {
    match &mut reply {
        Reply::Opened(opened) => opened.block.iter_mut().for_each(unplace),
        Reply::Started(opened) => opened.block.iter_mut().for_each(unplace),
        Reply::Block(block) => unplace(block),
        _ => {}
    }
    reply
}

fn unplace(block: &mut LocatedBlock) {
    (block.nodes, block.classes) = Default::default();
}

pub fn locate(state: &State, path: &str) -> Result<Located> {
    let call = Locate { file: Target::Path(path.into()), offset: 0, limit: MAX_LOCATE_BLOCKS };
    state.locate(&USER.into(), &call, now())
}

fn without_nodes(mut file: Located) -> Located {
    file.blocks.iter_mut().chain(&mut file.open_block).for_each(unplace);
    file
}

fn position(path: &str) -> usize {
    PATHS.iter().position(|other| *other == path).expect("clients use no other path")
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
    /// At the start, and after each commit.
    history: Vec<Files>,
    pub blocks: Rc<[Block]>,
    versions: BTreeMap<InodeId, Vec<Version>>,
    /// The file, the version and the offset at which each block was last open.
    places: BTreeMap<BlockId, (InodeId, usize, u64)>,
    /// The commits before the last truncation within each block.
    cuts: BTreeMap<BlockId, usize>,
    /// The calls that have taken effect, or were refused for good.
    decided: BTreeSet<(SessionId, u64)>,
    pub power_cuts: u64,
}

impl Oracle {
    pub fn new(mut witness: State, nodes: &[NodeHost]) -> Self {
        let (blocks, versions, places, cuts, decided) = Default::default();
        // It names only the nodes that it knows.
        for host in nodes {
            let (address, rack) = (host.address(), host.rack.clone());
            let status = Heartbeat::default();
            let call = Register { address, rack, shards: 1, pid: 0, status };
            witness.register(host.id, call, Now::default()).unwrap();
        }
        let history =
            vec![PATHS.iter().map(|path| locate(&witness, path).map(without_nodes)).collect()];
        Self { witness, history, blocks, versions, places, cuts, decided, power_cuts: 0 }
    }

    /// For a restored backup, whose files had `promises`. Each must be as it was, but an open block
    /// may have what was added to it later.
    pub fn restored(
        old: &Self,
        witness: State,
        nodes: &[NodeHost],
        promises: &[Option<Promise>],
    ) -> Self {
        let mut this = Self::new(witness, nodes);
        let files = PATHS.map(|path| locate(&this.witness, path));
        for (file, promise) in files.iter().zip(promises) {
            assert_eq!(file.is_ok(), promise.is_some(), "a backup has other names");
            let (Ok(file), Some(promise)) = (file, promise) else { continue };
            let mut bytes = old.versions[&promise.file][promise.version].bytes.clone();
            if let Some(block) = &file.open_block {
                let (owner, version, offset) = old.places[&block.id];
                bytes.truncate(block.offset as usize);
                bytes.extend(&old.versions[&owner][version].bytes[offset as usize..]);
                bytes.resize(bytes.len().max(file.attributes.len as usize), 0);
            }
            let closed_at = file.open_block.is_none().then_some(file.attributes.len);
            let version = Version { bytes, closed_at, ..Version::default() };
            this.versions.insert(file.attributes.id, vec![version]);
        }
        this.blocks = files.iter().flatten().flat_map(|file| this.blocks_of(file)).collect();
        this
    }

    fn files(&self) -> &Files {
        self.history.last().expect("it starts with one")
    }

    pub fn file(&self, path: &str) -> Option<&Located> {
        self.files()[position(path)].as_ref().ok()
    }

    pub fn block(&self, id: BlockId) -> Option<&Block> {
        self.blocks.iter().find(|block| block.id == id)
    }

    /// Whether a truncation has cut into the block since `commits`.
    pub fn was_cut(&self, block: BlockId, commits: usize) -> bool {
        self.cuts.get(&block).is_some_and(|&at| at >= commits)
    }

    pub fn commits(&self) -> usize {
        self.history.len() - 1
    }

    pub fn commit(&mut self, command: Command, call: Option<Call>) -> Outcome {
        note(format_args!("commit {command:?}"));
        let applied = self.witness.apply(command);
        note(format_args!("gives {applied:?}"));
        let (before, after) = (self.files().clone(), PATHS.map(|it| locate(&self.witness, it)));
        let id = |file: &Result<Located>| file.as_ref().ok().map(|file| file.attributes.id);
        let mut names: Vec<_> = before.iter().map(id).collect();
        let is_retry = call.as_ref().is_some_and(|it| self.decided.contains(&deeds::identity(it)));
        if let Some(call) = call.filter(|_| !is_retry) {
            self.take_call(&call, &applied, &mut names, &after);
        }
        assert_eq!(names, after.each_ref().map(id), "a name is lost, or comes from nowhere");
        for Located { attributes: file, open_block, .. } in after.iter().flatten() {
            if let Some(block) = open_block {
                let version = self.versions[&file.id].len() - 1;
                self.places.insert(block.id, (file.id, version, block.offset));
            }
            let version = self.latest(file.id);
            if !file.is_open || version.closed_at.is_some() {
                version.close(file.len);
            }
        }
        self.blocks = after.iter().flatten().flat_map(|file| self.blocks_of(file)).collect();
        let files = Files::from(after.map(|file| file.map(without_nodes)));
        if is_retry {
            count("retry recognized");
            assert_eq!(before, files, "a call took effect twice");
        }
        self.history.push(files.clone());
        Outcome { applied, files }
    }

    fn blocks_of(&self, located: &Located) -> impl Iterator<Item = Block> {
        let (file, wanted) = (located.attributes.id, located.attributes.replication.into());
        let version = self.versions[&file].last().expect("a file has a version");
        let is_cut = located.attributes.is_open && version.closed_at.is_some();
        let closed = located.blocks.len() - usize::from(is_cut);
        let blocks = located.blocks.iter().chain(&located.open_block).enumerate();
        blocks.map(move |(at, &LocatedBlock { id, stamp, len, ref nodes, .. })| {
            let chain = (at >= closed).then(|| nodes.iter().map(|node| node.id).collect());
            Block { file, id, stamp, len, wanted, chain }
        })
    }

    /// Follows a call that may take effect, and changes `names` as it must have.
    fn take_call(
        &mut self,
        call: &Call,
        applied: &Applied,
        names: &mut [Option<InodeId>],
        after: &[Result<Located>],
    ) {
        let deed = Deed::of(call);
        // A truncation takes effect before it is answered.
        if let Deed::Truncate(path, len) = deed
            && let Some(before) = self.file(path).map(|file| file.attributes)
            && let Ok(Located { attributes: after, ref blocks, .. }) = after[position(path)]
            && (after.len == len && len < before.len)
        {
            count(if after.is_open { "block truncated" } else { "whole blocks truncated" });
            let commits = self.commits();
            self.cuts.extend(blocks.last().filter(|_| after.is_open).map(|it| (it.id, commits)));
            self.decided.insert(deeds::identity(call));
            let versions = self.versions.get_mut(&after.id).expect("somebody created it");
            succeed(versions, before.len, 0, len).closed_at = Some(len);
        }
        let Applied::Reply(reply) = applied else { return };
        if deeds::is_remembered(call) {
            self.decided.insert(deeds::identity(call));
        }
        let Some(reply) = reply.as_ref().ok().filter(|it| **it != Reply::Declined) else { return };
        let opening = deeds::opening(call, reply);
        if let Some((handle, len)) = opening {
            succeed(self.versions.entry(handle.file).or_default(), len, handle.lease, len);
        }
        match deed {
            Deed::Create(path) => names[position(path)] = opening.map(|(handle, _)| handle.file),
            Deed::Delete(path) => names[position(path)] = None,
            Deed::Rename(from, to) => {
                count("file renamed");
                let policy = |file: &Located| file.attributes.policy;
                if self.file(from).map(policy) != after[position(to)].as_ref().ok().map(policy) {
                    count("file renamed into another policy");
                }
                names[position(to)] = names[position(from)].take();
            }
            Deed::Concat(target, source) => {
                count("files concatenated");
                names[position(source)] = None;
                let [target, source] =
                    [target, source].map(|it| self.file(it).expect("it was there").attributes);
                let added = self.latest(source.id).bytes[..source.len as usize].to_vec();
                let versions = self.versions.get_mut(&target.id).expect("somebody created it");
                let version = succeed(versions, target.len, 0, target.len);
                version.bytes.extend(added);
                version.close(target.len + source.len);
            }
            Deed::Write(handle) => {
                assert!(self.version(handle).closed_at.is_none(), "a file has two writers");
            }
            _ => {}
        }
    }

    fn latest(&mut self, file: InodeId) -> &mut Version {
        self.versions.get_mut(&file).and_then(|it| it.last_mut()).expect("somebody created it")
    }

    /// The open block of the file is forfeit.
    pub fn void(&mut self, file: InodeId) {
        self.latest(file).is_void = true;
    }

    pub fn check_member(&self, state: &State) {
        check_files(state, self.files());
    }

    /// A read that began after `commits` must show the file as it was then, or at some time since.
    pub fn check_located(&self, commits: usize, path: &str, answer: &Result<Located>) {
        let (at, answer) = (position(path), answer.clone().map(without_nodes));
        let was_so = self.history[commits..].iter().any(|files| files[at] == answer);
        assert!(was_so, "a read is not linearizable: {answer:?}");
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
        let is_whole = versions[1..].iter().all(|version| version.lease != 0)
            && versions.iter().all(|version| !version.is_void);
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

    /// An order that comes with a heartbeat never names a good replica.
    pub fn check_deletion(&self, Deletion { block, max_stamp }: Deletion) {
        let stamp = self.block(block).map(|block| block.stamp);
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
    versions.push(Version { lease, bytes, synced: kept, flushed: kept, ..Version::default() });
    versions.last_mut().expect("it was just pushed")
}
