//! An operator's questions to the leader.

use ringfs_core::Result;
use ringfs_rpc::cache::{ListDirectives, ListPools};
use ringfs_rpc::inspect::{Backup, Check, CountKept, ListOpenFiles};
use ringfs_rpc::name::Report;
use ringfs_rpc::policy::PolicyStatus;
use ringfs_rpc::roster::{Balance, ListRoster};
use ringfs_rpc::{Call, Header};

use super::user::User;

pub(super) async fn handle(user: &mut User, header: &Header, body: &[u8]) -> Result<()> {
    macro_rules! query {
        ($answer:expr) => {
            user.query(header, body, $answer).await
        };
    }
    match header.opcode {
        Report::OPCODE => {
            let node = user.node.clone();
            query!(|state, _, now, _: Report| Ok(node.complete(state.report(now))))
        }
        ListRoster::OPCODE => query!(|state, _, now, _: ListRoster| Ok(state.roster(now))),
        Balance::OPCODE => {
            let outcome = query!(|state, who, now, call: Balance| state.balance(who, &call, now));
            user.node.changed.notify_one();
            outcome
        }
        Check::OPCODE => query!(|state, who, now, call: Check| state.check(who, &call, now)),
        ListOpenFiles::OPCODE => {
            query!(|state, who, _, call: ListOpenFiles| state.list_open_files(who, &call))
        }
        PolicyStatus::OPCODE => {
            query!(|state, who, _, call: PolicyStatus| state.policy_status(who, &call))
        }
        ListPools::OPCODE => {
            query!(|state, who, _, call: ListPools| Ok(state.list_pools(who, &call)))
        }
        ListDirectives::OPCODE => {
            query!(|state, who, now, call: ListDirectives| state.list_directives(who, &call, now))
        }
        CountKept::OPCODE => query!(|state, _, _, _: CountKept| Ok(state.kept())),
        Backup::OPCODE => {
            user.later(header, body, |node, caller, call: Backup| async move {
                node.pipeline().state.check_superuser(&caller)?;
                node.read_backup(call).await
            })
            .await
        }
        _ => user.mutate(header, body).await,
    }
}
