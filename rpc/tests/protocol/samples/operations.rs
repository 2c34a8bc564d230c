//! The samples of repair, and of an operator's calls.

use ringfs_rpc::inspect::*;
use ringfs_rpc::members::*;
use ringfs_rpc::repair::*;
use ringfs_rpc::roster::*;

use super::*;

pub fn repair(samples: &mut Samples) {
    let authority = Authority { leader: LeaderId { term: 1, member: 2 }, serial: 3 };
    let closed = ClosedBlock { id: block(), stamp: Stamp(4), len: 5 };
    samples.call(Fetch { authority, block: closed, sources: chain(), class: Some(Class::Ssd) }, ());
    samples.call(Move { authority, block: closed, class: Class::Hdd }, ());
    let read = Read { block: block(), stamp: Stamp(1), offset: 2, len: 3 };
    samples.call(Lend { read }, Cells { format: FORMAT, offset: 4, len: 5, is_planar: false });
    samples.call(Vouch { authority, block: closed }, Finding::Intact);
    samples.part("Finding", [Finding::Damaged, Finding::Absent, Finding::Changed]);
    samples.call(Discard { authority, block: closed }, ());
    samples.call(BalanceDisks { threshold_percent: 1 }, 2);
    samples.call(DamageReport { replicas: vec![replica()] }, ());
}

pub fn roster(samples: &mut Samples) {
    let entry = RosterEntry {
        id: NODE,
        address: "d:1".into(),
        is_live: true,
        duty: Duty::Drain,
        can_stop: false,
        closed_blocks_left: 1,
        open_blocks_left: 2,
    };
    let allow_list = vec!["10.0.0.1".into()];
    let roster = Roster { nodes: vec![entry], allow_list, repairs_queued: 3, repairs_running: 4 };
    samples.call(ListRoster, roster);
    let progress = BalanceProgress { bytes_left: 2, is_done: true };
    samples.call(Balance { threshold_percent: 1 }, progress);
    samples.call(once(SetDuty { node: NODE, duty: Duty::Maintenance { until_ms: 1 } }), ());
    samples.part("Duty", [Duty::Serve, Duty::Retire]);
    let entries = vec!["10.0.0.1".into()];
    samples.call(once(EditAllowList { edit: ListEdit::Add, entries }), ());
    samples.part("ListEdit", [ListEdit::Set, ListEdit::Remove]);
}

pub fn members(samples: &mut Samples) {
    let (addresses, leader) = (vec!["n:1".into()], Some("n:2".into()));
    samples.call(
        ListMembers,
        Members { version: (1, 2), addresses, leader, is_leader: true, term: 3 },
    );
    samples.call(Failover { to: Some("n:1".into()) }, "n:2".into());
    samples.call(AddMember { address: "n:1".into() }, ());
    samples.call(RemoveMember { address: "n:1".into() }, ());
}

pub fn inspect(samples: &mut Samples) {
    let position = || Some(Position { path: path(), offset: Some(1) });
    let replica =
        ReplicaCheck { node: chain().remove(0), rack: "/r".into(), standing: Standing::Good };
    let block = BlockCheck {
        id: block(),
        stamp: Stamp(1),
        offset: 2,
        len: 3,
        is_open: true,
        is_misplaced: false,
        replicas: vec![replica],
    };
    let denial = Some("no".into());
    let entry = EntryCheck { path: path(), attributes: ATTRIBUTES, denial, blocks: vec![block] };
    let others = Tally {
        directories: 1,
        files: 2,
        open_files: 3,
        damaged_files: 4,
        denied: 5,
        bytes: 6,
        blocks: 7,
        replicas: 8,
        corrupt_replicas: 9,
        missing_blocks: 10,
        corrupt_blocks: 11,
        under_replicated_blocks: 12,
        over_replicated_blocks: 13,
        misplaced_blocks: 14,
    };
    samples.call(
        Check { path: path(), after: position(), lists_all: true },
        Checked { entries: vec![entry], others, next: position() },
    );
    samples.part("Standing", [Standing::Leaving, Standing::Unreachable, Standing::Corrupt]);
    let file = OpenFile {
        path: path(),
        id: InodeId(1),
        len: 2,
        writer: Some("w".into()),
        host: Some("h".into()),
        silent_ms: 3,
        nodes: chain(),
    };
    let page = OpenFiles { files: vec![file], next: Some(2) };
    samples.call(ListOpenFiles { path: path(), from: 1 }, page);
    samples.call(Backup { id: 1, offset: 2 }, vec![3]);
    samples.call(CountKept, Some(Kept { unknown_replicas: 1, changed_replicas: 2, bytes: 3 }));
    samples.call(once(ReleaseKept), ());
}
