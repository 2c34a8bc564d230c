//! The files that are open, and who may write them.

use std::net::IpAddr;

use ringfs_core::{BlockId, NodeId, SessionId, Stamp};
use rkyv::{Archive, Deserialize, Serialize};

use super::cow::Map;

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Lease {
    pub id: u64,
    /// `None` once it is revoked. The file then has an open block, which is being recovered.
    pub holder: Option<SessionId>,
    pub block: Option<OpenBlock>,
    /// Set if one of Hadoop's clients took it.
    pub client: Option<Box<Client>>,
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct Client {
    pub name: String,
    pub host: Option<IpAddr>,
}

impl Lease {
    pub fn is_held_by(&self, name: &str) -> bool {
        self.holder.is_some() && self.client.as_ref().is_some_and(|client| client.name == name)
    }
}

/// The last block of an open file, while it can change.
#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct OpenBlock {
    pub id: BlockId,
    /// These nodes have acknowledged every byte that was flushed.
    pub chain: Vec<NodeId>,
    /// The latest stamp that was given out.
    pub latest: Stamp,
    /// The stamp with which it was opened.
    pub first_stamp: Stamp,
    /// The bytes with which it was opened, which are synced.
    pub first_len: u64,
    /// It was opened to be cut to `first_len`.
    pub is_cut: bool,
}

impl OpenBlock {
    pub fn new(id: BlockId, stamp: Stamp, len: u64, chain: Vec<NodeId>) -> Self {
        Self { id, chain, latest: stamp, first_stamp: stamp, first_len: len, is_cut: false }
    }

    /// The stamp with which the latest attempt at recovery fences. It seals with `latest`.
    pub fn fence(&self) -> Stamp {
        Stamp(self.latest.0 - 1)
    }
}

#[derive(Clone, Default)]
pub struct Leases {
    pub granted: u64,
    /// By the slot of the file.
    pub files: Map<u32, Lease>,
    pub held: Map<(SessionId, u32), ()>,
}

impl Leases {
    /// Opens a closed file, and gives the id of the lease.
    pub fn grant(&mut self, slot: u32, holder: SessionId, block: Option<OpenBlock>) -> u64 {
        self.granted += 1;
        self.files
            .insert(&slot, Lease { id: self.granted, holder: Some(holder), block, client: None });
        self.held.insert(&(holder, slot), ());
        self.granted
    }

    pub fn name(&mut self, slot: u32, client: Client) {
        self.files.get_mut(&slot).expect("the file is open").client = Some(Box::new(client));
    }

    pub fn get(&self, slot: u32) -> Option<&Lease> {
        self.files.get(&slot)
    }

    pub fn open_block(&self, slot: u32) -> Option<&OpenBlock> {
        self.get(slot)?.block.as_ref()
    }

    /// The place for the open block of an open file.
    pub fn block_mut(&mut self, slot: u32) -> &mut Option<OpenBlock> {
        &mut self.files.get_mut(&slot).expect("the file is open").block
    }

    pub fn revoke(&mut self, slot: u32) -> &mut Lease {
        let lease = self.files.get_mut(&slot).expect("the file is open");
        if let Some(holder) = lease.holder.take() {
            self.held.remove(&(holder, slot));
        }
        lease
    }

    pub fn remove(&mut self, slot: u32) -> Option<Lease> {
        let lease = self.files.remove(&slot)?;
        if let Some(holder) = lease.holder {
            self.held.remove(&(holder, slot));
        }
        Some(lease)
    }

    /// The files that a session holds.
    pub fn held_by(&self, session: SessionId) -> impl Iterator<Item = u32> {
        let from = self.held.iter_from(&(session, 0));
        from.map_while(move |(&(holder, slot), ())| (holder == session).then_some(slot))
    }

    pub fn any_held_by(&self, session: SessionId) -> Option<u32> {
        self.held_by(session).next()
    }
}
