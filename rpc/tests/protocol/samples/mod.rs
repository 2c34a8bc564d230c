//! A sample of every call, reply and enum variant. Neighbouring fields differ, so a swap shows.

mod cache;
mod local;
mod operations;
mod policy;

use std::fmt::Debug;

use ringfs_core::cells::CrcKind;
use ringfs_core::codec::{self, Message};
use ringfs_core::tiers::Class;
use ringfs_core::*;
use ringfs_rpc::data::*;
use ringfs_rpc::name::*;
use ringfs_rpc::node::*;
use ringfs_rpc::{Call, Hello, Role, Service, Welcome};

pub struct Sample {
    /// An opcode and a direction, or the name of a part.
    pub label: String,
    pub bytes: Vec<u8>,
    /// Decodes bytes as the sample's type.
    pub decode: fn(&[u8]) -> Result<()>,
}

#[derive(Default)]
struct Samples(Vec<Sample>);

impl Samples {
    fn part<T: Message + Debug + PartialEq>(&mut self, label: &str, value: T) {
        let bytes = codec::encode(&value);
        assert_eq!(codec::decode(&bytes), Ok(value));
        let decode = |bytes: &[u8]| codec::decode::<T>(bytes).map(drop);
        self.0.push(Sample { label: label.into(), bytes, decode });
    }

    fn call<C: Call<Reply: Debug + PartialEq> + Debug + PartialEq>(
        &mut self,
        call: C,
        reply: C::Reply,
    ) {
        let name: String = format!("{call:?}");
        let name = name.split_once("call: ").map_or(&*name, |(_, mutation)| mutation);
        let label = format!("{:#06x} {}", C::OPCODE, name.split(' ').next().unwrap());
        self.part(&format!("{label} call"), call);
        self.part(&format!("{label} reply"), reply);
    }
}

pub fn all() -> Vec<Sample> {
    let mut samples = Samples::default();
    for add in [handshake, queries, report, namespace, writing, nodes, data, variants, errors] {
        add(&mut samples);
    }
    local::local(&mut samples);
    for add in [operations::repair, operations::roster, operations::members, operations::inspect] {
        add(&mut samples);
    }
    policy::add(&mut samples);
    cache::add(&mut samples);
    samples.0
}

const CLUSTER: ClusterId = ClusterId(0xc1c2_c3c4_c5c6_c7c8);
const NODE: NodeId = NodeId(0xd1d2_d3d4_d5d6_d7d8);
const SESSION: SessionId = SessionId(0xe1e2_e3e4_e5e6_e7e8);
const HANDLE: Handle = Handle { file: InodeId(0x21), lease: 0x22 };
const FORMAT: CellFormat = CellFormat { kind: CrcKind::Crc32, chunk_bytes: 512 };
const TOTALS: Summary = Summary { files: 1, directories: 2, bytes: 3, replicated_bytes: 4 };
const ATTRIBUTES: Attributes = Attributes {
    id: InodeId(0x31),
    is_dir: false,
    is_open: true,
    policy: Some(tiers::Policy::Warm),
    len: 0x32,
    children: 0x33,
    replication: 3,
    block_size: 0x34,
    mode: 0o1755,
    modified_ms: 0x35,
    accessed_ms: 0x36,
};

fn block() -> BlockId {
    BlockId::new(0x41, 0x42)
}

/// Too long for rkyv to keep inline.
fn path() -> String {
    "/données/a b".into()
}

fn chain() -> Vec<NodeAddress> {
    vec![NodeAddress { id: NODE, address: "d:1".into() }]
}

fn located() -> LocatedBlock {
    LocatedBlock {
        id: block(),
        stamp: Stamp(0x51),
        offset: 0x52,
        len: 0x53,
        nodes: chain(),
        classes: vec![Class::Ssd],
        cached: vec![NODE],
    }
}

fn written() -> Written {
    Written { block: block(), stamp: Stamp(0x61), len: 0x62, nodes: vec![NODE] }
}

fn replica() -> Replica {
    Replica { block: block(), stamp: Stamp(0x71), len: 0x72, state: ReplicaState::Finalized }
}

fn devices() -> Vec<DeviceUsage> {
    vec![DeviceUsage {
        path: "/disk".into(),
        class: Class::Hdd,
        capacity_bytes: 0x81,
        used_bytes: 0x82,
        free_bytes: 0x83,
        replicas: 0x84,
        failed: true,
    }]
}

fn once<M>(call: M) -> Once<M> {
    Once { ticket: Ticket { session: SESSION, sequence: 0x12, settled: 0x11 }, call }
}

fn handshake(samples: &mut Samples) {
    let service = Service::DataNode { node: NODE, block: block() };
    samples.call(
        Hello { service, cluster: Some(CLUSTER), role: Role::User("ann".into()) },
        Welcome { cluster: CLUSTER, shard: 1, shards: 2 },
    );
}

fn queries(samples: &mut Samples) {
    let status = Status { attributes: ATTRIBUTES, owner: "ann".into(), group: "staff".into() };
    samples.call(Stat { path: path() }, status);
    let entry = ListEntry { name: "b".into(), attributes: ATTRIBUTES, owner: 0, group: 1 };
    samples.call(
        List { path: path(), after: "a".into(), limit: 5 },
        Listing { entries: vec![entry], principals: vec!["u".into(), "g".into()], more: true },
    );
    samples.call(
        Locate { file: Target::Path(path()), offset: 1, limit: 2 },
        Located {
            attributes: ATTRIBUTES,
            blocks: vec![located()],
            open_block: Some(located()),
            has_hadoop_writer: true,
        },
    );
    samples.call(Summarize { path: path() }, TOTALS);
    let advice = Advice { file: InodeId(1), block: block(), must_leave: true, spares: vec![NODE] };
    samples.call(RenewLeases { session: SESSION }, vec![advice]);
    samples.call(ReportCorrupt { block: block(), stamp: Stamp(1), node: NODE }, ());
    samples.call(Checkpoint, ());
}

fn report(samples: &mut Samples) {
    let address = "n:1".into();
    let member = MemberReport { id: 1, address, is_leader: true, is_voter: true, lag: Some(2) };
    let node = NodeReport {
        id: NODE,
        address: "d:1".into(),
        rack: "/r".into(),
        is_live: true,
        silent_ms: Some(3),
        shards: 4,
        pid: 5,
        devices: devices(),
        memory: MemoryUsage { held_bytes: 6, ..MemoryUsage::default() },
    };
    let report = ClusterReport {
        cluster: CLUSTER,
        pid: 6,
        namenodes: vec![member],
        datanodes: vec![node],
        default_replication: 7,
        totals: TOTALS,
        open_files: 8,
        blocks: 9,
        under_replicated_blocks: 10,
        missing_blocks: 11,
        corrupt_replicas: 12,
    };
    samples.call(Report, report);
}

fn namespace(samples: &mut Samples) {
    samples.call(once(Mkdir { path: path(), mode: 0o750, parents: true }), ());
    samples.call(once(Rename { from: path(), to: "/b".into(), overwrite: true }), ());
    samples.call(once(Delete { path: path(), recursive: true }), ());
    let changes = Changes {
        owner: Some("ann".into()),
        group: Some("staff".into()),
        mode: Some(0o640),
        modified_ms: Some(1),
        accessed_ms: Some(2),
        replication: Some(3),
    };
    samples.call(once(SetAttributes { path: path(), changes }), ());
    samples.call(once(Concat { target: path(), sources: vec!["/a".into(), "/b".into()] }), ());
    samples.call(once(Truncate { path: path(), len: 1 }), ());
    samples.call(once(RecoverLease { path: path() }), ());
    samples.call(once(EndSession), ());
}

fn writing(samples: &mut Samples) {
    let opened = |block| Opened { handle: HANDLE, len: 1, block_size: 2, block, lease_ms: 3 };
    let create = Create {
        path: path(),
        mode: 0o640,
        replication: Some(2),
        block_size: Some(3),
        overwrite: false,
        parents: true,
        start: Start::WithBlock,
    };
    samples.call(once(create), opened(Some(located())));
    samples.call(once(Append { path: path() }), opened(None));
    let add = AddBlock { handle: HANDLE, previous: Some(written()), exclude: vec![NodeId(1)] };
    samples.call(once(add), located());
    samples.call(once(AbandonBlock { handle: HANDLE, block: block() }), ());
    samples.call(once(ReserveStamp { handle: HANDLE, block: block() }), Stamp(1));
    samples.call(once(UpdateBlock { handle: HANDLE, written: written() }), ());
    samples.call(once(Complete { handle: HANDLE, last: Some(written()) }), ());
    samples.call(once(Release { handle: HANDLE }), ());
}

fn nodes(samples: &mut Samples) {
    let memory = MemoryUsage {
        budget_bytes: 1,
        held_bytes: 2,
        pinned_bytes: 3,
        hits: 4,
        misses: 5,
        hit_bytes: 6,
        miss_bytes: 7,
    };
    let heat = Heat { block: block(), reads: 1, bytes: 2, memory_reads: 3, memory_bytes: 4 };
    let beat = || Heartbeat { devices: devices(), load: 1, memory, heat: vec![heat] };
    let (address, rack) = ("d:1".into(), "/r".into());
    samples.call(Register { address, rack, shards: 2, pid: 3, status: beat() }, ());
    let delete = vec![Deletion { block: block(), max_stamp: Stamp(3) }];
    samples.call(beat(), Orders { leader: Some(LeaderId { term: 1, member: 2 }), delete });
    let part = ReportPart::Full { first: true, last: false };
    samples.call(
        BlockReport { part, replicas: vec![(replica(), Class::Nvme)], removed: vec![block()] },
        (),
    );
}

fn data(samples: &mut Samples) {
    let (block, stamp) = (block(), Stamp(1));
    let write = Write {
        block,
        stamp,
        stage: Stage::Create { expected_len: 2 },
        format: FORMAT,
        offset: 3,
        len: 4,
        commit: Commit::Finalize,
        downstream: chain(),
        classes: vec![Class::Memory, Class::Archive],
    };
    samples.call(write, ());
    let cells = Cells { format: FORMAT, offset: 4, len: 5, is_planar: true };
    samples.call(Read { block, stamp, offset: 2, len: 3 }, cells);
    samples.call(VisibleLength { block, stamp }, 2);
    samples.call(BlockCrc { block, stamp, len: 2 }, 3);
    samples.call(Fence { block, min_stamp: Stamp(2), stamp }, Some(replica()));
    samples.call(Seal { block, fence: Stamp(2), stamp, len: 3 }, ());
}

/// The variants that the calls above leave out.
fn variants(samples: &mut Samples) {
    use ReplicaState::{Interrupted, Writing};
    samples.part("Service", [Service::NameNode, Service::AnyShard { node: NODE }]);
    samples.part("Role", [Role::DataNode(NODE), Role::NameNode]);
    samples.part("Target", Target::Id(InodeId(1)));
    samples.part("Start", [Start::Closed, Start::Open]);
    samples.part("Changes", Changes::default());
    samples.part("ReportPart", ReportPart::Changes);
    samples.part("ReplicaState", [Writing, Interrupted]);
    let resume = Stage::Resume { min_stamp: Stamp(1), min_len: 2 };
    samples.part("Stage", [Stage::Continue, resume, Stage::Copy { len: 1 }]);
    samples.part("Commit", [Commit::None, Commit::Flush, Commit::Sync]);
    samples.part("CellFormat", CellFormat::default());
}

fn errors(samples: &mut Samples) {
    use ErrorKind::*;
    let kinds = [
        NotFound,
        AlreadyExists,
        NotADirectory,
        IsADirectory,
        NotEmpty,
        InvalidPath,
        InvalidArgument,
        PermissionDenied,
        Busy,
        LeaseLost,
        NoSpace,
        NoReplicas,
        NotLeader,
        Unavailable,
        MissingReplica,
        StaleStamp,
        Corrupt,
        WrongPeer,
        Protocol,
        Io,
        SafeMode,
        NameTooLong,
        Refused,
    ];
    samples.part("ErrorKind", kinds);
    samples.part("Error", error!(NoSpace, "the disk is full").blame(NODE));
    samples.part("Culprit", Culprit::Leader("n:1".into()));
}
