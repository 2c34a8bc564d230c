//! A frame is a big-endian length, and then messages that have their own varint lengths.

use prost::Message;
use ringfs_core::{Result, error};

pub const LENGTH_BYTES: usize = 4;

pub fn write(out: &mut Vec<u8>, header: &impl Message, rest: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + LENGTH_BYTES;
    out.resize(start, 0);
    put(header, out);
    rest(out);
    let len = (out.len() - start) as u32;
    out[start - LENGTH_BYTES..start].copy_from_slice(&len.to_be_bytes());
}

pub fn put(message: &impl Message, out: &mut Vec<u8>) {
    message.encode_length_delimited(out).expect("a vector grows");
}

/// Takes one message off the front of a frame.
pub fn delimited<'a>(frame: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = prost::decode_length_delimiter(&mut *frame).ok();
    let message = len.and_then(|len| frame.split_off(..len));
    message.ok_or_else(|| error!(Protocol, "a message runs past the end of its frame"))
}
