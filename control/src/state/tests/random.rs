//! Random operations of several users and both protocols beside the model, with retries,
//! failovers, images and late reclaiming.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;
use ringfs_core::{ErrorKind, InodeId, ReplicaState, path};
use ringfs_rpc::name::*;

use super::cluster::{BLOCK, Cluster, admin, config, delete, kind, reloaded};
use super::compare::{compare, compare_rights};
use super::model::{DECLINED, Model, Outcome};
use crate::state::hadoop::{self, Acked, Request as Hadoop};
use crate::state::{Call, Caller, Reply, Request, Snapshot, State};

const NAMES: [&str; 6] = ["a", "ab", "b c", "é", "%2F+=", "日本"];
const USERS: [(&str, &[&str]); 5] = [
    ("root", &[]),
    ("dee", &["ops", "supergroup"]),
    ("ann", &["staff"]),
    ("bob", &["staff", "ops"]),
    ("çem", &[]),
];
const GROUPS: [&str; 3] = ["staff", "ops", "supergroup"];
const MODES: [u16; 6] = [0o777, 0o777, 0o777, 0o1777, 0o775, 0o755];

struct Writer {
    /// That of a writer of Hadoop's is made up, and gives the name of its client.
    handle: Handle,
    is_hadoop: bool,
    block: Option<LocatedBlock>,
}

struct Run {
    rng: Rng,
    cluster: Cluster,
    model: Model,
    writers: Vec<Writer>,
    seen: HashSet<InodeId>,
    /// The kinds of request that have succeeded.
    succeeded: BTreeSet<String>,
}

impl Run {
    fn path(&mut self) -> String {
        let known = self.rng.choice(self.model.entries.keys()).unwrap().clone();
        let extra = self.rng.choice([0, 0, 0, 1, 1, 2]).unwrap();
        (0..extra).fold(known, |path, _| path::join(&path, self.rng.choice(NAMES).unwrap()))
    }

    /// Mostly the path of a file.
    fn file(&mut self) -> String {
        let files: Vec<_> = self.model.entries.iter().filter(|(_, it)| !it.is_dir).collect();
        let file = self.rng.choice(files).map(|(path, _)| path.clone());
        file.filter(|_| self.rng.u8(..8) > 0).unwrap_or_else(|| self.path())
    }

    fn maybe<T>(&mut self, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
        self.rng.bool().then(|| value(&mut self.rng))
    }

    /// Sends a call, sometimes twice, and compares its outcome.
    fn check(&mut self, call: Call, expected: Outcome) -> Option<Reply> {
        let outcome = self.cluster.send(call.clone());
        let found = match &outcome {
            Ok(Reply::Declined) => Err(DECLINED),
            outcome => outcome.as_ref().map(drop).map_err(|it| it.kind),
        };
        assert_eq!(found, expected, "{call:?} gave {outcome:?}");
        let name = name_of(&call.request);
        // Each of Hadoop's reservations gives a new stamp.
        if self.rng.u8(..4) == 0 && name != "Hadoop ReserveStamp" {
            assert_eq!(self.cluster.send(call.clone()), outcome, "the retry of {call:?}");
        }
        self.succeeded.extend(found.is_ok().then_some(name));
        outcome.ok()
    }

    fn expect(&mut self, request: impl Into<Request>, expected: Outcome) -> Option<Reply> {
        let call = self.cluster.ticketed(request);
        self.check(call, expected)
    }

    fn expect_hadoop(&mut self, lease: u64, request: Hadoop, expected: Outcome) -> Option<Reply> {
        let call = self.cluster.identified(&format!("client {lease}"), request);
        self.check(call, expected)
    }

    /// Makes a call on the model and on the cluster, in the protocol of this step.
    fn both<M: Into<Request>>(
        &mut self,
        call: M,
        on_model: fn(&mut Model, &M) -> Outcome,
        hadoop: impl FnOnce(M) -> Hadoop,
    ) {
        let expected = on_model(&mut self.model, &call);
        match self.model.is_hadoop {
            true => self.expect_hadoop(0, hadoop(call), expected),
            false => self.expect(call, expected),
        };
    }

    fn choose_caller(&mut self) {
        let (user, groups) = self.rng.choice(USERS).unwrap();
        self.model.caller = Caller::new(user, groups.iter().copied());
        (self.cluster.caller, self.model.is_hadoop) = (self.model.caller.clone(), self.rng.bool());
    }

    fn step(&mut self) {
        self.cluster.now.wall_ms += 1;
        self.model.time_ms = self.cluster.now.wall_ms;
        self.choose_caller();
        let (path, flag) = (self.path(), self.rng.u8(..4) > 0);
        let mode = if self.rng.u8(..4) == 0 {
            self.rng.u16(..=0o1777)
        } else {
            self.rng.choice(MODES).unwrap()
        };
        match self.rng.u8(..36) {
            0..4 => self.both(Mkdir { path, mode, parents: flag }, Model::mkdir, Hadoop::Mkdir),
            4..11 => self.create(path, mode, flag),
            11..15 => self.rename(path, flag),
            15 => self.both(Delete { path, recursive: flag }, Model::delete, Hadoop::Delete),
            16..19 => self.set_attributes(path, mode),
            19 => {
                let sources = (0..self.rng.u8(1..3)).map(|_| self.file()).collect();
                let target = self.file();
                self.both(Concat { target, sources }, Model::concat, Hadoop::Concat);
            }
            20 => {
                let path = self.file();
                let most = self.model.file(&path).map_or(0, |file| file.len()) + 1;
                let len = self.rng.u64(..=most);
                let len = if flag { len } else { len / BLOCK * BLOCK };
                self.both(Truncate { path, len }, Model::truncate, Hadoop::Truncate);
            }
            21..24 => self.append(!flag),
            24 => {
                let path = self.file();
                self.both(RecoverLease { path }, Model::recover_lease, Hadoop::RecoverLease);
            }
            _ => self.write(),
        }
    }

    fn rename(&mut self, from: String, overwrite: bool) {
        let call = Rename { from, to: self.path(), overwrite };
        let style = self.rng.u8(..if self.model.is_hadoop { 3 } else { 1 });
        let on_model = match style {
            0 => Model::rename,
            1 => Model::trash,
            _ => |model: &mut Model, call: &Rename| model.move_to(&call.from, &call.to),
        };
        self.both(call, on_model, |Rename { from, to, overwrite }| match style {
            0 | 1 => Hadoop::Rename { from, to, overwrite, to_trash: style == 1 },
            _ => Hadoop::Move { from, to },
        });
    }

    /// Each of Hadoop's calls changes one kind of attribute, and a native one any number.
    fn set_attributes(&mut self, path: String, mode: u16) {
        let kinds = if self.model.is_hadoop { 1 << self.rng.u8(..4) } else { self.rng.u8(..16) };
        let mut changes = Changes::default();
        if kinds & 1 != 0 {
            changes.owner = self.maybe(|rng| rng.choice(USERS).unwrap().0.into());
            changes.group = self.maybe(|rng| rng.choice(GROUPS).unwrap().into());
        }
        if kinds & 2 != 0 {
            changes.modified_ms = self.maybe(|rng| rng.u64(..));
            changes.accessed_ms = self.maybe(|rng| rng.u64(..));
        }
        changes.mode = (kinds & 4 != 0).then_some(mode);
        changes.replication = (kinds & 8 != 0).then(|| self.rng.u8(1..=5));
        match changes.replication.filter(|_| self.model.is_hadoop).map(u32::from) {
            Some(replication) => {
                self.both(SetAttributes { path, changes }, Model::set_replication, |call| {
                    Hadoop::SetReplication { path: call.path, replication }
                })
            }
            None => self.both(
                SetAttributes { path, changes },
                Model::set_attributes,
                Hadoop::SetAttributes,
            ),
        }
    }

    fn create(&mut self, path: String, mode: u16, parents: bool) {
        let start = self.rng.choice([Start::Closed, Start::Open, Start::WithBlock]).unwrap();
        let (replication, overwrite) = (self.maybe(|rng| rng.u8(1..=5)), self.rng.bool());
        let block_size = self.maybe(|rng| BLOCK * rng.u64(1..=2));
        let call =
            Create { path: path.clone(), mode, replication, block_size, overwrite, parents, start };
        let expected = self.model.create(&call);
        let reply = if self.model.is_hadoop {
            let (replication, block_size) =
                (replication.unwrap_or(3).into(), block_size.unwrap_or(BLOCK));
            let call = hadoop::Create {
                path: call.path,
                mode,
                replication,
                block_size,
                create: true,
                overwrite,
                parents,
                policy: None,
            };
            self.expect_hadoop(self.model.time_ms, Hadoop::Create(call), expected)
        } else {
            self.expect(call, expected).filter(|_| start != Start::Closed)
        };
        self.opened(&path, reply, false);
    }

    fn append(&mut self, new_block: bool) {
        let path = self.file();
        let expected = self.model.append(&path);
        let reply = match self.model.is_hadoop {
            true => self.expect_hadoop(
                self.model.time_ms,
                Hadoop::Append { path: path.clone(), new_block },
                expected,
            ),
            false => self.expect(Append { path: path.clone() }, expected),
        };
        self.opened(&path, reply, new_block && self.model.is_hadoop);
    }

    fn opened(&mut self, path: &str, reply: Option<Reply>, new_block: bool) {
        let (handle, len, mut block) = match reply {
            Some(Reply::Opened(Opened { handle, len, block, .. })) => (handle, len, block),
            Some(Reply::Started(started)) => {
                let Attributes { id, len, .. } = started.status.attributes;
                (Handle { file: id, lease: self.model.time_ms }, len, started.block)
            }
            _ => return,
        };
        let is_hadoop = self.model.is_hadoop;
        let entry = self.model.at(path);
        assert_eq!(len, entry.len());
        // No repair runs here, and a native append leaves a block that waits for a copy.
        let (blocks, nodes) = (&self.cluster.leader.stored.blocks, self.cluster.nodes.len());
        let is_full =
            |id| blocks.hints(id, blocks.get(id)).len() >= nodes.min(entry.replication.into());
        let last = entry.blocks.last().copied();
        let last = last.filter(|&(id, len)| {
            new_block || (len < entry.block_size && (is_hadoop || is_full(id)))
        });
        assert_eq!(block.as_ref().filter(|it| it.len > 0).map(|it| (it.id, it.len)), last);
        assert!(block.take_if(|_| new_block).is_none_or(|last| last.nodes.is_empty()));
        entry.blocks.extend(block.as_ref().filter(|it| it.len == 0).map(|it| (it.id, 0)));
        entry.writer = Some(handle);
        self.writers.push(Writer { handle, is_hadoop: self.model.is_hadoop, block });
    }

    /// Makes a call that must succeed, in the protocol of its writer.
    fn tell(&mut self, writer: &Writer, native: impl Into<Request>, hadoop: Hadoop) -> Reply {
        let reply = match writer.is_hadoop {
            true => self.expect_hadoop(writer.handle.lease, hadoop, Ok(())),
            false => self.expect(native, Ok(())),
        };
        reply.unwrap()
    }

    /// One step of one writer, whose file may have been renamed, deleted or recovered.
    fn write(&mut self) {
        let Some(at) = self.rng.choice(0..self.writers.len()) else { return };
        let mut writer = self.writers.swap_remove(at);
        let handle = writer.handle;
        let file = || Target::Id(handle.file);
        let found = self.model.entries.iter().find(|(_, entry)| entry.writer == Some(handle));
        let Some(path) = found.map(|(path, _)| path.clone()) else {
            return self.write_late(&writer);
        };
        let choice = self.rng.u8(..10);
        if let Some(empty) = writer.block.take_if(|block| block.len == 0 && choice == 0) {
            let block = empty.id;
            self.tell(
                &writer,
                AbandonBlock { handle, block },
                Hadoop::AbandonBlock { file: file(), block },
            );
            self.model.at(&path).blocks.pop();
        }
        let state = if choice < 3 { ReplicaState::Writing } else { ReplicaState::Finalized };
        let mut block = writer.block.take();
        let written = block.as_mut().map(|block| self.extend(&writer, &path, block, state));
        let last = written.as_ref().map(acked);
        if let Some(written) = written.clone().filter(|_| choice < 3) {
            let sync = Hadoop::Sync { file: file(), len: written.len };
            self.tell(&writer, UpdateBlock { handle, written }, sync);
        }
        match choice {
            0 | 1 => self.writers.push(Writer { block, ..writer }),
            2 => {
                self.cluster.caller = admin();
                let recover = Hadoop::RecoverLease(RecoverLease { path: path.clone() });
                self.tell(&writer, Release { handle }, recover);
                self.cluster.act();
                self.model.close(&path);
            }
            3..7 => {
                let add = Hadoop::AddBlock { file: file(), previous: last, exclude: vec![] };
                let reply = self.tell(
                    &writer,
                    AddBlock { handle, previous: written, exclude: vec![] },
                    add,
                );
                let block: LocatedBlock = reply.try_into().unwrap();
                assert_eq!(block.offset, self.model.at(&path).len());
                self.model.at(&path).blocks.push((block.id, 0));
                self.writers.push(Writer { block: Some(block), ..writer });
            }
            _ => {
                self.tell(
                    &writer,
                    Complete { handle, last: written },
                    Hadoop::Complete { file: file(), last },
                );
                self.model.close(&path);
            }
        }
    }

    /// Adds bytes to a block. Some of Hadoop's writers reserve a stamp, and keep the old one.
    fn extend(
        &mut self,
        writer: &Writer,
        path: &str,
        block: &mut LocatedBlock,
        state: ReplicaState,
    ) -> Written {
        let handle = writer.handle;
        if block.len > 0 {
            let reserve = Hadoop::ReserveStamp { block: block.id };
            let stamp = self.tell(writer, ReserveStamp { handle, block: block.id }, reserve);
            if !writer.is_hadoop || self.rng.bool() {
                block.stamp = stamp.try_into().unwrap();
                // The last node of the chain may have failed.
                block.nodes.truncate(self.rng.usize(2..8));
                let written = self.cluster.store(block, block.len, ReplicaState::Writing);
                let update =
                    Hadoop::UpdatePipeline { block: acked(&written), nodes: written.nodes.clone() };
                self.tell(writer, UpdateBlock { handle, written }, update);
            }
        }
        let entry = self.model.at(path);
        block.len = entry.block_size.min(block.len + self.rng.u64(1..2 * BLOCK)).max(block.len);
        entry.blocks.last_mut().unwrap().1 = block.len;
        self.cluster.store(block, block.len, state)
    }

    /// A call of a writer that has lost its file.
    fn write_late(&mut self, &Writer { handle, is_hadoop, .. }: &Writer) {
        let exists = self.model.entries.values().any(|entry| entry.id == Some(handle.file));
        let lost =
            Err(if is_hadoop && !exists { ErrorKind::NotFound } else { ErrorKind::LeaseLost });
        match is_hadoop {
            true => self.expect_hadoop(
                handle.lease,
                Hadoop::Sync { file: Target::Id(handle.file), len: 1 },
                lost,
            ),
            false => self.expect(Complete { handle, last: None }, lost),
        };
    }

    /// Fixes the id of each new entry, which nothing before it may have had.
    fn learn_ids(&mut self) {
        for (path, entry) in self.model.entries.iter_mut().filter(|(_, it)| it.id.is_none()) {
            let id = *entry.id.insert(self.cluster.stat(path).id);
            assert!(self.seen.insert(id), "{path} has the id of an earlier inode");
        }
    }

    /// Deletes a file of many blocks, so that some garbage is left for later slices.
    fn litter(&mut self) {
        self.cluster.caller = admin();
        self.cluster.put("/litter/many", &[1; 70]);
        self.cluster.flush("/litter/open", 1);
        self.cluster.call(delete("/litter")).unwrap();
        self.model.touch("/");
    }
}

fn acked(&Written { block, stamp, len, .. }: &Written) -> Acked {
    Acked { block, stamp, len }
}

fn name_of(request: &Request) -> String {
    let variant = |text: String| text.split(['(', ' ']).next().unwrap().to_owned();
    match request {
        Request::Hadoop(call) => format!("Hadoop {}", variant(format!("{:?}", call.request))),
        native => variant(format!("{native:?}")),
    }
}

fn run(seed: u64) -> BTreeSet<String> {
    let cluster = Cluster::new("aabbc");
    let model = Model::new(cluster.now.wall_ms);
    let (writers, seen, succeeded) = Default::default();
    let mut run = Run { rng: Rng::with_seed(seed), cluster, model, writers, seen, succeeded };
    let mut earlier: Option<(Snapshot, Model)> = None;
    for _ in 0..30 {
        for _ in 0..25 {
            run.step();
            run.learn_ids();
        }
        match run.rng.u8(..6) {
            0 => run.cluster.fail_over(),
            1 | 2 => run.cluster.follower = reloaded(&run.cluster.leader),
            3 => run.litter(),
            _ => run.cluster.holds_reclaim ^= true,
        }
        run.cluster.pass(0);
        compare(&run.cluster.leader, &run.model, &mut run.rng);
        compare(&run.cluster.follower, &run.model, &mut run.rng);
        for _ in 0..3 {
            run.choose_caller();
            let paths: Vec<String> = (0..20).map(|_| run.path()).collect();
            paths.iter().for_each(|path| compare_rights(&run.cluster.follower, &run.model, path));
        }
        let now = Model { entries: run.model.entries.clone(), ..Model::new(0) };
        if let Some((snapshot, then)) = earlier.replace((run.cluster.leader.snapshot(), now)) {
            let mut image = Vec::new();
            snapshot.write(&mut image).unwrap();
            compare(&State::load(&config(), &image[..], 1).unwrap(), &then, &mut run.rng);
        }
    }
    finish(&mut run);
    run.succeeded
}

/// Checks that the disks hold the model's blocks and no others, and that nothing else leaks.
fn finish(run: &mut Run) {
    run.cluster.holds_reclaim = false;
    run.cluster.caller = admin();
    run.expect(EndSession, Ok(()));
    for (path, entry) in &run.model.entries {
        if run.writers.iter().any(|it| it.is_hadoop && entry.writer == Some(it.handle)) {
            run.cluster.call(RecoverLease { path: path.clone() }).unwrap();
        }
    }
    run.cluster.act();
    run.cluster.pass(0);
    for path in run.model.entries.keys().cloned().collect::<Vec<_>>() {
        run.model.close(&path);
    }
    let cluster = &mut run.cluster;
    compare(&cluster.leader, &run.model, &mut run.rng);
    let files = run.model.entries.iter().filter(|(_, entry)| !entry.is_dir);
    let blocks: Vec<_> = files.flat_map(|(path, _)| cluster.locate(path).blocks).collect();
    for block in &blocks {
        assert!(!block.nodes.is_empty());
        for node in &block.nodes {
            let replica = cluster.nodes[&node.id].replicas[&block.id];
            assert_eq!((replica.stamp, replica.len), (block.stamp, block.len));
        }
    }
    assert_eq!(cluster.replicas(), blocks.iter().map(|block| block.nodes.len()).sum());
    assert_eq!(cluster.report().blocks, blocks.len() as u64);

    for name in run.model.children("/") {
        cluster.call(delete(&path::join("/", name))).unwrap();
    }
    cluster.pass(0);
    let (report, namespace) = (cluster.report(), &cluster.leader.stored.namespace);
    assert_eq!((report.blocks, report.open_files, report.under_replicated_blocks), (0, 0, 0));
    assert_eq!((cluster.replicas(), cluster.leader.stored.blocks.overflow.len()), (0, 0));
    assert_eq!((namespace.inodes.iter().count(), namespace.directories.iter().count()), (1, 1));
    assert_eq!((namespace.profiles.shared.iter().count(), namespace.extents.len()), (1, 0));
    for &id in run.seen.iter().filter(|&&id| id != cluster.stat("/").id) {
        let call = Locate { file: Target::Id(id), offset: 0, limit: 1 };
        assert_eq!(kind(cluster.leader.locate(&admin(), &call, cluster.now)), ErrorKind::NotFound);
    }
}

#[test]
fn the_namespace_agrees_with_the_model() {
    let mut succeeded = BTreeSet::new();
    for seed in 0..24 {
        println!("seed {seed}");
        succeeded.extend(run(seed));
    }
    assert_eq!(succeeded.len(), 16 + 17, "all but safe mode must succeed once: {succeeded:?}");
}
