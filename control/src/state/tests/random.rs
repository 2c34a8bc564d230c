//! Random operations beside the model, with retries, failovers, images and late reclaiming.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;
use ringfs_core::{ErrorKind, InodeId, ReplicaState, path};
use ringfs_rpc::name::*;

use super::cluster::{BLOCK, Cluster, admin, config, delete, kind, reloaded};
use super::model::{Model, Outcome};
use crate::state::{Caller, Reply, Request, Snapshot, State};

const NAMES: [&str; 6] = ["a", "ab", "b c", "é", "%2F+=", "日本"];
const USERS: [&str; 3] = ["ann", "bob", "çem"];

struct Writer {
    handle: Handle,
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

    /// Sends a request, sometimes twice, and compares its outcome.
    fn expect(&mut self, request: impl Into<Request>, expected: Outcome) -> Option<Reply> {
        let call = self.cluster.ticketed(request);
        let outcome = self.cluster.send(call.clone());
        assert_eq!(outcome.as_ref().map(drop).map_err(|it| it.kind), expected, "{call:?}");
        if self.rng.u8(..4) == 0 {
            assert_eq!(self.cluster.send(call.clone()), outcome, "the retry of {call:?}");
        }
        self.succeeded.extend(outcome.is_ok().then(|| kind_of(&call.request)));
        outcome.ok()
    }

    fn both<M: Into<Request>>(&mut self, call: M, on_model: fn(&mut Model, &M) -> Outcome) {
        let expected = on_model(&mut self.model, &call);
        self.expect(call, expected);
    }

    fn step(&mut self) {
        self.cluster.now.wall_ms += 1;
        (self.model.time_ms, self.model.caller) =
            (self.cluster.now.wall_ms, self.rng.choice(USERS).unwrap());
        self.cluster.caller = Caller::new(self.model.caller, ["supergroup"]);
        let (path, mode, flag) = (self.path(), self.rng.u16(..=0o1777), self.rng.u8(..4) > 0);
        match self.rng.u8(..32) {
            0..3 => self.both(Mkdir { path, mode, parents: flag }, Model::mkdir),
            3..10 => self.create(path, mode, flag),
            10..13 => {
                let to = self.path();
                self.both(Rename { from: path, to, overwrite: flag }, Model::rename);
            }
            13 => self.both(Delete { path, recursive: flag }, Model::delete),
            14..16 => {
                let changes = Changes {
                    owner: self.maybe(|rng| rng.choice(USERS).unwrap().into()),
                    group: self.maybe(|rng| rng.choice(USERS).unwrap().into()),
                    mode: self.maybe(|_| mode),
                    modified_ms: self.maybe(|rng| rng.u64(..)),
                    accessed_ms: self.maybe(|rng| rng.u64(..)),
                    replication: self.maybe(|rng| rng.u8(1..=5)),
                };
                self.both(SetAttributes { path, changes }, Model::set_attributes);
            }
            16 => {
                let sources = (0..self.rng.u8(1..3)).map(|_| self.file()).collect();
                let target = self.file();
                self.both(Concat { target, sources }, Model::concat);
            }
            17 => {
                let path = self.file();
                let most = self.model.file(&path).map_or(0, |file| file.len()) + 1;
                let len = self.rng.u64(..=most);
                let len = if flag { len } else { len / BLOCK * BLOCK };
                self.both(Truncate { path, len }, Model::truncate);
            }
            18..20 => {
                let path = self.file();
                let expected = self.model.closed_file(&path).map(drop);
                let reply = self.expect(Append { path: path.clone() }, expected);
                self.opened(&path, reply);
            }
            20 => {
                let path = self.file();
                self.both(RecoverLease { path }, |model, RecoverLease { path }| {
                    model.file(path).map(drop).map(|()| model.close(path))
                });
            }
            _ => self.write(),
        }
    }

    fn create(&mut self, path: String, mode: u16, parents: bool) {
        let start = self.rng.choice([Start::Closed, Start::Open, Start::WithBlock]).unwrap();
        let (replication, overwrite) = (self.maybe(|rng| rng.u8(1..=5)), self.rng.bool());
        let call = Create { path, mode, replication, block_size: None, overwrite, parents, start };
        let expected = self.model.create(&call);
        let reply = self.expect(call.clone(), expected);
        self.opened(&call.path, reply.filter(|_| start != Start::Closed));
    }

    fn opened(&mut self, path: &str, reply: Option<Reply>) {
        let Some(Reply::Opened(Opened { handle, len, block, .. })) = reply else { return };
        let entry = self.model.at(path);
        assert_eq!(len, entry.len());
        let short = entry.blocks.last().copied().filter(|(_, len)| *len < BLOCK);
        let reopened = block.as_ref().filter(|it| it.len > 0).map(|it| (it.id, it.len));
        assert_eq!(reopened, short);
        entry.blocks.extend(block.as_ref().filter(|it| it.len == 0).map(|it| (it.id, 0)));
        entry.writer = Some(handle);
        self.writers.push(Writer { handle, block });
    }

    /// One step of one writer, whose file may have been renamed, deleted or recovered.
    fn write(&mut self) {
        let Some(at) = self.rng.choice(0..self.writers.len()) else { return };
        let Writer { handle, mut block } = self.writers.swap_remove(at);
        let file = self.model.entries.iter().find(|(_, entry)| entry.writer == Some(handle));
        let Some(path) = file.map(|(path, _)| path.clone()) else {
            self.expect(Complete { handle, last: None }, Err(ErrorKind::LeaseLost));
            return;
        };
        let choice = self.rng.u8(..10);
        if let Some(empty) = block.take_if(|block| block.len == 0 && choice == 0) {
            self.expect(AbandonBlock { handle, block: empty.id }, Ok(()));
            self.model.at(&path).blocks.pop();
        }
        let state = if choice < 3 { ReplicaState::Writing } else { ReplicaState::Finalized };
        let written = block.as_mut().map(|block| {
            if block.len > 0 {
                let stamp = self.expect(ReserveStamp { handle, block: block.id }, Ok(()));
                block.stamp = stamp.unwrap().try_into().unwrap();
                // The last node of the chain may have failed.
                block.nodes.truncate(self.rng.usize(2..8));
            }
            block.len = BLOCK.min(block.len + self.rng.u64(1..2 * BLOCK));
            self.model.at(&path).blocks.last_mut().unwrap().1 = block.len;
            self.cluster.store(block, block.len, state)
        });
        if let Some(written) = written.clone().filter(|_| choice < 3) {
            self.expect(UpdateBlock { handle, written }, Ok(()));
        }
        match choice {
            0 | 1 => self.writers.push(Writer { handle, block }),
            2 => {
                self.expect(Release { handle }, Ok(()));
                self.cluster.act();
                self.model.close(&path);
            }
            3..7 => {
                let reply =
                    self.expect(AddBlock { handle, previous: written, exclude: vec![] }, Ok(()));
                let block: LocatedBlock = reply.unwrap().try_into().unwrap();
                assert_eq!(block.offset, self.model.at(&path).len());
                self.model.at(&path).blocks.push((block.id, 0));
                self.writers.push(Writer { handle, block: Some(block) });
            }
            _ => {
                self.expect(Complete { handle, last: written }, Ok(()));
                self.model.close(&path);
            }
        }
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
        self.cluster.put("/litter/many", &[1; 70]);
        self.cluster.flush("/litter/open", 1);
        self.cluster.call(delete("/litter")).unwrap();
        self.model.touch("/");
    }
}

fn kind_of(request: &Request) -> String {
    format!("{request:?}").split('(').next().unwrap().into()
}

fn compare(state: &State, model: &Model, rng: &mut Rng) {
    for (path, entry) in &model.entries {
        let names = model.children(path);
        let attributes = Attributes {
            id: entry.id.unwrap(),
            is_dir: entry.is_dir,
            is_open: entry.writer.is_some(),
            len: entry.len(),
            children: names.len() as u64,
            replication: entry.replication,
            block_size: if entry.is_dir { 0 } else { BLOCK },
            mode: entry.mode,
            modified_ms: entry.modified_ms,
            accessed_ms: entry.accessed_ms,
        };
        let status = Status { attributes, owner: entry.owner.clone(), group: entry.group.clone() };
        assert_eq!(state.stat(&admin(), path).unwrap(), status, "{path}");
        assert_eq!(state.summarize(&admin(), path).unwrap(), model.summary(path), "{path}");
        if entry.is_dir {
            assert_eq!(list(state, path, rng.u32(1..4)), names);
            continue;
        }
        let offset = rng.u64(..=entry.len());
        let call = Locate { file: Target::Id(attributes.id), offset, limit: u32::MAX };
        let located = state.locate(&admin(), &call, Default::default()).unwrap();
        let is_open = |id| located.open_block.as_ref().is_some_and(|open| open.id == id);
        let mut end = 0;
        let expected = entry.blocks.iter().filter_map(|&(id, len)| {
            end += len;
            (end > offset || is_open(id)).then_some((id, end - len, len))
        });
        let found = located.blocks.iter().chain(&located.open_block);
        assert!(found.map(|it| (it.id, it.offset, it.len)).eq(expected), "{path}: {located:?}");
    }
}

fn list(state: &State, path: &str, limit: u32) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    loop {
        let after = names.last().cloned().unwrap_or_default();
        let page = state.list(&admin(), &List { path: path.into(), after, limit }).unwrap();
        assert!(!page.more || page.entries.len() == limit as usize);
        for ListEntry { name, attributes, owner, group } in page.entries {
            let [owner, group] = [owner, group].map(|at| page.principals[usize::from(at)].clone());
            let status = Status { attributes, owner, group };
            assert_eq!(state.stat(&admin(), &path::join(path, &name)).unwrap(), status);
            names.push(name);
        }
        if !page.more {
            return names;
        }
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
    run.expect(EndSession, Ok(()));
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
    assert_eq!(succeeded.len(), 16, "every mutation succeeds at least once");
}
