//! A planned change of leader. Calls under way are finished, and new ones wait for the successor.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ringfs_core::{Result, ensure, error};
use tokio::time::{sleep, timeout};

use crate::log::{Member, Room};
use crate::node::{Node, stopped};
use crate::raft::messages::{Govern, ReadIndex};
use crate::relay::Patience;

/// For a successor that an operator names to answer, and for calls to drain.
const SHORT: Duration = Duration::from_secs(2);
/// For the successor to catch up, while calls go on, and for it to be elected.
const LONG: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(1);
const ROOM_CHECK: Duration = Duration::from_millis(250);
/// Lets the calls that were held during a handover be answered.
const LAST_ANSWERS: Duration = Duration::from_millis(50);

impl Node {
    /// Has the leader, whichever member that is, hand over to the member at `to`, or to the one that
    /// lags least. Gives the address of the new leader, once it serves.
    pub async fn hand_over(self: &Arc<Self>, to: Option<&str>) -> Result<String> {
        let from = self.relay.deliver(&ReadIndex, Patience::NATIVE).await?.leader.member;
        let call = Govern::HandOver { from, to: to.map(Into::into) };
        self.relay.deliver(&call, Patience::NATIVE).await
    }

    /// Hands over before a stop, if this member leads and another can.
    pub async fn resign(&self) {
        if self.leads() && !self.is_sole() {
            match timeout(STOP_TIMEOUT, self.transfer(None)).await {
                Ok(Ok(_)) => sleep(LAST_ANSWERS).await,
                Ok(Err(cause)) => tracing::info!("stopping without a handover: {cause}"),
                Err(_) => tracing::info!("stopping before the handover is done"),
            }
        }
    }

    /// Hands over when this member's log cannot grow, and another's can.
    pub(super) async fn avoid_full_disk(&self) -> Infallible {
        loop {
            sleep(ROOM_CHECK).await;
            if self.log.room() != Room::Plenty
                && let Some(Member { address, .. }) = self.relief()
                && self.transfer(Some(&address)).await.is_ok()
            {
                tracing::warn!("{address} leads now, since this NameNode's log cannot grow");
            }
        }
    }

    /// The member that takes over if this one's log cannot grow.
    pub fn relief(&self) -> Option<Member> {
        self.successor(None).ok().filter(|member| self.has_room(member.id))
    }

    fn has_room(&self, member: u64) -> bool {
        self.office.post.lookout.lock().has_room(member)
    }

    pub(super) async fn transfer(&self, to: Option<&str>) -> Result<String> {
        let reign = self.pipeline().reign()?;
        let Member { id, address } = self.successor(to)?;
        if id == self.identity.member {
            return Ok(address);
        }
        let is_reached = || self.office.reaches(id);
        ensure!(until(SHORT, is_reached).await, Refused, "{address} cannot be reached");
        let last = || self.log.last().map(|last| last.index);
        let lags = || error!(Refused, "{address} lags too far behind to lead; try again later");
        let goal = last();
        if !self.while_reached(id, LONG, || self.matched(id) >= goal).await {
            return Err(lags());
        }
        self.pipeline().pause(reign)?;
        self.office.alert.notify_one();
        let is_drained = || self.pipeline().is_drained() && self.matched(id) >= last();
        let is_ready = self.while_reached(id, SHORT, is_drained).await;
        self.pipeline().resume();
        self.office.alert.notify_one();
        if !is_ready {
            return Err(lags());
        }
        tracing::info!("this NameNode hands the lead to {address}");
        *self.office.abdicated.lock() = Some(reign);
        self.office.beacon.send_modify(|beacon| beacon.pulse.leads = None);
        self.pipeline().follow();
        self.raft.trigger().transfer_leader(id).await.map_err(stopped)?;
        let other = || self.relay.leader().filter(|leader| leader.id != self.identity.member);
        // A failed handover ends in an election, which this member may win.
        self.while_reached(id, LONG, || other().is_some() || self.leads()).await;
        other().map(|leader| leader.address).ok_or_else(|| self.pipeline().not_leader())
    }

    /// As [`until`], but it gives up when `member` goes out of reach.
    async fn while_reached(
        &self,
        member: u64,
        limit: Duration,
        condition: impl Fn() -> bool,
    ) -> bool {
        let is_reached = || self.office.reaches(member);
        until(limit, || condition() || !is_reached()).await && is_reached()
    }

    fn successor(&self, to: Option<&str>) -> Result<Member> {
        let members = &self.office.roll().members;
        let Some(address) = to else {
            let fit = members.all.iter().filter(|Member { id, .. }| {
                *id != self.identity.member && members.is_voter(*id) && self.office.reaches(*id)
            });
            let none = || error!(Refused, "no other NameNode that votes can be reached");
            let best = fit.max_by_key(|it| (self.has_room(it.id), self.matched(it.id)));
            return best.cloned().ok_or_else(none);
        };
        let member = members.at(address)?;
        ensure!(members.is_voter(member.id), Refused, "{address} has yet to catch up");
        Ok(member.clone())
    }
}

/// Gives whether `condition` came true in time.
async fn until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let wait = async {
        while !condition() {
            sleep(POLL).await;
        }
    };
    timeout(limit, wait).await.is_ok()
}
