//! The native ringfs protocol: messages, framing and the handshake. It has no sockets, so the
//! Tokio and the shards both drive it.
//!
//! A client opens with [`Hello`], waits for [`Welcome`], and then sends any number of calls
//! without waiting. Each gets one reply or one error with its id, in any order.

pub mod cache;
pub mod data;
mod frame;
mod hello;
mod inbox;
pub mod inspect;
pub mod local;
pub mod members;
pub mod name;
pub mod node;
mod outbox;
pub mod policy;
pub mod repair;
pub mod roster;

pub use frame::{HEADER_BYTES, Header, Kind, VERSION};
pub use hello::{Hello, Role, Service, Welcome};
pub use inbox::Inbox;
pub use outbox::Outbox;
use ringfs_core::codec::Message;

/// A request, tied to its opcode and the type of its reply.
///
/// rkyv does not notice a changed type. A message therefore never changes within a [`VERSION`];
/// a new shape takes a new opcode. Opcodes 0x0400 to 0x04ff belong to the NameNodes' own traffic.
pub trait Call: Message {
    const OPCODE: u16;
    type Reply: Message;
}

/// Declares calls: `opcode => Request => Reply;`.
#[macro_export]
macro_rules! calls {
    ($($opcode:literal => $request:ty => $reply:ty;)*) => {$(
        impl $crate::Call for $request {
            const OPCODE: u16 = $opcode;
            type Reply = $reply;
        }
    )*};
}

/// Gives each item the derives of a message.
macro_rules! messages {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        $item
    )*};
}
pub(crate) use messages;

/// Declares mutations, as [`calls`] does calls.
macro_rules! mutations {
    ($($opcode:literal => $request:ty => $reply:ty;)*) => {$(
        impl $crate::name::Mutation for $request {
            const OPCODE: u16 = $opcode;
            type Reply = $reply;
        }
    )*};
}
pub(crate) use mutations;
