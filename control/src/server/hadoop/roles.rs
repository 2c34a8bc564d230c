//! The calls about this member's role, as `hdfs haadmin` and observer reads make them. They are
//! never relayed.

use std::sync::atomic::Ordering::Relaxed;

use ringfs_core::Result;
use ringfs_hadoop::namenode::Role;
use ringfs_hadoop::namenode::responses::*;
use ringfs_hadoop::{Exception, exception};

use super::{Adapter, Arrival, Outcome};
use crate::log::Room;
use crate::relay::no_leader;

impl Adapter {
    pub(super) async fn role(&mut self, arrival: &Arrival<'_>, call: Role) -> Outcome {
        match call {
            // Every follower serves reads, but `haadmin` only fails over to a standby.
            Role::State(_) => {
                let subject = if self.node.leads() { ACTIVE } else { OBSERVER };
                self.out(arrival).send(&ChoiceResponse { subject });
            }
            Role::Status(_) => self.out(arrival).send(&self.status()),
            Role::Health(_) => {
                self.check_health()
                    .map_err(|it| Exception::new(exception::UNHEALTHY, it.message))?;
                self.out(arrival).empty();
            }
            Role::Activate(_) => self.transition(arrival, ACTIVE).await?,
            Role::StandBy(_) => self.transition(arrival, STANDBY).await?,
            Role::Observe(_) => self.transition(arrival, OBSERVER).await?,
        }
        Ok(())
    }

    fn status(&self) -> GetServiceStatusResponse {
        let state = match (self.node.leads(), self.node.is_observer.load(Relaxed)) {
            (true, _) => ACTIVE,
            (false, true) => OBSERVER,
            (false, false) => STANDBY,
        };
        let not_ready_reason = self.check_health().err().map(|cause| cause.message);
        let ready_to_become_active = Some(not_ready_reason.is_none());
        GetServiceStatusResponse { state, ready_to_become_active, not_ready_reason }
    }

    fn check_health(&self) -> Result<()> {
        match self.node.log.room() {
            Room::Plenty => self.node.relay.leader().map(drop).ok_or_else(no_leader),
            Room::Reserve(cause) | Room::Exhausted(cause) => Err(cause),
        }
    }

    async fn transition(&mut self, arrival: &Arrival<'_>, state: i32) -> Outcome {
        let (caller, node) = (self.gate.caller(arrival.call.user).await, &self.node);
        node.pipeline().state.check_superuser(&caller)?;
        if node.leads() != (state == ACTIVE) {
            let moved = node.hand_over((state == ACTIVE).then_some(&node.address)).await;
            moved.map_err(|cause| Exception::new(exception::SERVICE_FAILED, cause.message))?;
        }
        node.is_observer.store(state == OBSERVER, Relaxed);
        self.out(arrival).empty();
        Ok(())
    }
}
