//! The calls of another NameNode.

use std::io::Write;
use std::sync::Arc;

use openraft::type_config::alias::SnapshotOf;
use ringfs_core::{Result, codec, ensure, error};
use ringfs_rpc::{Call, Header};

use super::hadoop::{Adapter, Forward};
use super::{Link, Session, unknown_call};
use crate::checkpoint::Draft;
use crate::disk;
use crate::log::{MAX_ENTRY_BYTES, Room, Vote};
use crate::node::{Node, stopped};
use crate::raft::convert::Mirror;
use crate::raft::messages::{
    AppendEntries, Appended, Ballot, CheckpointPart, Expect, InstallCheckpoint, RequestVote,
};
use crate::raft::{Image, Types};

pub struct Member {
    node: Arc<Node>,
    link: Arc<Link>,
    /// The caller has shown that it meant this member.
    expected: bool,
    /// The checkpoint that is arriving.
    draft: Option<Draft>,
    /// Takes the calls that the caller relays for Hadoop's clients.
    hadoop: Adapter,
}

impl Member {
    pub fn new(node: Arc<Node>, link: Arc<Link>) -> Self {
        let hadoop = Adapter::new(node.clone(), link.clone());
        Self { node, link, expected: false, draft: None, hadoop }
    }

    fn expect(&mut self, Expect { member }: Expect) -> Result<()> {
        let own = self.node.identity.member;
        self.expected = member == own;
        ensure!(
            self.expected,
            WrongPeer,
            "this is NameNode {own}, not {member}; give all NameNodes the same members, in order"
        );
        Ok(())
    }

    async fn append(&self, call: AppendEntries) -> Result<Appended> {
        // Openraft trusts its peers on these points.
        let mut previous = call.previous;
        for entry in &call.entries {
            let follows = entry.id.index.checked_sub(1) == previous.map(|id| id.index)
                && Some(entry.id) > previous
                && entry.id.leader <= call.vote.leader;
            ensure!(follows, Protocol, "entry {} is out of order", entry.id.index);
            ensure!(entry.bytes() <= MAX_ENTRY_BYTES, Protocol, "an entry is too large");
            previous = Some(entry.id);
        }
        ensure!(call.vote.committed, Protocol, "only an elected leader sends entries");
        if let Room::Exhausted(cause) = self.node.log.room()
            && !call.entries.is_empty()
        {
            return Err(cause);
        }
        self.node
            .raft
            .append_entries(call.into_raft())
            .await
            .map(Mirror::from_raft)
            .map_err(stopped)
    }

    async fn vote(&self, RequestVote { campaign, pre_vote }: RequestVote) -> Result<Ballot> {
        let (raft, request) = (&self.node.raft, campaign.into_raft());
        let ballot = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        ballot.map(Mirror::from_raft).map_err(stopped)
    }

    async fn store(&mut self, part: CheckpointPart) -> Result<()> {
        let (earlier, checkpoints) = (self.draft.take(), self.node.machine.checkpoints.clone());
        let write = move || {
            let mut draft = if part.first { checkpoints.draft()? } else { begun(earlier)? };
            draft.write_all(&part.bytes)?;
            Ok(draft)
        };
        self.draft = Some(disk::blocking(write).await?);
        Ok(())
    }

    /// Loads the checkpoint before Raft sees it, so that a damaged one only fails this call.
    async fn install(&mut self, InstallCheckpoint { vote }: InstallCheckpoint) -> Result<Vote> {
        let (draft, checkpoints) =
            (begun(self.draft.take())?, self.node.machine.checkpoints.clone());
        let received = disk::blocking(move || checkpoints.receive(draft)).await?;
        let meta = received.progress.clone().into_raft();
        let snapshot =
            SnapshotOf::<Types, _> { meta, snapshot: Image::Received(Box::new(received)) };
        let response = self.node.raft.install_full_snapshot(vote.into_raft(), snapshot).await;
        Ok(Vote::from_raft(response.map_err(stopped)?.vote))
    }
}

fn begun(draft: Option<Draft>) -> Result<Draft> {
    draft.ok_or_else(|| error!(Protocol, "the first part of the checkpoint is missing"))
}

impl Session for Member {
    fn received(&mut self) {
        self.hadoop.received();
    }

    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        let (id, link) = (header.id, self.link.clone());
        ensure!(self.expected || header.opcode == Expect::OPCODE, Protocol, "no member was named");
        match header.opcode {
            Expect::OPCODE => link.reply::<Expect>(id, self.expect(codec::decode(body)?)),
            AppendEntries::OPCODE => {
                link.reply::<AppendEntries>(id, self.append(codec::decode(body)?).await);
            }
            RequestVote::OPCODE => {
                link.reply::<RequestVote>(id, self.vote(codec::decode(body)?).await);
            }
            CheckpointPart::OPCODE => {
                link.reply::<CheckpointPart>(id, self.store(codec::decode(body)?).await);
            }
            InstallCheckpoint::OPCODE => {
                link.reply::<InstallCheckpoint>(id, self.install(codec::decode(body)?).await);
            }
            Forward::OPCODE => self.hadoop.relayed(header, body).await?,
            _ => link.fail(header, &unknown_call(header)),
        }
        Ok(())
    }
}
