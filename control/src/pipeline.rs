//! The way of a mutation: prepared, batched, proposed, applied and answered. No I/O happens here.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use foldhash::HashMap;
use ringfs_core::limits::{KIB, MIB};
use ringfs_core::{Culprit, Error, InodeId, LeaderId, Result, codec, ensure, error};
use tokio::sync::Notify;

use crate::checkpoint::Progress;
use crate::disk;
use crate::log::{Batch, Entry, MAX_ENTRY_BYTES, Payload};
use crate::relay::no_leader;
use crate::server::Waiter;
use crate::state::{Applied, Call, Command, Now, Prepared, Snapshot, State};

/// A batch takes no more commands once it has this size.
const BATCH_BYTES: usize = 256 * KIB;
const MAX_COMMAND_BYTES: usize = 3 * MIB;
const _: () = assert!(BATCH_BYTES + MAX_COMMAND_BYTES + KIB <= MAX_ENTRY_BYTES);
/// Batches that wait for their turn. Beyond this, calls are refused.
const MAX_QUEUED_BATCHES: usize = 256;
const MAX_PROPOSED_BATCHES: usize = 4;
/// A smaller batch waits for the one before it, and grows meanwhile: an entry costs as much as many
/// commands.
const EAGER_COMMANDS: usize = 24;
/// Replaying an entry costs about as much as this many bytes of commands.
const ENTRY_WEIGHT_BYTES: u64 = 512;

/// The callers of a batch, by command. The state's own proposals have none.
type Callers = Vec<Option<Waiter>>;

#[derive(Default)]
struct Queued {
    commands: Vec<u8>,
    callers: Callers,
}

pub struct Pipeline {
    pub state: State,
    /// Where callers are sent while this member does not lead.
    pub leader_address: Option<String>,
    progress: Progress,
    /// Set while this member leads, and has applied the entries of earlier leaders.
    reign: Option<LeaderId>,
    /// It takes no new command, since it is about to hand over.
    is_paused: bool,
    queued: VecDeque<Queued>,
    /// By serial.
    proposed: Vec<(u64, Callers)>,
    next_serial: u64,
    /// Calls to prepare again after the next tick.
    postponed: Vec<(Call, Waiter)>,
    /// Calls to prepare again when their file is recovered.
    parked: HashMap<InodeId, Vec<(Call, Waiter)>>,
    /// The weight of all entries that this process has applied, and of those in a checkpoint.
    applied_bytes: u64,
    checkpointed_bytes: u64,
    started: Instant,
    /// Signalled when there may be a batch to propose, an action or background work.
    changed: Arc<Notify>,
}

impl Pipeline {
    pub fn new(state: State, progress: Progress, changed: Arc<Notify>) -> Self {
        Self {
            state,
            leader_address: None,
            progress,
            reign: None,
            is_paused: false,
            queued: VecDeque::new(),
            proposed: Vec::new(),
            next_serial: 0,
            postponed: Vec::new(),
            parked: HashMap::default(),
            applied_bytes: 0,
            checkpointed_bytes: 0,
            started: Instant::now(),
            changed,
        }
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let steady = self.started.elapsed();
        Now { wall_ms: wall.as_millis() as u64, steady_ms: steady.as_millis() as u64 }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Succeeds while this member leads and takes calls.
    pub fn reign(&self) -> Result<LeaderId> {
        self.reign.filter(|_| !self.is_paused).ok_or_else(|| self.not_leader())
    }

    /// The reign, even during a pause.
    pub fn office(&self) -> Option<LeaderId> {
        self.reign
    }

    /// Takes no new command until [`resume`](Self::resume), and finishes those that it has.
    pub fn pause(&mut self, reign: LeaderId) -> Result<()> {
        if self.reign()? != reign {
            return Err(self.not_leader());
        }
        self.is_paused = true;
        Ok(())
    }

    pub fn resume(&mut self) {
        self.is_paused = false;
    }

    pub fn is_drained(&self) -> bool {
        self.queued.is_empty() && self.proposed.is_empty()
    }

    pub fn not_leader(&self) -> Error {
        let mut refusal = match &self.leader_address {
            Some(address) => error!(NotLeader, "this NameNode does not lead; {address} does"),
            None => no_leader(),
        };
        refusal.culprit = self.leader_address.clone().map(Culprit::Leader);
        refusal
    }

    pub fn lead(&mut self, reign: LeaderId) {
        self.reign = Some(reign);
        self.state.lead(reign, self.now());
        self.changed.notify_one();
    }

    /// Stops leading. Every caller that waits is sent away, and its retry will be recognized.
    pub fn follow(&mut self) {
        self.reign = None;
        self.state.follow();
        let refusal = self.not_leader();
        let queued = self.queued.drain(..).flat_map(|batch| batch.callers);
        let proposed = self.proposed.drain(..).flat_map(|(_, callers)| callers);
        let parked = self.parked.drain().flat_map(|(_, calls)| calls);
        let kept = self.postponed.drain(..).chain(parked).map(|(_, waiter)| waiter);
        refuse(queued.chain(proposed).flatten().chain(kept), &refusal);
    }

    /// Takes a mutation. `waiter` gets its answer, at once or later.
    pub fn submit(&mut self, call: Call, waiter: Waiter, now: Now) {
        match self.reign().and_then(|_| self.state.prepare_from(Some(waiter.host()), call, now)) {
            Ok(Prepared::Command(command)) => self.enqueue(&command, Some(waiter)),
            Ok(Prepared::Later(call)) => self.postponed.push((call, waiter)),
            Err(refusal) => waiter.answer(Err(refusal)),
        }
    }

    /// Adds a command to the next batch.
    pub fn enqueue(&mut self, command: &Command, waiter: Option<Waiter>) {
        match self.encode(command) {
            Ok(callers) => {
                callers.push(waiter);
                if matches!(callers.len(), 1 | EAGER_COMMANDS) {
                    self.changed.notify_one();
                }
            }
            Err(refusal) => refuse(waiter, &refusal),
        }
    }

    fn encode(&mut self, command: &Command) -> Result<&mut Callers> {
        self.reign()?;
        if self.queued.back().is_none_or(|batch| batch.commands.len() >= BATCH_BYTES) {
            let room = self.queued.len() < MAX_QUEUED_BATCHES;
            ensure!(room, Unavailable, "the NameNode has more changes than its log can take");
            self.queued.push_back(Queued::default());
        }
        let batch = self.queued.back_mut().expect("a batch is open");
        let before = batch.commands.len();
        disk::push(command, &mut batch.commands);
        let bytes = batch.commands.len() - before;
        if bytes > MAX_COMMAND_BYTES {
            batch.commands.truncate(before);
            let most = MAX_COMMAND_BYTES;
            return Err(error!(InvalidArgument, "a change of {bytes} bytes is past {most}"));
        }
        Ok(&mut batch.callers)
    }

    /// The next batch to propose, if one is due. [`settle`](Self::settle) must follow it.
    pub fn next_batch(&mut self) -> Option<(LeaderId, Batch)> {
        let reign = self.reign?;
        let is_large =
            self.queued.front()?.callers.len() >= EAGER_COMMANDS || self.queued.len() > 1;
        if self.proposed.len() >= if is_large { MAX_PROPOSED_BATCHES } else { 1 } {
            return None;
        }
        let Queued { mut commands, callers } = self.queued.pop_front()?;
        // The log counts what it caches by length.
        commands.shrink_to_fit();
        let serial = self.next_serial;
        self.next_serial += 1;
        self.proposed.push((serial, callers));
        Some((reign, Batch { version: Command::VERSION, serial, commands }))
    }

    /// Ends a proposal. If it was not applied, Raft has refused or dropped it.
    pub fn settle(&mut self, serial: u64) {
        if let Some(callers) = self.take_proposed(serial) {
            refuse(callers.into_iter().flatten(), &self.not_leader());
            self.changed.notify_one();
        }
    }

    fn take_proposed(&mut self, serial: u64) -> Option<Callers> {
        let at = self.proposed.iter().position(|(proposed, _)| *proposed == serial)?;
        Some(self.proposed.swap_remove(at).1)
    }

    /// Applies a committed entry. An error means that this member cannot go on.
    pub fn apply(&mut self, entry: Entry) -> Result<()> {
        if self.reign.is_some_and(|reign| reign != entry.id.leader) {
            self.follow();
        }
        // First, so that the next batch is on its way before the answers to this one are.
        self.changed.notify_one();
        self.applied_bytes += ENTRY_WEIGHT_BYTES + entry.bytes() as u64;
        match entry.payload {
            Payload::Blank => {}
            Payload::Members(members) => {
                (self.progress.members, self.progress.members_entry) = (members, Some(entry.id));
            }
            Payload::Batch(batch) => {
                let context = |cause: Error| cause.context(format!("log entry {}", entry.id.index));
                self.apply_batch(&batch).map_err(context)?;
            }
        }
        self.progress.last = Some(entry.id);
        Ok(())
    }

    fn apply_batch(&mut self, batch: &Batch) -> Result<()> {
        let (theirs, ours) = (batch.version, Command::VERSION);
        ensure!(theirs == ours, Protocol, "it has version {theirs}, and this program reads {ours}");
        let mut callers = self.take_proposed(batch.serial).unwrap_or_default().into_iter();
        let mut commands = &batch.commands[..];
        while !commands.is_empty() {
            let applied = self.state.apply(codec::decode(disk::pop(&mut commands)?)?);
            let Some(waiter) = callers.next().flatten() else { continue };
            match applied {
                Applied::Reply(reply) => waiter.answer(reply),
                Applied::Again(call) => self.submit(call, waiter, self.now()),
                Applied::Wait { file, call } => {
                    self.parked.entry(file).or_default().push((call, waiter));
                }
            }
        }
        Ok(())
    }

    /// Ends the wait of the calls that are parked on `file`.
    pub fn recovered(&mut self, file: InodeId, outcome: Result<()>) {
        let calls = self.parked.remove(&file).unwrap_or_default();
        match outcome {
            Ok(()) => self.resubmit(calls),
            Err(cause) => refuse(calls.into_iter().map(|(_, waiter)| waiter), &cause),
        }
    }

    pub fn tick(&mut self) {
        self.state.tick(self.now());
        let calls = mem::take(&mut self.postponed);
        self.resubmit(calls);
        self.changed.notify_one();
    }

    fn resubmit(&mut self, calls: Vec<(Call, Waiter)>) {
        let now = self.now();
        calls.into_iter().for_each(|(call, waiter)| self.submit(call, waiter, now));
    }

    /// The weight of the entries that a restart would replay.
    pub fn replay_bytes(&self) -> u64 {
        self.applied_bytes - self.checkpointed_bytes
    }

    /// The contents of a checkpoint, and the argument for [`checkpointed`](Self::checkpointed).
    pub fn snapshot(&self) -> (Progress, Snapshot, u64) {
        (self.progress.clone(), self.state.snapshot(), self.applied_bytes)
    }

    pub fn checkpointed(&mut self, applied_bytes: u64) {
        self.checkpointed_bytes = self.checkpointed_bytes.max(applied_bytes);
    }

    /// Takes the state of a leader's checkpoint, and gives the old one.
    pub fn replace(&mut self, progress: Progress, state: State) -> State {
        self.follow();
        self.progress = progress;
        self.checkpointed(self.applied_bytes);
        mem::replace(&mut self.state, state)
    }
}

fn refuse(waiters: impl IntoIterator<Item = Waiter>, refusal: &Error) {
    waiters.into_iter().for_each(|waiter| waiter.answer(Err(refusal.clone())));
}
