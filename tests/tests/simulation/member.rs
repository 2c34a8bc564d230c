//! A NameNode's process: the real state, driven as its module asks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use ringfs_control::state::{Action, Applied, Call, Prepared, Reply, State};
use ringfs_core::{InodeId, LeaderId, Result, codec, ensure, error};
use ringfs_rpc::data::NodeAddress;
use tokio::sync::oneshot;

use crate::datanode::DataNode;
use crate::log::Entry;
use crate::runtime::{Process, count, note, now_ms, one_in, random, skewed, sleep, spawn};
use crate::world::{Plant, World, config, empty_state, now};

const TICK_MS: u64 = 100;
const PATIENCE_MS: u64 = 8000;

/// Dropping it sends the caller to another member.
type Waiter = oneshot::Sender<Result<Reply>>;

#[derive(Default)]
struct Waiters {
    proposed: BTreeMap<u64, Waiter>,
    postponed: Vec<(Call, Waiter)>,
    parked: BTreeMap<InodeId, Vec<(Call, Waiter)>>,
}

pub struct Member {
    world: Rc<World>,
    state: RefCell<State>,
    pub applied: Cell<usize>,
    reign: Cell<Option<LeaderId>>,
    waiters: RefCell<Waiters>,
}

pub fn start(world: &Rc<World>, number: usize) {
    let (world, process) = (world.clone(), Process::new());
    world.members[number].process.set(Some(process));
    process.spawn_at(now_ms(), async move {
        let host = &world.members[number];
        let (applied, state) = match &*host.image.borrow() {
            Some((covered, image)) => {
                count("image loaded");
                let skipped = world.has(Plant::SkippedEntry) && *covered < world.log.len();
                let state = State::load(&config(), &image[..], random(0..u64::MAX)).unwrap();
                (covered + usize::from(skipped), state)
            }
            None => (0, empty_state()),
        };
        let (state, applied, (reign, waiters)) = (state.into(), applied.into(), Default::default());
        let member = Rc::new(Member { world: world.clone(), state, applied, reign, waiters });
        spawn(member.clone().follow_log(number));
        spawn(member.clone().tick(number));
        host.port.listen(member).await;
    });
}

impl Member {
    /// Lets `change` use the state, and carries out the actions that follow.
    pub fn drive<T>(self: &Rc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.borrow_mut());
        for action in std::iter::from_fn(|| self.state.borrow_mut().poll()) {
            note(format_args!("{action:?}"));
            self.act(action);
        }
        outcome
    }

    fn act(self: &Rc<Self>, action: Action) {
        match action {
            Action::Propose(command) => {
                self.world.log.propose(self.reign.get().expect("it leads"), &command, None);
            }
            Action::Fence { node, call } => self.call(
                &node,
                move |it| it.fence(call),
                move |state, outcome| state.fenced(node.id, &call, outcome),
            ),
            Action::Seal { node, call } => self.call(
                &node,
                move |it| it.seal(call),
                move |state, outcome| state.sealed(node.id, &call, outcome),
            ),
            Action::Recovered { file, outcome } => {
                count(if outcome.is_ok() { "recovery ended" } else { "recovery failed" });
                let parked = self.waiters.borrow_mut().parked.remove(&file);
                for (call, waiter) in parked.unwrap_or_default() {
                    match outcome.clone() {
                        Ok(()) => self.submit(call, waiter),
                        Err(cause) => drop(waiter.send(Err(cause))),
                    }
                }
            }
        }
    }

    fn call<R: 'static, F: Future<Output = Result<R>> + 'static>(
        self: &Rc<Self>,
        node: &NodeAddress,
        serve: impl FnOnce(Rc<DataNode>) -> F + Clone + 'static,
        report: impl FnOnce(&mut State, Result<R>) + 'static,
    ) {
        let reply = self.world.node(node.id).port.dial().call_with_copies(PATIENCE_MS, serve);
        let member = self.clone();
        spawn(async move {
            let outcome = reply.await;
            member.drive(|state| report(state, outcome));
        });
    }

    pub async fn mutate(self: Rc<Self>, call: Call) -> Result<Reply> {
        let (waiter, answer) = oneshot::channel();
        self.submit(call, waiter);
        answer.await.unwrap_or_else(|_| Err(error!(NotLeader, "it does not lead")))
    }

    /// A linearizable read.
    pub async fn query<T>(self: Rc<Self>, read: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let (log, committed) = (&self.world.log, self.world.log.len());
        let leads = self.reign.get().is_some_and(|reign| log.is_led_by(reign));
        ensure!(leads, NotLeader, "it does not lead");
        while self.applied.get() < committed {
            sleep(5).await;
        }
        self.drive(read)
    }

    fn submit(&self, call: Call, waiter: Waiter) {
        let Some(reign) = self.reign.get() else { return };
        let mut waiters = self.waiters.borrow_mut();
        match self.state.borrow_mut().prepare(call.clone(), now()) {
            Ok(Prepared::Command(command)) => {
                let serial = self.world.log.propose(reign, &command, Some(call));
                waiters.proposed.insert(serial, waiter);
            }
            Ok(Prepared::Later(call)) => waiters.postponed.push((call, waiter)),
            Err(refusal) => drop(waiter.send(Err(refusal))),
        }
    }

    async fn follow_log(self: Rc<Self>, number: usize) {
        let log = &self.world.log;
        loop {
            log.changed.until(|| self.applied.get() < log.len()).await;
            let committed = log.len();
            let lags = self.world.weather.get().is_some() && one_in(30);
            let most_ms = if self.reign.get().is_some() { 300 } else { 5000 };
            sleep(if lags { skewed(most_ms) } else { random(0..3) }).await;
            while self.world.members[number].voter().is_none() {
                sleep(TICK_MS).await;
            }
            for index in self.applied.replace(committed)..committed {
                let entry = log.committed.borrow()[index].clone();
                self.apply(&entry);
                self.drive(|_| ());
            }
        }
    }

    fn apply(self: &Rc<Self>, entry: &Entry) {
        match entry {
            Entry::Elected(leader, process) => {
                if self.reign.take().is_some() {
                    self.waiters.take();
                    self.drive(State::follow);
                }
                if *process == Process::current() {
                    count("reign begun");
                    self.reign.set(Some(*leader));
                    self.drive(|state| state.lead(*leader, now()));
                }
            }
            Entry::Command { serial, command, outcome } => {
                let applied = self.state.borrow_mut().apply(codec::decode(command).unwrap());
                outcome.check_agreement(&self.state.borrow(), &applied);
                let Some(waiter) = self.waiters.borrow_mut().proposed.remove(serial) else {
                    return;
                };
                match applied {
                    Applied::Reply(reply) => drop(waiter.send(reply)),
                    Applied::Again(call) => self.submit(call, waiter),
                    Applied::Wait { file, call } => {
                        count("call waited for a recovery");
                        let parked = &mut self.waiters.borrow_mut().parked;
                        parked.entry(file).or_default().push((call, waiter));
                    }
                }
            }
        }
    }

    async fn tick(self: Rc<Self>, number: usize) {
        loop {
            self.drive(|state| {
                state.tick(now());
                state.work()
            });
            let postponed = std::mem::take(&mut self.waiters.borrow_mut().postponed);
            postponed.into_iter().for_each(|(call, waiter)| self.submit(call, waiter));
            if one_in(150) {
                spawn(self.clone().checkpoint(number));
            }
            sleep(TICK_MS).await;
        }
    }

    /// The state goes on changing while its snapshot waits to be written.
    async fn checkpoint(self: Rc<Self>, number: usize) {
        let (covered, snapshot) = (self.applied.get(), self.state.borrow().snapshot());
        sleep(skewed(1000)).await;
        let mut image = Vec::new();
        snapshot.write(&mut image).unwrap();
        self.world.members[number].image.replace(Some((covered, image)));
    }
}
