//! One function for each parser, shared by the seeded tests and by `cargo fuzz`. Each takes any
//! bytes, and panics only if the parser breaks a promise.

use ringfs_core::limits::KIB;
use ringfs_hadoop::ipc::{Call, CallId, Server};
use ringfs_hadoop::namenode::{self, METHODS};
use ringfs_hadoop::transfer::{self, Packet};
use ringfs_rpc::Inbox;

pub const MAX_FRAME_BYTES: usize = 64 * KIB;
pub const POOL: &str = "BP-1";

/// What a parser made of a stream, and whether it accepted all of it.
pub type Parsed<T> = (Vec<T>, bool);

/// Gives `bytes` to `next` in reads of at most `step` bytes.
fn feed<T>(
    mut bytes: &[u8],
    step: usize,
    mut next: impl FnMut(&mut Inbox) -> ringfs_core::Result<Option<T>>,
) -> Parsed<T> {
    let (mut inbox, mut found) = (Inbox::default(), Vec::new());
    loop {
        match next(&mut inbox) {
            Ok(Some(item)) => found.push(item),
            Ok(None) if !bytes.is_empty() => {
                let space = inbox.space();
                let count = space.len().min(step).min(bytes.len());
                space[..count].copy_from_slice(bytes.split_off(..count).unwrap());
                inbox.filled(count);
            }
            outcome => return (found, outcome.is_ok()),
        }
    }
}

/// The calls of a connection, and what the codec itself answered.
pub fn converse(bytes: &[u8], step: usize) -> (Parsed<String>, Vec<u8>) {
    let (mut server, mut out) = (Server::new(MAX_FRAME_BYTES), Vec::new());
    let calls = feed(bytes, step, |inbox| {
        let call = server.next(inbox, &mut out)?.map(|call| format!("{call:?}"));
        assert!(call.is_some() || inbox.buffered() < MAX_FRAME_BYTES + 4);
        Ok(call)
    });
    (calls, out)
}

/// An IPC connection means the same however its bytes are cut.
pub fn ipc(bytes: &[u8]) {
    let whole = converse(bytes, usize::MAX);
    assert_eq!(whole, converse(bytes, 3));
    assert!(whole.1.len() < 4 * KIB);
}

/// The first byte chooses the method.
pub fn namenode_request(bytes: &[u8]) {
    let Some((&choice, body)) = bytes.split_first() else { return };
    let (protocol, method) = METHODS[usize::from(choice) % METHODS.len()];
    let id = CallId { client: None, number: 0 };
    if let Err(refusal) = namenode::Request::parse(&Call { id, user: "", protocol, method, body }) {
        assert!(refusal.message.starts_with("malformed"), "{refusal:?}");
    }
}

pub fn transfer_request(bytes: &[u8]) {
    let next = |inbox: &mut Inbox| {
        Ok(transfer::Request::take(inbox, POOL)?.map(|request| (request.block, request.stamp)))
    };
    assert_eq!(feed(bytes, usize::MAX, next), feed(bytes, 3, next));
}

pub fn transfer_packet(bytes: &[u8]) {
    if let Ok(Some((packet, size))) = Packet::parse(bytes) {
        assert!(size <= bytes.len().min(Packet::MAX_BYTES));
        let mut again = Vec::new();
        packet.encode(&mut again);
        assert_eq!(Packet::parse(&again).unwrap().unwrap().0, packet);
    }
}
