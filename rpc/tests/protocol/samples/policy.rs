//! The samples of storage policies.

use ringfs_core::tiers::Policy;
use ringfs_rpc::inspect::Position;
use ringfs_rpc::policy::*;

use super::*;

pub fn add(samples: &mut Samples) {
    let policy = Some(Policy::OneSsd);
    samples.call(once(SetPolicy { path: path(), policy }), ());
    samples.call(GetPolicy { path: path() }, Effective { policy, source: "/d".into() });
    samples.part("Policy", Policy::ALL.to_vec());
    let [in_place, to_move, unable, open] =
        [1, 3, 5, 7].map(|n| Amount { blocks: n, bytes: n + 1 });
    let classes = vec![Stock { class: Class::Archive, replicas: 9, bytes: 10 }];
    let progress = Progress { in_place, to_move, unable, open, classes };
    let after = Some(Position { path: "/f".into(), offset: Some(11) });
    samples.call(PolicyStatus { path: path(), after }, StatusPage { progress, next: None });
}
