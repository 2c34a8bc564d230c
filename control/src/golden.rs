//! The bytes of every type that the driver stores or sends. A change needs a new version.

use std::fmt::Debug;
use std::sync::Arc;

use ringfs_core::codec::{self, Message};
use ringfs_core::{ClusterId, LeaderId};

use crate::checkpoint::Progress;
use crate::disk;
use crate::folder::{Application, Identity, Plan};
use crate::log::{Batch, Entry, EntryId, Log, Member, Members, Payload, Record, Vote};
use crate::raft::messages::{
    Admit, AppendEntries, Appended, Applicant, Ballot, Campaign, CheckpointPart, Expect, Govern,
    HandOver, Holds, InstallCheckpoint, Pulse, RequestVote, Standing,
};
use crate::server::Forwarded;
use crate::server::hadoop::Forward;
use crate::state::hadoop::RetryId;

const LEADER: LeaderId = LeaderId { term: 1, member: 2 };
const ID: EntryId = EntryId { leader: LEADER, index: 3 };
const VOTE: Vote = Vote { leader: LEADER, committed: true };

fn line(name: &str, bytes: &[u8]) -> String {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{name} {hex}\n")
}

fn message<T: Message + PartialEq + Debug>(name: &str, value: T) -> String {
    let bytes = codec::encode(&value);
    assert_eq!(codec::decode::<T>(&bytes).unwrap(), value);
    line(name, &bytes)
}

fn first_write() -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    Log::create(&dir.path().join("log"), 0x0102_0304_0506_0708, [Record::Truncate(9)]).unwrap();
    std::fs::read(dir.path().join("log/000000000000.segment")).unwrap()[..96].to_vec()
}

fn forward() -> Forward {
    let [user, protocol, method] = ["u", "p", "m"].map(String::from);
    let (host, retry) = ([1, 2, 3, 4].into(), RetryId { client: [5; 16], call: 6 });
    Forward { user, host, client: None, retry, protocol, method, body: vec![7] }
}

#[test]
fn stored_and_sent_types_keep_their_bytes() {
    let members = Members::voting(vec![Member { id: 4, address: "h:5".into() }]);
    let batch = Payload::Batch(Arc::new(Batch { version: 1, serial: 7, commands: vec![8, 9] }));
    let entry = |payload| Entry { id: ID, payload };
    let (vote, last, superuser) = (VOTE, Some(ID), "root".into());
    let (cluster, incarnation, member) = (ClusterId(1), 2, 3);
    let identity = Identity { cluster, incarnation, member, admitted: ID, salt: 4, superuser };
    let applicant = |holds| Standing::Applicant(Applicant { member, address: "h:5".into(), holds });
    let (user, host) = ("u".into(), [1, 2, 3, 4].into());
    let entries = vec![entry(batch.clone())];
    let campaign = Campaign { vote, last, handed_over_by: Some(vote) };
    let lines = [
        line("write", &first_write()),
        line("header", &disk::header(b"01234567", &8_u8)),
        message("identity", identity),
        message("progress", Progress { last, members: members.clone(), members_entry: None }),
        message("blank", Record::Entry(entry(Payload::Blank))),
        message("batch", Record::Entry(entry(batch))),
        message("members", Record::Entry(entry(Payload::Members(members)))),
        message("vote", Record::Vote(vote)),
        message("committed", Record::Committed(ID)),
        message("purge", Record::Purge(ID)),
        message("continue", Record::Continue),
        message("expect", Expect { incarnation, member }),
        message("append", AppendEntries { vote, previous: None, entries, committed: last }),
        message("through", Appended::Through(last)),
        message("conflict", Appended::Conflict { previous: ID, samples: Some(vec![ID]) }),
        message("higher-vote", Appended::HigherVote(vote)),
        message("request-vote", RequestVote { campaign, pre_vote: true }),
        message("ballot", Ballot { vote, last, granted: false }),
        message("part", CheckpointPart { first: true, bytes: vec![2, 3] }),
        message("install", InstallCheckpoint { vote }),
        message("forward", forward()),
        message("forwarded", Forwarded { user, host, opcode: 5, id: 6, body: vec![7] }),
        message("application", Application { member, plan: Some(Plan { cluster, base: last }) }),
        message("pulse", Pulse { from: 2, leads: Some(LEADER), serves: true, has_room: true }),
        message("hand-over", HandOver { from: vote, to: 4, last }),
        message("govern-hand-over", Govern::HandOver { from: 2, to: Some("h:5".into()) }),
        message("govern-add", Govern::Add("h:5".into())),
        message("govern-remove", Govern::Remove(4)),
        message("member", Standing::Member { cluster, incarnation, member }),
        message("empty", applicant(Holds::Nothing)),
        message("permit", applicant(Holds::Permit)),
        message("backup", applicant(Holds::Backup)),
        message("damage", applicant(Holds::Damage(Some(cluster)))),
        message("admit", Admit { cluster, incarnation, member, entry: ID }),
    ];
    let found = lines.concat();
    assert!(found == include_str!("golden.txt"), "the bytes are now:\n{found}");
}
