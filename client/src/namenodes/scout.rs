//! The task that keeps a lane on the right NameNode. It sleeps while no calls are made.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ringfs_rpc::members::{ListMembers, Members};
use tokio::time::{sleep, timeout};

use super::choice::Want;
use super::dial_any;
use super::lane::Seat;
use super::survey::Survey;

/// A member that answers no call for this long is compared with the others.
const SILENCE: Duration = Duration::from_millis(100);
/// How often a member in use is asked whether it is still the right one.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// The pace of a search, for as long as an election should take, and afterwards.
const QUICK_ROUND: Duration = Duration::from_millis(50);
const QUICK_ROUNDS: u32 = 30;
const SLOW_ROUND: Duration = Duration::from_millis(200);
/// With no other member to go to, a connection is given up when its own has been absent for this
/// long. That starts the patience of its calls, and a new one works as soon as a link heals.
const LOSS: Duration = Duration::from_secs(2);
/// A search ends when no call has failed or hung for this long.
const CALM: Duration = Duration::from_millis(500);
/// What a new client spends on finding the member that it wants, before it makes do.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Scout {
    seat: Arc<Seat>,
    /// The members, as they were last heard of.
    known: Vec<String>,
}

impl Scout {
    /// Learns the members before the first call, since the only known one may die during it.
    pub async fn settle(seat: Arc<Seat>) -> Self {
        let mut scout = Self { seat, known: Vec::new() };
        if scout.seat.plan.want != Want::Seed {
            let _ = timeout(SETTLE_TIMEOUT, scout.take_wanted()).await;
        }
        scout
    }

    async fn take_wanted(&mut self) -> Option<()> {
        let view = self.misfit().await?;
        let (plan, leader) = (&self.seat.plan, view.leader?);
        let mut wanted = view.addresses;
        wanted.retain(|address| (*address == leader) == (plan.want == Want::Leader));
        fastrand::shuffle(&mut wanted);
        self.seat.move_to(dial_any(&wanted, &plan.hello).await.ok()?);
        Some(())
    }

    /// Learns the members from the one in use, and gives its view if it is not the wanted one.
    async fn misfit(&mut self) -> Option<Members> {
        let view = self.seat.connection().call(&ListMembers).await.ok()?;
        self.known.clone_from(&view.addresses);
        (!self.seat.plan.want.is_met_by(&view) && view.addresses.len() > 1).then_some(view)
    }

    pub async fn run(mut self) {
        loop {
            self.await_trouble().await;
            self.search().await;
            *self.seat.refusal.lock() = None;
        }
    }

    async fn await_trouble(&mut self) {
        let seat = self.seat.clone();
        let (mut silent, mut busy) = (seat.connection().pulse(), seat.connection().pulse());
        // A follower forwards calls without a word, so only asking shows that the lead has moved.
        let misfit = async {
            loop {
                sleep(CHECK_PERIOD).await;
                if busy.silence(Duration::ZERO).await && self.misfit().await.is_some() {
                    return;
                }
                if seat.connection().is_closed() {
                    return std::future::pending().await;
                }
            }
        };
        tokio::select! {
            () = seat.alarm.notified() => {}
            true = silent.silence(SILENCE) => {}
            () = misfit => {}
        }
    }

    /// Polls all members, and moves to a better one whenever there is one.
    async fn search(&mut self) {
        let seat = self.seat.clone();
        let mut survey = Survey::new(&seat.plan);
        // Clients that lose a member together should not all pick the same follower.
        fastrand::shuffle(&mut self.known);
        self.known.iter().chain(&seat.plan.seeds).for_each(|address| survey.add(address));
        survey.add(seat.connection().address());
        let (mut round, mut calm) = (0_u32, Duration::ZERO);
        while calm < CALM {
            let hint = seat.hint.lock().take();
            hint.inspect(|address| survey.add(address));
            let period = if round < QUICK_ROUNDS { QUICK_ROUND } else { SLOW_ROUND };
            let (mut end, mut has_moved) = (pin!(sleep(period)), false);
            loop {
                let is_over = tokio::select! {
                    biased;
                    () = survey.hear() => false,
                    () = &mut end => true,
                };
                // The first to answer may be a deposed leader, so the others get a round.
                let is_informed = round > 0 || is_over || survey.is_complete();
                if is_informed && !has_moved {
                    let better = survey.better_than(&seat.connection());
                    has_moved = better.map(|better| seat.move_to(better)).is_some();
                    *seat.refusal.lock() = survey.refusal();
                }
                if is_over {
                    break;
                }
            }
            let connection = seat.connection();
            let (pulse, overdue) = (connection.pulse(), survey.overdue(connection.address()));
            let is_silent = pulse.is_silent(SILENCE);
            if is_silent && overdue > LOSS.min(seat.plan.patience) {
                pulse.close(&format_args!("it answered nothing for {overdue:?}"));
            }
            let is_troubled = is_silent | seat.alarm.notified().now_or_never().is_some();
            calm = if is_troubled { Duration::ZERO } else { calm + period };
            round = round.saturating_add(1);
            survey.repeat(period);
        }
        if let Some(addresses) = survey.addresses() {
            self.known = addresses.into();
        }
    }
}
