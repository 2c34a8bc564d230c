//! A leader and a follower that apply one log, and their DataNodes.

use std::collections::{BTreeMap, VecDeque};

use ringfs_core::config::NameNodeConfig;
use ringfs_core::{
    ClusterId, ErrorKind, LeaderId, NodeId, Replica, ReplicaState, Result, SessionId, Stamp, codec,
};
use ringfs_rpc::name::*;
use ringfs_rpc::node::{BlockReport, ReportPart};

use super::datanode::DataNode;
use crate::state::command::Op;
use crate::state::hadoop::{self, RetryId};
use crate::state::{
    Action, Applied, Call, Caller, Command, Genesis, Now, Prepared, Reply, Request, State,
};

pub const BLOCK: u64 = 1024;
pub const POOL: u16 = 7;
pub const SOFT_MS: u64 = 60_000;
pub const HARD_MS: u64 = 20 * 60_000;

pub struct Cluster {
    pub leader: State,
    pub follower: State,
    pub nodes: BTreeMap<NodeId, DataNode>,
    pub now: Now,
    /// The session and the user of the next calls.
    pub session: SessionId,
    pub caller: Caller,
    /// Slices of reclaiming wait in `held` while this is set.
    pub holds_reclaim: bool,
    held: VecDeque<Command>,
    /// The orders of repair, which wait for the test to deliver them.
    pub orders: VecDeque<Action>,
    sequence: u64,
    term: u64,
}

pub fn config() -> NameNodeConfig {
    let mut config = NameNodeConfig::default();
    config.block_size.0 = BLOCK;
    config
}

/// A user who may do anything.
pub fn admin() -> Caller {
    Caller::new("ann", ["supergroup"])
}

pub fn image_of(state: &State) -> Vec<u8> {
    let mut image = Vec::new();
    state.snapshot().write(&mut image).unwrap();
    image
}

pub fn reloaded(state: &State) -> State {
    State::load(&config(), &image_of(state)[..], 1).unwrap()
}

pub fn kind<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind
}

pub fn ids(block: &LocatedBlock) -> Vec<NodeId> {
    block.nodes.iter().map(|node| node.id).collect()
}

pub fn create(path: &str, start: Start) -> Create {
    let (path, replication, block_size) = (path.into(), None, None);
    Create { path, mode: 0o644, replication, block_size, overwrite: false, parents: true, start }
}

pub fn hadoop_create(path: &str) -> hadoop::Create {
    let (path, create, overwrite, parents) = (path.into(), true, false, true);
    hadoop::Create {
        path,
        mode: 0o644,
        replication: 3,
        block_size: BLOCK,
        create,
        overwrite,
        parents,
        policy: None,
    }
}

pub fn delete(path: &str) -> Delete {
    Delete { path: path.into(), recursive: true }
}

impl Cluster {
    /// Has a DataNode for each letter of `racks`, with ids from 1.
    pub fn new(racks: &str) -> Self {
        let member = |superuser: &str| {
            let genesis =
                Genesis { cluster: ClusterId(1), pool: POOL, superuser: superuser.into() };
            State::new(&config(), &genesis, 1)
        };
        let node = |rack: char| DataNode {
            rack: rack.into(),
            is_up: true,
            free_bytes: 1 << 30,
            ..DataNode::default()
        };
        let mut this = Self {
            leader: member("other"),
            follower: member("root"),
            nodes: (1..).map(NodeId).zip(racks.chars().map(node)).collect(),
            now: Now { wall_ms: 1_000_000, steady_ms: 0 },
            session: SessionId(1),
            caller: admin(),
            holds_reclaim: false,
            held: VecDeque::new(),
            orders: VecDeque::new(),
            sequence: 0,
            term: 0,
        };
        this.fail_over();
        this.pass(0);
        this
    }

    pub fn node(&mut self, id: NodeId) -> &mut DataNode {
        self.nodes.get_mut(&id).unwrap()
    }

    pub fn fail_over(&mut self) {
        self.leader.follow();
        self.held.clear();
        std::mem::swap(&mut self.leader, &mut self.follower);
        self.term += 1;
        self.leader.lead(LeaderId { term: self.term, member: 1 }, self.now);
    }

    /// Lets time pass in one jump, and then does all that is due.
    pub fn pass(&mut self, ms: u64) {
        self.now = Now { wall_ms: self.now.wall_ms + ms, steady_ms: self.now.steady_ms + ms };
        // The jump is no stall.
        for state in [&mut self.leader, &mut self.follower] {
            state.nodes.awake_ms = None;
        }
        self.heartbeats();
        for state in [&mut self.leader, &mut self.follower] {
            state.tick(self.now);
            while state.work() {}
        }
        self.act();
        self.heartbeats();
    }

    pub fn heartbeats(&mut self) {
        for (&id, node) in self.nodes.iter_mut().filter(|(_, node)| node.is_up) {
            let mut removed = Vec::new();
            for (state, leads) in [(&mut self.leader, true), (&mut self.follower, false)] {
                let orders = state.heartbeat(id, node.status(), self.now).unwrap_or_else(|_| {
                    node.connect(id, state, self.now);
                    state.heartbeat(id, node.status(), self.now).unwrap()
                });
                assert_eq!(orders.leader.is_some(), leads);
                assert!(leads || orders.delete.is_empty());
                for order in orders.delete {
                    if node.replicas.get(&order.block).is_some_and(|it| it.stamp <= order.max_stamp)
                    {
                        node.replicas.remove(&order.block);
                        removed.push(order.block);
                    }
                }
                let (part, removed) = (ReportPart::Changes, removed.clone());
                let report = BlockReport { part, replicas: Vec::new(), removed };
                state.block_report(id, &report, self.now).unwrap();
            }
        }
    }

    /// Makes a DataNode start again on new connections.
    pub fn reconnect(&mut self, id: NodeId) {
        self.node(id).is_up = true;
        self.nodes[&id].connect(id, &mut self.leader, self.now);
        self.nodes[&id].connect(id, &mut self.follower, self.now);
    }

    /// Carries out the leader's actions, and gives the outcome of the last recovery.
    pub fn act(&mut self) -> Option<Result<()>> {
        let mut recovered = None;
        while let Some(action) = self.leader.poll().or_else(|| self.release_held()) {
            recovered = self.carry_out(action).or(recovered);
        }
        assert!(self.follower.poll().is_none());
        recovered
    }

    pub fn carry_out(&mut self, action: Action) -> Option<Result<()>> {
        match action {
            Action::Propose(command) if self.holds_reclaim && command.op == Op::Reclaim => {
                self.held.push_back(command);
            }
            Action::Propose(command) => drop(self.commit(command)),
            Action::Fence { node, call } => {
                let outcome = self.node(node.id).fence(&call);
                self.leader.fenced(node.id, &call, outcome);
            }
            Action::Seal { node, call } => {
                let outcome = self.node(node.id).seal(&call);
                self.leader.sealed(node.id, &call, outcome);
            }
            Action::Recovered { outcome, .. } => return Some(outcome),
            order => self.orders.push_back(order),
        }
        None
    }

    fn release_held(&mut self) -> Option<Action> {
        self.held.pop_front_if(|_| !self.holds_reclaim).map(Action::Propose)
    }

    /// Applies a command on both members, which must agree on all but addresses.
    pub fn commit(&mut self, command: Command) -> Applied {
        let mut theirs = self.follower.apply(codec::decode(&codec::encode(&command)).unwrap());
        let mut ours = self.leader.apply(command);
        if let (Some(theirs), Some(ours)) = (block_of(&mut theirs), block_of(&mut ours)) {
            theirs.nodes.clone_from(&ours.nodes);
            theirs.classes.clone_from(&ours.classes);
        }
        assert_eq!(ours, theirs);
        ours
    }

    /// Gives a request the next ticket, which settles all before it.
    pub fn ticketed(&mut self, request: impl Into<Request>) -> Call {
        self.sequence += 1;
        let ticket =
            Ticket { session: self.session, sequence: self.sequence, settled: self.sequence };
        Call { caller: self.caller.clone(), ticket, request: request.into() }
    }

    /// Gives a request of one of Hadoop's clients the next call id.
    pub fn identified(&mut self, client: &str, request: hadoop::Request) -> Call {
        self.sequence += 1;
        let retry = Some(RetryId { client: [1; 16], call: self.sequence as i32 });
        hadoop::Call { client: client.into(), retry, request }.by(self.caller.clone())
    }

    pub fn prepare(&mut self, call: Call) -> Result<Command> {
        match self.leader.prepare(call, self.now)? {
            Prepared::Command(command) => Ok(command),
            Prepared::Later(call) => {
                self.pass(100);
                self.prepare(call)
            }
        }
    }

    /// Logs a request, and leaves the actions that follow to the test.
    pub fn begin(&mut self, request: impl Into<Request>) -> Applied {
        let call = self.ticketed(request);
        let command = self.prepare(call).unwrap();
        self.commit(command)
    }

    /// Drives a call to its answer.
    pub fn send(&mut self, call: Call) -> Result<Reply> {
        let command = self.prepare(call)?;
        match self.commit(command) {
            Applied::Reply(reply) => reply,
            Applied::Again(call) => self.send(call),
            Applied::Wait { call, .. } => {
                for _ in 0..1000 {
                    if let Some(outcome) = self.act() {
                        return outcome.and_then(|()| self.send(call));
                    }
                    self.now.steady_ms += 100;
                    self.leader.tick(self.now);
                }
                panic!("the wait never ends");
            }
        }
    }

    pub fn call<M>(&mut self, request: M) -> Result<M::Reply>
    where
        M: Mutation<Reply: TryFrom<Reply, Error = ringfs_core::Error>> + Into<Request>,
    {
        let call = self.ticketed(request);
        self.send(call)?.try_into()
    }

    pub fn hadoop(&mut self, client: &str, request: hadoop::Request) -> Result<Reply> {
        let call = self.identified(client, request);
        self.send(call)
    }

    pub fn view(&self) -> hadoop::View<'_> {
        self.leader.hadoop(&self.caller, None, self.now)
    }

    /// Puts replicas on the nodes of `block`.
    pub fn store(&mut self, block: &LocatedBlock, len: u64, state: ReplicaState) -> Written {
        let (nodes, classes, stamp, block) = (ids(block), &block.classes, block.stamp, block.id);
        for (at, &node) in nodes.iter().enumerate() {
            self.node(node).keep(Replica { block, stamp, len, state }, classes.get(at).copied());
        }
        Written { block, stamp, len, nodes }
    }

    /// Writes a file with blocks of the given lengths.
    pub fn put(&mut self, path: &str, lens: &[u64]) -> Vec<LocatedBlock> {
        let handle = self.call(create(path, Start::Open)).unwrap().handle;
        let mut last = None;
        for &len in lens {
            let block = self.call(AddBlock { handle, previous: last, exclude: vec![] }).unwrap();
            last = Some(self.store(&block, len, ReplicaState::Finalized));
        }
        self.call(Complete { handle, last }).unwrap();
        self.locate(path).blocks
    }

    /// Opens a file and flushes `len` bytes of its first block.
    pub fn flush(&mut self, path: &str, len: u64) -> (Handle, LocatedBlock) {
        let Opened { handle, block, .. } = self.call(create(path, Start::WithBlock)).unwrap();
        let block = block.unwrap();
        let written = self.store(&block, len, ReplicaState::Writing);
        self.call(UpdateBlock { handle, written }).unwrap();
        (handle, block)
    }

    pub fn reserve(&mut self, handle: Handle, block: &mut LocatedBlock) -> Stamp {
        block.stamp = self.call(ReserveStamp { handle, block: block.id }).unwrap();
        block.stamp
    }

    pub fn stat(&self, path: &str) -> Attributes {
        self.leader.stat(&admin(), path).unwrap().attributes
    }

    pub fn locate(&self, path: &str) -> Located {
        let call = Locate { file: Target::Path(path.into()), offset: 0, limit: u32::MAX };
        self.leader.locate(&admin(), &call, self.now).unwrap()
    }

    pub fn report(&self) -> ClusterReport {
        self.leader.report(self.now)
    }

    /// The replicas on all the disks.
    pub fn replicas(&self) -> usize {
        self.nodes.values().map(|node| node.replicas.len()).sum()
    }
}

fn block_of(applied: &mut Applied) -> Option<&mut LocatedBlock> {
    match applied {
        Applied::Reply(Ok(Reply::Block(block))) => Some(block),
        Applied::Reply(Ok(Reply::Opened(opened))) => opened.block.as_mut(),
        Applied::Reply(Ok(Reply::Started(started))) => started.block.as_mut(),
        _ => None,
    }
}
