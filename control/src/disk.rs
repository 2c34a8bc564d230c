//! Small pieces that the stored formats share.

use std::io::{self, Read};

use ringfs_core::codec::{self, Message};
use ringfs_core::crc::crc32c;
use ringfs_core::limits::MIB;
use ringfs_core::{Result, ensure, error};

/// The bytes that [`push`] puts before a message.
pub const LENGTH_BYTES: usize = 4;

/// Runs file work away from the thread that serves calls.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|cause| error!(Io, "a background thread failed: {cause}"))?
}

/// Appends a message behind its length.
pub fn push<T: Message>(message: &T, out: &mut Vec<u8>) {
    let start = out.len() + LENGTH_BYTES;
    out.resize(start, 0);
    codec::encode_into(message, out);
    let len = (out.len() - start) as u32;
    out[start - LENGTH_BYTES..start].copy_from_slice(&len.to_le_bytes());
}

/// Takes the bytes of one pushed message off the front of `bytes`.
pub fn pop<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let parts = bytes
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
    let (message, rest) = parts.ok_or_else(|| error!(Corrupt, "a record is cut short"))?;
    *bytes = rest;
    Ok(message)
}

/// The start of a file: a magic that names its kind and version, a CRC32C, and a pushed message.
pub fn header<T: Message>(magic: &[u8; 8], message: &T) -> Vec<u8> {
    let mut pushed = Vec::new();
    push(message, &mut pushed);
    [magic, &crc32c(&pushed[LENGTH_BYTES..]).to_le_bytes()[..], &pushed].concat()
}

/// Reads a [`header`], and not a byte more.
pub fn read_header<T: Message>(magic: &[u8; 8], mut input: impl Read) -> Result<T> {
    let mut fill = |bytes: &mut [u8]| {
        input.read_exact(bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => error!(Corrupt, "the file is cut short"),
            _ => cause.into(),
        })
    };
    let mut fixed = [0; 16];
    fill(&mut fixed)?;
    ensure!(fixed.starts_with(magic), Corrupt, "the file is damaged, or from another version");
    let word = |index: usize| u32::from_le_bytes(fixed.as_chunks().0[index]);
    let mut body = vec![0; MIB.min(word(3) as usize)];
    fill(&mut body)?;
    ensure!(crc32c(&body) == word(2), Corrupt, "the file fails its checksum");
    codec::decode(&body)
}

/// Gives each item the derives of a stored or sent type.
macro_rules! archived {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        $item
    )*};
}
pub(crate) use archived;
