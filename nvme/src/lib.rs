//! The block store on one device.
//!
//! A replica is its encoded cells: a *body* in extents of whole pages, and then a short *tail* in
//! its shard's journal. A small block is all tail, so many share one write and one sync.
//!
//! Three rules keep it whole across a power loss:
//!
//! 1. A page that holds committed bytes is never written again.
//! 2. A body is synced before a journal record names it, or else the record's frame has a *proof*
//!    of the new pages: their CRC. A frame that is not known to be synced counts only if its proofs
//!    hold. So a stream that flushes all the time needs no sync.
//! 3. Space is reused only when the record that freed it is synced, its reads have drained, and no
//!    replay will check a proof of it.
//!
//! [`Disk::open`] and [`Disk::recover`] give a [`Shard`] for each core, which becomes a [`Store`]
//! on its own thread. Nothing here depends on a particular executor.

mod buffer;
mod detect;
mod device;
mod disk;
mod frame;
mod index;
mod journal;
mod layout;
mod maintain;
mod notes;
mod primer;
mod ranges;
mod recover;
mod replay;
mod ring;
mod scroll;
mod shard;
mod signal;
pub mod sim;
mod store;
mod superblock;
mod volume;
mod writer;

pub use buffer::{Buffer, Pool};
pub use detect::detect;
pub use device::{Device, Done, Operation};
pub use disk::Disk;
pub use maintain::Effort;
pub use notes::{Note, Notes};
pub use ring::{Event, Ring};
pub use scroll::Scroll;
pub use shard::Shard;
pub use signal::{Signal, let_others_run};
pub use store::{Observer, Store, View};
pub use volume::{Usage, Volume};
pub use writer::Writer;

/// The unit of device I/O, in bytes.
pub const PAGE: u64 = 4096;
/// The unit of the journal, in bytes. Segments are aligned to their size.
const SEGMENT: u64 = 1 << 20;
