//! The samples of memory replicas.

use ringfs_core::InodeId;
use ringfs_rpc::local::*;
use ringfs_rpc::repair::ClosedBlock;

use super::*;

pub fn local(samples: &mut Samples) {
    let closed = ClosedBlock { id: block(), stamp: Stamp(1), len: 2 };
    let (held, gone) = (vec![closed], vec![block()]);
    let report =
        MemoryReport { first: true, more: false, held, gone, capacity_bytes: 3, used_bytes: 4 };
    let (leader, hold) =
        (LeaderId { term: 1, member: 2 }, Hold { block: closed, sources: chain() });
    let orders = MemoryOrders { leader: Some(leader), drop: vec![block()], hold: vec![hold] };
    samples.call(report, orders);
    samples.call(FindSocket, Some(LocalSocket { name: "s".into(), uid: 1 }));
    let claim = Claim { user: "u".into(), file: InodeId(3), offset: 4 };
    let map = LocalRequest::Map { block: closed, claim };
    samples.part("LocalRequest", [map, LocalRequest::Release { serial: 1 }]);
    let granted = LocalReply::Granted { place: 1, serial: 2 };
    samples.part("LocalReply", [granted, LocalReply::Absent, LocalReply::Refused]);
}
