//! rkyv, as every sent and stored type uses it: always validated, and at any alignment.

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::Failure;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::ser::{Positional, Writer};
use rkyv::{Archive, Deserialize, Serialize};

use crate::{Error, Result, error};

/// A type that derives rkyv's `Archive`, `Serialize` and `Deserialize`.
pub trait Message:
    Sized
    + Archive<
        Archived: for<'a> CheckBytes<HighValidator<'a, Failure>>
                      + Deserialize<Self, HighDeserializer<Failure>>,
    > + for<'a, 'b> Serialize<HighSerializer<Appender<'b>, ArenaHandle<'a>, Failure>>
{
}

impl<T> Message for T where
    T: Archive<
            Archived: for<'a> CheckBytes<HighValidator<'a, Failure>>
                          + Deserialize<T, HighDeserializer<Failure>>,
        > + for<'a, 'b> Serialize<HighSerializer<Appender<'b>, ArenaHandle<'a>, Failure>>
{
}

/// Writes one message after whatever a vector holds already.
pub struct Appender<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl Positional for Appender<'_> {
    fn pos(&self) -> usize {
        self.out.len() - self.start
    }
}

impl Writer<Failure> for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.out.extend_from_slice(bytes);
        Ok(())
    }
}

/// Appends the encoding of `message` to `out`.
pub fn encode_into<T: Message>(message: &T, out: &mut Vec<u8>) {
    let appender = Appender { start: out.len(), out };
    let written = rkyv::api::high::to_bytes_in::<_, Failure>(message, appender);
    assert!(written.is_ok(), "a message is far below rkyv's limit of 2 GiB");
}

pub fn encode<T: Message>(message: &T) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(message, &mut out);
    out
}

/// Validates `bytes`, and reads them in place.
pub fn view<T: Message>(bytes: &[u8]) -> Result<&T::Archived> {
    rkyv::access::<T::Archived, Failure>(bytes).map_err(|_| malformed::<T>())
}

/// Validates `bytes`, and copies the message out.
pub fn decode<T: Message>(bytes: &[u8]) -> Result<T> {
    rkyv::deserialize::<T, Failure>(view::<T>(bytes)?).map_err(|_| malformed::<T>())
}

fn malformed<T>() -> Error {
    error!(Protocol, "the bytes are not a valid {}", std::any::type_name::<T>())
}
