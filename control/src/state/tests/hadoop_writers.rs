//! The habits of Hadoop's writers: Java's, Go's and HBase's.

use ringfs_core::ErrorKind::*;
use ringfs_core::ReplicaState::{Finalized, Writing};
use ringfs_core::tiers::Class;
use ringfs_core::{NodeId, Replica, ReplicaState, Result, Stamp};
use ringfs_rpc::name::{Locate, LocatedBlock, RecoverLease, Target};
use ringfs_rpc::node::{BlockReport, ReportPart};

use super::cluster::{BLOCK, Cluster, HARD_MS, SOFT_MS, admin, hadoop_create, ids, kind};
use crate::state::Reply;
use crate::state::hadoop::{Acked, Request, Started, session};

fn file() -> Target {
    Target::Path("/f".into())
}

fn append() -> Request {
    Request::Append { path: "/f".into(), new_block: false }
}

impl Cluster {
    fn start(&mut self, request: Request) -> Started {
        let Ok(Reply::Started(started)) = self.hadoop("c", request) else { panic!("it failed") };
        *started
    }

    fn add_block(&mut self, previous: Option<Acked>) -> Result<LocatedBlock> {
        self.hadoop("c", Request::AddBlock { file: file(), previous, exclude: vec![] })?.try_into()
    }

    /// Creates `/f`, and gives its first block.
    fn first_block(&mut self) -> LocatedBlock {
        self.start(Request::Create(hadoop_create("/f")));
        self.add_block(None).unwrap()
    }

    fn ack(&mut self, block: &LocatedBlock, len: u64, state: ReplicaState) -> Acked {
        self.store(block, len, state);
        Acked { block: block.id, stamp: block.stamp, len }
    }

    fn finish(&mut self, last: Option<Acked>) -> Result<Reply> {
        self.hadoop("c", Request::Complete { file: file(), last })
    }

    fn new_stamp(&mut self, block: &LocatedBlock) -> Result<Stamp> {
        self.hadoop("c", Request::ReserveStamp { block: block.id })?.try_into()
    }

    fn recover(&mut self) {
        self.hadoop("other", Request::RecoverLease(RecoverLease { path: "/f".into() })).unwrap();
    }

    fn tell_leader(&mut self, node: NodeId, replica: Replica) {
        let report = BlockReport {
            part: ReportPart::Changes,
            replicas: vec![(replica, Class::Ssd)],
            removed: vec![],
        };
        self.leader.block_report(node, &report, self.now).unwrap();
    }

    fn offered(&self) -> Vec<NodeId> {
        ids(&self.view().block_locations("/f", 0, 1).unwrap().last.unwrap().located)
    }
}

#[test]
fn add_block_and_complete_bear_repeats_under_new_call_ids_and_refuse_other_blocks() {
    let mut cluster = Cluster::new("abc");
    let first = cluster.first_block();
    assert_eq!(cluster.add_block(None).unwrap(), first);
    let one = cluster.ack(&first, BLOCK, Finalized);
    assert_eq!(kind(cluster.add_block(Some(Acked { stamp: Stamp(2), ..one }))), StaleStamp);
    let second = cluster.add_block(Some(one)).unwrap();
    assert_eq!(cluster.add_block(Some(one)).unwrap(), second);
    let two = cluster.ack(&second, 5, Finalized);
    cluster.hadoop("c", Request::Sync { file: file(), len: 5 }).unwrap();
    assert_eq!(kind(cluster.add_block(Some(one))), Refused);
    assert_eq!(kind(cluster.add_block(Some(Acked { len: 4, ..two }))), Refused);
    assert_eq!(kind(cluster.finish(Some(Acked { len: u64::MAX, ..two }))), Refused);
    assert_eq!(
        kind(cluster.hadoop("d", Request::Complete { file: file(), last: Some(two) })),
        LeaseLost
    );
    for _ in 0..2 {
        assert_eq!(cluster.finish(Some(two)), Ok(Reply::Done));
    }
    assert_eq!(kind(cluster.finish(Some(one))), LeaseLost);
    assert_eq!((cluster.stat("/f").len, cluster.offered()), (BLOCK + 5, ids(&second)));
}

#[test]
fn a_block_of_unknown_length_is_not_located_on_a_part_of_its_chain() {
    let mut cluster = Cluster::new("ab");
    let block = cluster.first_block();
    cluster.ack(&block, 10, Writing);
    for state in [&mut cluster.leader, &mut cluster.follower] {
        let unheard = state.nodes.position(NodeId(2)).unwrap();
        state.nodes[unheard].known.address.clear();
    }
    let (call, now) = (Locate { file: file(), offset: 0, limit: 1 }, cluster.now);
    assert_eq!(kind(cluster.leader.locate_surely(&admin(), &call, now)), Unavailable);
    assert_eq!(kind(cluster.follower.locate_surely(&admin(), &call, now)), NotLeader);
    assert_eq!(kind(cluster.view().block_locations("/f", 0, 1).map(drop)), Unavailable);
    cluster.reconnect(NodeId(2));
    assert_eq!(cluster.offered().len(), 2);
}

#[test]
fn a_complete_that_would_drop_bytes_takes_the_length_from_the_datanodes() {
    for claim in [None, Some(0), Some(3)] {
        let mut cluster = Cluster::new("ab");
        let block = cluster.first_block();
        let acked = cluster.ack(&block, 10, Writing);
        if claim == Some(3) {
            cluster.hadoop("c", Request::Sync { file: file(), len: 4 }).unwrap();
        }
        assert_eq!(cluster.finish(claim.map(|len| Acked { len, ..acked })), Ok(Reply::Done));
        assert_eq!((cluster.stat("/f").len, cluster.stat("/f").is_open), (10, false));
    }
}

#[test]
fn a_writer_that_fans_out_and_never_syncs_keeps_its_bytes_past_the_block_size() {
    let mut cluster = Cluster::new("abc");
    let block = cluster.first_block();
    let acked = cluster.ack(&block, 3 * BLOCK, Writing);
    cluster.node(block.nodes[0].id).replicas.get_mut(&block.id).unwrap().len += 7;
    cluster.recover();
    assert_eq!((cluster.stat("/f").len, cluster.offered().len()), (3 * BLOCK, 3));
    assert_eq!(kind(cluster.finish(Some(acked))), LeaseLost);
    assert_eq!(kind(cluster.new_stamp(&block)), LeaseLost);
}

#[test]
fn after_an_append_under_the_old_stamp_only_whole_replicas_are_offered() {
    let mut cluster = Cluster::new("abcd");
    let block = cluster.put("/f", &[10]).remove(0);
    let old = cluster.nodes[&block.nodes[0].id].replicas[&block.id];
    let reopened = cluster.start(append()).block.unwrap();
    let acked = cluster.ack(&reopened, 20, Finalized);
    assert!(cluster.new_stamp(&block).unwrap() > block.stamp);
    cluster.finish(Some(acked)).unwrap();

    let stranger = (1..=4).map(NodeId).find(|id| !ids(&block).contains(id)).unwrap();
    cluster.tell_leader(stranger, old);
    assert_eq!(cluster.offered(), ids(&block));
    // A report from before the append comes late, and the next one puts it right.
    cluster.tell_leader(block.nodes[0].id, old);
    assert_eq!(cluster.offered(), ids(&block)[1..]);
    cluster.tell_leader(block.nodes[0].id, Replica { len: 20, ..old });
    assert_eq!((cluster.offered(), cluster.report().corrupt_replicas), (ids(&block), 1));
}

#[test]
fn a_node_that_replaces_a_failed_one_holds_the_block_and_the_failed_one_loses_it() {
    let mut cluster = Cluster::new("abcd");
    let mut block = cluster.first_block();
    let acked = cluster.ack(&block, 10, Writing);
    let failed = [block.nodes.remove(1).id];
    let more = |cluster: &mut Cluster, client, block: &LocatedBlock| {
        cluster.leader.additional_nodes(
            &admin(),
            client,
            &file(),
            &ids(block),
            &failed,
            1,
            cluster.now,
        )
    };
    assert_eq!(kind(more(&mut cluster, "d", &block)), LeaseLost);
    let newcomers = more(&mut cluster, "c", &block).unwrap();
    block.nodes.extend(newcomers);
    assert_eq!((block.nodes.len(), more(&mut cluster, "c", &block)), (3, Ok(vec![])));

    let update = |stamp, nodes| Request::UpdatePipeline { block: Acked { stamp, ..acked }, nodes };
    for stamp in [Stamp(1), Stamp(2)] {
        assert_eq!(kind(cluster.hadoop("c", update(stamp, ids(&block)))), StaleStamp);
    }
    block.stamp = cluster.new_stamp(&block).unwrap();
    assert_eq!(kind(cluster.hadoop("c", update(block.stamp, vec![NodeId(9)]))), Refused);
    cluster.hadoop("c", update(block.stamp, ids(&block))).unwrap();
    cluster.ack(&block, 20, Writing);
    cluster.recover();
    cluster.pass(0);
    assert_eq!((cluster.stat("/f").len, cluster.offered()), (20, ids(&block)));
    assert!(cluster.node(failed[0]).replicas.is_empty());
}

#[test]
fn a_writer_is_told_a_replication_of_two_unless_a_node_is_spare() {
    for (racks, dead, told) in [("a", 0, 2), ("abc", 0, 2), ("abcd", 0, 3), ("abcd", 1, 2)] {
        let mut cluster = Cluster::new(racks);
        (1..=dead).for_each(|id| cluster.node(NodeId(id)).is_up = false);
        cluster.pass(SOFT_MS);
        for request in [Request::Create(hadoop_create("/f")), append()] {
            assert_eq!(cluster.start(request).status.attributes.replication, told, "{racks}");
            cluster.finish(None).unwrap();
        }
        assert_eq!(cluster.stat("/f").replication, 3);
    }
}

#[test]
fn a_client_name_keeps_its_leases_by_renewing_and_loses_them_by_silence() {
    let mut cluster = Cluster::new("a");
    let block = cluster.first_block();
    cluster.ack(&block, 10, Writing);
    cluster.pass(SOFT_MS - 1);
    cluster.leader.renew(session("c"), cluster.now);
    cluster.pass(SOFT_MS - 1);
    assert_eq!(kind(cluster.hadoop("d", append())), Busy);
    cluster.pass(1);
    let Ok(Reply::Started(started)) = cluster.hadoop("d", append()) else { panic!("it failed") };
    assert_eq!(started.status.attributes.len, 10);
    assert_eq!(kind(cluster.add_block(None)), LeaseLost);
    cluster.pass(HARD_MS);
    assert_eq!(cluster.view().is_file_closed("/f"), Ok(true));
    assert_eq!(cluster.leader.stored.sessions.all.len(), 0);
}
