//! The native protocol, as its two drivers and a peer see it.

mod golden;
mod hello;
mod malformed;
mod samples;
mod stream;

use std::io::IoSlice;

use ringfs_core::Result;
use ringfs_rpc::{Header, Inbox, Outbox};

/// Everything that waits in `outbox`.
fn drain(outbox: &mut Outbox<Vec<u8>>) -> Vec<u8> {
    let mut wire = Vec::new();
    while !outbox.is_empty() {
        send(outbox, &mut wire, 16, usize::MAX);
    }
    wire
}

/// One socket write that takes at most `slices` slices and `most` bytes.
fn send(outbox: &mut Outbox<Vec<u8>>, wire: &mut Vec<u8>, slices: usize, most: usize) {
    let before = wire.len();
    for slice in outbox.gather(&mut vec![IoSlice::new(&[]); slices]) {
        assert!(!slice.is_empty());
        wire.extend_from_slice(&slice[..slice.len().min(most - (wire.len() - before))]);
    }
    outbox.advance(wire.len() - before);
}

#[derive(Debug, PartialEq)]
struct Frame {
    header: Header,
    body: Vec<u8>,
    bulk: Vec<u8>,
}

/// Reads `wire` as a driver does, in reads of at most `next_read()` bytes, and gives its whole
/// frames.
fn receive(mut wire: &[u8], mut next_read: impl FnMut() -> usize) -> Result<Vec<Frame>> {
    let (mut inbox, mut frames) = (Inbox::default(), Vec::new());
    loop {
        while let Some((header, body)) = inbox.frame()? {
            let body = body.to_vec();
            let mut bulk = inbox.take_bulk(header.bulk_len).to_vec();
            let Some(rest) = wire.split_off(..header.bulk_len - bulk.len()) else {
                return Ok(frames);
            };
            bulk.extend_from_slice(rest);
            frames.push(Frame { header, body, bulk });
        }
        if wire.is_empty() {
            return Ok(frames);
        }
        let space = inbox.space();
        assert!(!space.is_empty(), "an empty read would look like the end of the stream");
        let count = space.len().min(wire.len()).min(next_read());
        space[..count].copy_from_slice(wire.split_off(..count).unwrap());
        inbox.filled(count);
    }
}

fn receive_all(wire: &[u8]) -> Result<Vec<Frame>> {
    receive(wire, || usize::MAX)
}
