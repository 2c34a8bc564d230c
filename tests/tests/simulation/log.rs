//! A model of Raft. Committed entries are never lost. Proposals commit late and in order, and an
//! election keeps only some first ones. Nobody tells a deposed leader.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use ringfs_control::state::{Call, Command};
use ringfs_core::{LeaderId, codec};
use ringfs_nvme::Signal;

use crate::copies;
use crate::oracle::Outcome;
use crate::runtime::{Process, count, one_in, pick, random, record, skewed, sleep};
use crate::world::World;

struct Proposal {
    serial: u64,
    command: Vec<u8>,
    /// Only the oracle sees this.
    call: Option<Call>,
}

pub enum Entry {
    /// The first of a reign, which ends with the process.
    Elected(LeaderId, Process),
    Command {
        serial: u64,
        command: Vec<u8>,
        outcome: Box<Outcome>,
    },
}

#[derive(Default)]
pub struct Log {
    pub committed: RefCell<Vec<Rc<Entry>>>,
    pub changed: Signal,
    pub leader: Cell<Option<(LeaderId, Process)>>,
    proposed: RefCell<VecDeque<Proposal>>,
    serial: Cell<u64>,
}

impl Log {
    pub fn len(&self) -> usize {
        self.committed.borrow().len()
    }

    pub fn is_led_by(&self, reign: LeaderId) -> bool {
        self.leader.get().is_some_and(|(leader, _)| leader == reign)
    }

    /// Gives the serial that its entry will have.
    pub fn propose(&self, reign: LeaderId, command: &Command, call: Option<Call>) -> u64 {
        self.serial.update(|serial| serial + 1);
        let mut proposal = Proposal { serial: self.serial.get(), command: Vec::new(), call };
        codec::encode_into(command, &mut proposal.command);
        if self.is_led_by(reign) {
            self.proposed.borrow_mut().push_back(proposal);
            self.changed.raise();
        } else {
            count("proposal of a deposed leader");
        }
        self.serial.get()
    }

    fn push(&self, entry: Entry) {
        self.committed.borrow_mut().push(Rc::new(entry));
        self.changed.raise();
    }
}

fn has_quorum(world: &World) -> bool {
    let leader = world.log.leader.get();
    leader.is_some_and(|(_, process)| world.members.iter().any(|it| it.voter() == Some(process)))
}

fn commit(world: &World, Proposal { serial, command, call }: Proposal) {
    record(&command);
    let outcome = world.oracle.borrow_mut().commit(codec::decode(&command).unwrap(), call);
    copies::follow_commit(world);
    world.log.push(Entry::Command { serial, command, outcome: Box::new(outcome) });
}

pub async fn replicate(world: Rc<World>) {
    let log = &world.log;
    loop {
        log.changed.until(|| !log.proposed.borrow().is_empty()).await;
        let is_slow = !has_quorum(&world) || world.weather.get().is_some() && one_in(20);
        sleep(if is_slow { skewed(1000) } else { random(0..5) }).await;
        if has_quorum(&world) {
            let batch = log.proposed.take();
            batch.into_iter().for_each(|proposal| commit(&world, proposal));
        }
    }
}

pub async fn watch_leader(world: Rc<World>) {
    loop {
        if !has_quorum(&world) {
            elect(&world);
        }
        sleep(random(100..1000)).await;
    }
}

pub fn elect(world: &World) {
    let voters = world.members.iter().filter_map(|host| Some((host.id.get(), host.voter()?)));
    let candidates: Vec<_> = voters.collect();
    if candidates.is_empty() {
        return;
    }
    let (log, &(member, process)) = (&world.log, pick(&candidates));
    let proposed = log.proposed.take();
    let kept = random(0..proposed.len() as u64 + 1);
    for (at, proposal) in (0..).zip(proposed) {
        if at < kept {
            count("entry committed by the next leader");
            commit(world, proposal);
        } else {
            count("entry lost");
        }
    }
    let term = log.leader.get().map_or(1, |(leader, _)| leader.term + 1);
    log.leader.set(Some((LeaderId { term, member }, process)));
    log.push(Entry::Elected(LeaderId { term, member }, process));
}
