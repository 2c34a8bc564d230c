//! Changes of membership. A NameNode with no usable folder waits in the lobby under a new id. The
//! leader makes it a learner, on an operator's word or in place of the member that had its address,
//! and makes it a voter when it has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use ringfs_core::config::check_address;
use ringfs_core::{Result, ensure, error};
use tokio::time::{Instant, sleep, timeout};

use super::Roll;
use crate::lobby;
use crate::log::Member;
use crate::node::Node;
use crate::raft::NOBODY;
use crate::raft::messages::{Admit, Applicant, Enquire, Govern, Standing};

const PERIOD: Duration = Duration::from_millis(100);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// An operator waits this long for a learner that has gone silent.
const LEARNER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MEMBERS: usize = 9;

type Change = ChangeMembers<u64, String>;

fn add(Member { id, address }: Member) -> Change {
    Change::AddNodes([(id, address)].into())
}

fn remove(roll: &Roll, id: u64) -> Change {
    let ids = BTreeSet::from([id]);
    if roll.members.is_voter(id) { Change::RemoveVoters(ids) } else { Change::RemoveNodes(ids) }
}

impl Node {
    /// Carries out an operator's call, which may be a repetition. Gives the leader's address.
    pub async fn govern(&self, call: Govern) -> Result<String> {
        self.confirm_lead().await?;
        match call {
            Govern::HandOver { from, to: None } if from != self.identity.member => {}
            Govern::HandOver { to, .. } => return self.transfer(to.as_deref()).await,
            Govern::Add(address) => self.add_member(&address).await?,
            Govern::Remove(id) => self.remove_member(id).await?,
        }
        Ok(self.address.clone())
    }

    async fn add_member(&self, address: &str) -> Result<()> {
        check_address("member", address)?;
        if self.office.roll().members.at(address).is_err() {
            let member = Member { id: self.examine(address).await?, address: address.into() };
            self.change(|roll| {
                let count = roll.members.all.len();
                ensure!(count < MAX_MEMBERS, Refused, "a cluster has at most {count} NameNodes");
                Ok(roll.members.at(address).is_err().then(|| add(member)))
            })
            .await?;
        }
        let mut heard = Instant::now();
        loop {
            self.pipeline().reign()?;
            let roll = self.office.roll();
            let id = roll.members.at(address)?.id;
            if self.office.reaches(id) {
                heard = Instant::now();
                if roll.has_voter(id) {
                    return Ok(());
                }
            }
            ensure!(
                heard.elapsed() < LEARNER_TIMEOUT,
                Refused,
                "{address} is a member, but cannot be reached; start it, or remove it"
            );
            sleep(PERIOD / 4).await;
        }
    }

    /// Gives the id of the NameNode at `address`, if it can join.
    async fn examine(&self, address: &str) -> Result<u64> {
        let start = "start a NameNode with an empty folder there";
        let standing = lobby::call(address, &Enquire).await;
        match standing.map_err(|cause| error!(Refused, "{cause}; {start}"))? {
            Standing::Applicant(applicant) if applicant.address != address => {
                Err(error!(Refused, "{address} calls itself {}; add that", applicant.address))
            }
            Standing::Applicant(applicant) if applicant.may_join(self.identity.cluster) => {
                Ok(applicant.member)
            }
            standing => Err(error!(Refused, "{address} {standing}; {start}")),
        }
    }

    async fn remove_member(&self, id: u64) -> Result<()> {
        let check = |roll: &Roll| {
            let Some(Member { address, .. }) = roll.members.get(id) else { return Ok(None) };
            let mut rest = roll.members.voters.last().cloned().unwrap_or_default();
            rest.retain(|voter| *voter != id);
            ensure!(!rest.is_empty(), Refused, "{address} is the only NameNode that votes");
            if !self.office.post.lookout.lock().reaches_most(&rest) {
                let silent = rest.iter().filter(|voter| !self.office.reaches(**voter));
                let silent = silent.filter_map(|id| Some(roll.members.get(*id)?.address.as_str()));
                return Err(error!(
                    Refused,
                    "without {address} there is no quorum, since {} cannot be reached; start or \
                     remove that first",
                    silent.collect::<Vec<_>>().join(" and ")
                ));
            }
            Ok(Some(remove(roll, id)))
        };
        if id != self.identity.member {
            return self.change(check).await;
        }
        check(&self.office.roll())?;
        self.transfer(None).await?;
        // The relay repeats the call on the new leader.
        Err(self.pipeline().not_leader())
    }

    /// Makes the change that `decide` gives, after finishing one that was left half done.
    async fn change(&self, decide: impl FnOnce(&Roll) -> Result<Option<Change>>) -> Result<()> {
        let _changing = self.office.changing.lock().await;
        self.pipeline().reign()?;
        if let [_, goal] = &self.office.roll().members.voters[..] {
            self.commit(Change::ReplaceAllVoters(goal.iter().copied().collect())).await?;
        }
        match decide(&self.office.roll())? {
            Some(change) => self.commit(change).await,
            None => Ok(()),
        }
    }

    async fn commit(&self, change: Change) -> Result<()> {
        let outcome = timeout(CHANGE_TIMEOUT, self.raft.change_membership(change, false)).await;
        outcome
            .map_err(|_| error!(Unavailable, "no quorum has confirmed the change of members"))?
            .map_err(|cause| error!(Unavailable, "cannot change the members now: {cause}"))?;
        self.review_roll();
        self.office.alert.notify_one();
        Ok(())
    }

    /// Looks for the members that are missing, and completes what has begun.
    pub(super) async fn keep_members(&self) -> Infallible {
        let search = async {
            loop {
                self.search().await;
                sleep(PERIOD).await;
            }
        };
        let complete = async {
            loop {
                let goal = self.applied_index();
                sleep(PERIOD).await;
                if let Err(cause) = self.change(|roll| Ok(self.next_step(roll, goal))).await {
                    tracing::trace!("{cause}");
                }
            }
        };
        tokio::select! { never = search => never, never = complete => never }
    }

    /// Records new addresses, or gives a vote to a learner that has the entries up to `goal`.
    fn next_step(&self, roll: &Roll, goal: u64) -> Option<Change> {
        let all = &roll.members.all;
        let found = all.iter().map(|member| self.network.locate(member));
        let moved = found.filter(|member| !all.contains(member));
        let moved: BTreeMap<_, _> = moved.map(|member| (member.id, member.address)).collect();
        if !moved.is_empty() {
            return Some(Change::SetNodes(moved));
        }
        let learner = all.iter().find(|Member { id, .. }| {
            !roll.members.is_voter(*id) && self.matched(*id) >= Some(goal)
        });
        let learner = learner.filter(|learner| self.office.reaches(learner.id))?;
        tracing::info!("NameNode {} has caught up, and gets a vote", learner.address);
        Some(Change::AddVoterIds([learner.id].into()))
    }

    /// Asks who is at the addresses of silent members, and at those that only the configuration has.
    async fn search(&self) {
        let roll = self.office.roll();
        let silent = roll.members.all.iter().filter(|member| !self.office.reaches(member.id));
        let mut addresses: Vec<_> = silent.map(|member| &member.address).collect();
        if !addresses.is_empty() {
            addresses.extend(self.configured.iter().filter(|it| roll.members.at(it).is_err()));
        }
        let visit = async |address: &String| match lobby::call(address, &Enquire).await? {
            Standing::Applicant(applicant) => self.receive(&roll, address, applicant).await,
            Standing::Member { cluster, incarnation, member } => {
                if (cluster, incarnation) == (self.identity.cluster, self.identity.incarnation)
                    && !self.office.reaches(member)
                    && let Some(member) = roll.members.get(member)
                {
                    self.network.moved(member, address);
                }
                Ok(())
            }
        };
        let outcomes = join_all(addresses.into_iter().map(visit)).await;
        for cause in outcomes.into_iter().filter_map(Result::err) {
            tracing::trace!("{cause}");
        }
    }

    async fn receive(&self, roll: &Roll, address: &str, applicant: Applicant) -> Result<()> {
        let (old, member) = (roll.members.at(address)?.id, applicant.member);
        let (cluster, incarnation) = (self.identity.cluster, self.identity.incarnation);
        if old == member {
            // A commit shows that a quorum lives without the applicant. Only the first entry,
            // which no leader made, needs the applicant's vote.
            let entry = roll.entry.filter(|it| roll.is_committed || it.leader.member == NOBODY);
            let Some(entry) = entry else { return Ok(()) };
            return lobby::call(address, &Admit { cluster, incarnation, member, entry }).await;
        }
        self.change(|roll| {
            let is_vacant = roll.members.get(old).is_some() && !self.office.reaches(old);
            let is_new = roll.members.get(member).is_none();
            Ok((is_vacant && is_new && applicant.may_join(cluster)).then(|| {
                tracing::warn!("NameNode {address} has lost its data, and joins as a new member");
                let new = Member { id: member, address: address.into() };
                Change::Batch(vec![remove(roll, old), add(new)])
            }))
        })
        .await
    }
}
