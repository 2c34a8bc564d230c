//! The calls of another NameNode.

use std::io::Write;
use std::sync::Arc;

use openraft::raft::TransferLeaderRequest;
use openraft::type_config::alias::SnapshotOf;
use ringfs_core::{Result, codec, ensure, error};
use ringfs_rpc::{Call, Header};

use super::hadoop::{Adapter, Forward};
use super::user::{Forwarded, User};
use super::{Link, Session, unknown_call};
use crate::checkpoint::Draft;
use crate::disk;
use crate::folder::Identity;
use crate::log::{MAX_ENTRY_BYTES, Room, Vote};
use crate::node::{Node, stopped};
use crate::raft::convert::Mirror;
use crate::raft::messages::{
    AppendEntries, Appended, CheckpointPart, Enquire, Expect, Govern, HandOver, InstallCheckpoint,
    Pulse, ReadIndex, RequestVote, Standing,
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
    /// And those for native clients.
    native: User,
}

impl Member {
    pub fn new(node: Arc<Node>, link: Arc<Link>) -> Self {
        let hadoop = Adapter::new(node.clone(), link.clone());
        let native = User::new(node.clone(), link.clone(), String::new());
        Self { node, link, expected: false, draft: None, hadoop, native }
    }

    fn expect(&mut self, Expect { incarnation, member }: Expect) -> Result<()> {
        let own = &self.node.identity;
        ensure!(
            incarnation == own.incarnation,
            WrongPeer,
            "the cluster was restored from a backup, and only one of these two NameNodes is from \
             after that; empty the folder of the other"
        );
        ensure!(member == own.member, WrongPeer, "another member has this address now");
        self.expected = true;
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

    async fn hand_over(&self, HandOver { from, to, last }: HandOver) -> Result<()> {
        let request = TransferLeaderRequest::new(from.into_raft(), to, last.into_raft());
        let outcome = self.node.raft.handle_transfer_leader(request).await.map_err(stopped)?;
        outcome.map_err(|cause| error!(Refused, "{cause}"))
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

impl Drop for Member {
    fn drop(&mut self) {
        self.node.office.closed(self.link.serial);
    }
}

impl Session for Member {
    fn received(&mut self) {
        self.hadoop.received();
        self.native.received();
    }

    async fn handle(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        let (id, link, node) = (header.id, self.link.clone(), self.node.clone());
        let is_opening = matches!(header.opcode, Expect::OPCODE | Enquire::OPCODE);
        ensure!(self.expected || is_opening, Protocol, "no member was named");
        match header.opcode {
            Expect::OPCODE => link.reply::<Expect>(id, self.expect(codec::decode(body)?)),
            AppendEntries::OPCODE => {
                link.reply::<AppendEntries>(id, self.append(codec::decode(body)?).await);
            }
            RequestVote::OPCODE => {
                link.reply::<RequestVote>(id, node.vote(codec::decode(body)?).await);
            }
            CheckpointPart::OPCODE => {
                link.reply::<CheckpointPart>(id, self.store(codec::decode(body)?).await);
            }
            InstallCheckpoint::OPCODE => {
                link.reply::<InstallCheckpoint>(id, self.install(codec::decode(body)?).await);
            }
            Enquire::OPCODE => {
                let Identity { cluster, incarnation, member, .. } = node.identity;
                link.reply::<Enquire>(id, Ok(Standing::Member { cluster, incarnation, member }));
            }
            Pulse::OPCODE => {
                link.reply::<Pulse>(id, Ok(node.feel(self.link.serial, &codec::decode(body)?)));
            }
            HandOver::OPCODE => {
                link.reply::<HandOver>(id, self.hand_over(codec::decode(body)?).await);
            }
            ReadIndex::OPCODE => {
                link.later::<ReadIndex>(header, async move { node.read_point().await });
            }
            Govern::OPCODE => {
                let call = codec::decode(body)?;
                link.later::<Govern>(header, async move { node.govern(call).await });
            }
            Forwarded::OPCODE => self.native.relayed(id, codec::decode(body)?).await,
            Forward::OPCODE => self.hadoop.relayed(header, body).await?,
            _ => link.fail(header, &unknown_call(header)),
        }
        Ok(())
    }
}
