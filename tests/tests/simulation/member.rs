//! A NameNode's process: the real state, driven as its module asks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use ringfs_control::state::{Action, Applied, Call, Prepared, Reply, State};
use ringfs_core::{InodeId, LeaderId, NodeId, Result, codec, ensure, error};
use ringfs_rpc::data::NodeAddress;
use tokio::sync::oneshot;

use crate::datanode::DataNode;
use crate::log::Entry;
use crate::runtime::{Process, count, note, now_ms, one_in, random, skewed, sleep, spawn};
use crate::world::{Image, Plant, World, config, empty_state, now};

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
    /// The connection on which each DataNode registered last. Only that one counts.
    pub links: RefCell<BTreeMap<NodeId, u64>>,
}

pub fn start(world: &Rc<World>, number: usize) {
    let (world, process) = (world.clone(), Process::new());
    world.members[number].process.set(Some(process));
    process.set_clock(world.members[number].clock.get());
    process.spawn_at(now_ms(), async move {
        let host = &world.members[number];
        if host.is_wiped.get() {
            host.image.replace(Some(leaders_image(&world).await));
            host.is_wiped.set(false);
            count("wiped member rejoined");
        }
        let (applied, state) = match &*host.image.borrow() {
            Some((covered, image)) => {
                count("image loaded");
                let skipped = world.has(Plant::SkippedEntry) && *covered < world.log.len();
                (covered + usize::from(skipped), load(image))
            }
            None => (0, empty_state()),
        };
        let (state, applied, (reign, waiters, links)) =
            (state.into(), applied.into(), Default::default());
        let member =
            Rc::new(Member { world: world.clone(), state, applied, reign, waiters, links });
        spawn(member.clone().follow_log(number));
        spawn(member.clone().tick(number));
        host.port.listen(member).await;
    });
}

pub fn load(image: &[u8]) -> State {
    State::load(&config(), image, random(0..u64::MAX)).expect("an image must load")
}

/// It is out of date when it arrives, and has the leader's idea of where the replicas are.
async fn leaders_image(world: &World) -> Image {
    loop {
        if let Some(leader) = world.leader().and_then(|host| host.port.server()) {
            return leader.image().await;
        }
        sleep(TICK_MS).await;
    }
}

impl Member {
    /// Lets `change` use the state, and carries out the actions that follow.
    pub fn drive<T>(self: &Rc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.borrow_mut());
        while self.state.borrow_mut().work() {}
        for action in std::iter::from_fn(|| self.state.borrow_mut().poll()) {
            note(format_args!("{action:?}"));
            self.act(action);
        }
        outcome
    }

    /// As far as it knows.
    pub fn leads(&self) -> bool {
        self.reign.get().is_some()
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.borrow())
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
            Action::Fetch { node, call } => {
                let sent = call.clone();
                self.call(
                    &node,
                    move |it| it.fetch(sent),
                    move |state, outcome| state.fetched(node.id, &call, outcome),
                );
            }
            Action::Vouch { node, call } => self.call(
                &node,
                move |it| it.vouch(call),
                move |state, outcome| state.vouched(node.id, &call, outcome),
            ),
            Action::Discard { node, call } => self.call(
                &node,
                move |it| it.discard(call),
                move |state, outcome| state.discarded(node.id, &call, outcome),
            ),
            Action::Move { node, call } => self.call(
                &node,
                move |it| it.relocate(call),
                move |state, outcome| state.moved(node.id, &call, outcome),
            ),
            Action::BalanceDisks { node, call } => self.call(
                &node,
                move |it| it.balance_disks(call),
                move |state, outcome| state.disks_balanced(node.id, &call, outcome),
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
        if !self.reign.get().is_some_and(|reign| self.world.log.is_led_by(reign)) {
            count("order of a deposed leader");
        }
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

    /// How many entries a read that starts now must see.
    fn read_index(&self) -> Result<usize> {
        let (log, reign) = (&self.world.log, self.reign.get());
        if self.world.has(Plant::StaleReads) && reign.is_some() {
            return Ok(self.applied.get());
        }
        ensure!(reign.is_some_and(|reign| log.is_led_by(reign)), NotLeader, "it does not lead");
        Ok(log.len())
    }

    async fn catch_up(&self, index: usize) {
        let mut pause_ms = 2;
        while self.applied.get() < index {
            sleep(pause_ms).await;
            pause_ms = (2 * pause_ms).min(1000);
        }
    }

    pub async fn answer_as_leader<T>(
        self: Rc<Self>,
        read: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        self.catch_up(self.read_index()?).await;
        self.drive(read)
    }

    /// Ends when all that was committed before is applied. A follower asks the leader what that is.
    pub async fn barrier(&self) -> Result<()> {
        let index = match self.world.leader().filter(|_| !self.leads()) {
            Some(leader) => leader.port.dial().call(PATIENCE_MS, async |it| it.read_index()).await,
            None => self.read_index(),
        };
        self.catch_up(index?).await;
        Ok(())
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
            let most_ms = if self.leads() { 300 } else { 5000 };
            sleep(if lags { skewed(most_ms) } else { random(0..3) }).await;
            while self.world.members[number].voter().is_none() {
                sleep(TICK_MS).await;
            }
            if lags && !self.leads() && one_in(4) {
                self.install(number, leaders_image(&self.world).await);
                continue;
            }
            for index in self.applied.replace(committed)..committed {
                let entry = log.committed.borrow()[index].clone();
                self.apply(&entry);
                self.drive(|_| ());
            }
        }
    }

    /// The leader has dropped the entries that this member lacks.
    fn install(&self, number: usize, (covered, image): Image) {
        let is_elected = self.world.log.leader.get().is_some_and(|it| it.1 == Process::current());
        if covered > self.applied.get() && !is_elected {
            count("image installed");
            self.state.replace(load(&image));
            self.applied.set(covered);
            self.world.members[number].image.replace(Some((covered, image)));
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
            self.drive(|state| state.tick(now()));
            let postponed = std::mem::take(&mut self.waiters.borrow_mut().postponed);
            postponed.into_iter().for_each(|(call, waiter)| self.submit(call, waiter));
            if one_in(150) {
                spawn(self.clone().checkpoint(number));
            }
            sleep(TICK_MS).await;
        }
    }

    async fn checkpoint(self: Rc<Self>, number: usize) {
        let image = self.image().await;
        self.world.members[number].image.replace(Some(image));
    }

    /// The state goes on changing while its snapshot waits to be written.
    async fn image(&self) -> Image {
        let (covered, snapshot) = (self.applied.get(), self.state.borrow().snapshot());
        sleep(skewed(1000)).await;
        let mut image = Vec::new();
        snapshot.write(&mut image).unwrap();
        (covered, image)
    }
}
