//! Calls to a DataNode. Bulk bytes are cells, as `ringfs_core::cells` defines them.

use std::ops::Range;

use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, CellFormat, NodeId, Replica, Stamp};

use crate::{calls, messages};

calls! {
    0x0301 => Write => ();
    0x0302 => Read => Cells;
    0x0303 => VisibleLength => u64;
    0x0304 => BlockCrc => u32;
    0x0305 => Fence => Option<Replica>;
    0x0306 => Seal => ();
}

messages! {
    /// A DataNode, and where to dial it.
    #[derive(serde::Serialize)]
    pub struct NodeAddress {
        pub id: NodeId,
        pub address: String,
    }

    /// How a packet relates to what the replica holds.
    #[derive(Copy)]
    pub enum Stage {
        /// Starts the replica. `expected_len` is a guess that helps to lay it out, or zero.
        Create { expected_len: u64 },
        /// Follows an earlier packet with the same stamp.
        Continue,
        /// Raises the replica to the packet's stamp and reopens it, for an append or after a
        /// failure in the chain. Its stamp must be at least `min_stamp`, and it must hold at least
        /// `min_len` bytes: exactly as many, if the packet's stamp is `min_stamp` itself. The
        /// packet has no data. The change is synced before the reply.
        Resume { min_stamp: Stamp, min_len: u64 },
        /// Is a part of another node's replica, sent in order. The packet that reaches `len`
        /// syncs or finalizes it. Only then does it show, in place of any replica with
        /// an earlier stamp, or with the same stamp and no more bytes.
        Copy { len: u64 },
    }

    /// What the reply to a packet promises, of all bytes so far and on the whole chain.
    #[derive(Copy, PartialOrd, Ord)]
    pub enum Commit {
        /// They were received intact.
        None,
        /// They are visible to readers, and outlive the process.
        Flush,
        /// They also outlive a power loss.
        Sync,
        /// They are synced, and the replica is closed.
        Finalize,
    }

    /// One packet of a block, with `len` bytes of data as its bulk.
    ///
    /// It starts on a cell, so after a flush the short last cell is sent again, extended. A packet
    /// that the replica holds already is accepted, which lets a writer replay after a failure.
    /// An error names the node that failed.
    pub struct Write {
        pub block: BlockId,
        pub stamp: Stamp,
        pub stage: Stage,
        pub format: CellFormat,
        pub offset: u64,
        pub len: u32,
        pub commit: Commit,
        /// The rest of the chain, in order.
        pub downstream: Vec<NodeAddress>,
        /// Where a packet that starts the replica wants it: on this node, and then on each of
        /// `downstream`. A node with no entry, or no room in its class, chooses. `Memory` asks for
        /// a *lazy* replica: [`Commit::Sync`] and [`Commit::Finalize`] may then be answered before
        /// the sync.
        pub classes: Vec<Class>,
    }

    /// Reads a range of a replica whose stamp is at least `stamp`.
    #[derive(Copy)]
    pub struct Read {
        pub block: BlockId,
        pub stamp: Stamp,
        pub offset: u64,
        pub len: u32,
    }

    /// Describes the bulk of a read's reply: the whole cells that cover the range.
    #[derive(Copy)]
    pub struct Cells {
        pub format: CellFormat,
        pub offset: u64,
        pub len: u32,
        /// All their checksums come first, and then all their data. Only a large `Read` from
        /// memory is answered so.
        pub is_planar: bool,
    }

    /// Asks how many bytes of an open block a new reader may see.
    #[derive(Copy)]
    pub struct VisibleLength {
        pub block: BlockId,
        pub stamp: Stamp,
    }

    /// Verifies the first `len` bytes of a replica, and gives their CRC32C.
    #[derive(Copy)]
    pub struct BlockCrc {
        pub block: BlockId,
        pub stamp: Stamp,
        pub len: u64,
    }

    /// The first step of recovering a block: raises the replica to `stamp`, durably, so that its
    /// writer can add nothing. The reply is `None` if the node has no replica with `min_stamp` or
    /// later, and then it never starts one under `stamp` or an earlier one. Repeating it is harmless.
    #[derive(Copy)]
    pub struct Fence {
        pub block: BlockId,
        pub min_stamp: Stamp,
        pub stamp: Stamp,
    }

    /// The second step: cuts a replica whose stamp is `fence` to `len`, and finalizes it under
    /// `stamp`. That is a later one, except after a restore, or for a writer whose last node is
    /// full. Repeating it is harmless.
    #[derive(Copy)]
    pub struct Seal {
        pub block: BlockId,
        pub fence: Stamp,
        pub stamp: Stamp,
        pub len: u64,
    }
}

impl Write {
    /// The next node of the chain, and the call that it gets.
    pub fn onward(&self) -> Option<(&NodeAddress, Self)> {
        let (next, rest) = self.downstream.split_first()?;
        let classes = self.classes.get(1..).unwrap_or_default().to_vec();
        Some((next, Self { downstream: rest.to_vec(), classes, ..*self }))
    }
}

impl Cells {
    /// Where their data lies in the block.
    pub fn data(self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.len)
    }
}
