//! The framing of an image: a magic number, records, and an empty record that ends it.
//!
//! A record is a header and a body. The header has four little-endian `u32`: the version of the
//! body, its length, its CRC32C, and a CRC32C of those three and of the record's number. So a
//! record that is lost, repeated or moved is noticed too.

use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::thread;

use parking_lot::Mutex;
use ringfs_core::codec::{self, Message};
use ringfs_core::crc::{crc32c, crc32c_append};
use ringfs_core::limits::MIB;
use ringfs_core::{Error, Result, ensure, error};

const MAGIC: &[u8; 8] = b"ringfsIM";
const VERSION: u32 = 4;
const HEADER_BYTES: usize = 16;
const WRITE_BYTES: usize = MIB;
const MAX_THREADS: usize = 8;

fn header(number: u64, version: u32, len: u32, crc: u32) -> [u8; HEADER_BYTES] {
    let mut fields = [version, len, crc, 0].map(u32::to_le_bytes);
    let check = crc32c_append(crc32c(fields[..3].as_flattened()), &number.to_le_bytes());
    fields[3] = check.to_le_bytes();
    fields.as_flattened().try_into().expect("four fields of four bytes")
}

pub struct Writer<W> {
    out: W,
    buffer: Vec<u8>,
    records: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, buffer: MAGIC.to_vec(), records: 0 }
    }

    pub fn record(&mut self, record: &impl Message) -> io::Result<()> {
        let start = self.buffer.len();
        self.buffer.extend([0; HEADER_BYTES]);
        codec::encode_into(record, &mut self.buffer);
        let (room, body) = self.buffer[start..].split_at_mut(HEADER_BYTES);
        room.copy_from_slice(&header(self.records, VERSION, body.len() as u32, crc32c(body)));
        self.records += 1;
        if self.buffer.len() >= WRITE_BYTES {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.buffer.extend(header(self.records, VERSION, 0, 0));
        self.out.write_all(&self.buffer)?;
        self.out.flush()
    }
}

struct Frame {
    number: u64,
    crc: u32,
    body: Vec<u8>,
}

pub fn damaged(what: impl std::fmt::Display) -> Error {
    error!(Corrupt, "the image is damaged: {what}")
}

fn read_exact(image: &mut impl Read, into: &mut [u8]) -> Result<()> {
    image.read_exact(into).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it ends too early"),
        _ => cause.into(),
    })
}

fn read_frame(image: &mut impl Read, number: u64) -> Result<Option<Frame>> {
    let mut fields = [[0; 4]; 4];
    read_exact(image, fields.as_flattened_mut())?;
    let [version, len, crc, _] = fields.map(u32::from_le_bytes);
    if fields.as_flattened() != header(number, version, len, crc) {
        return Err(damaged(format!("the header of record {number} fails its checksum")));
    }
    ensure!(
        version == VERSION,
        Corrupt,
        "the image has version {version}, and this ringfs reads {VERSION}; use a newer ringfs"
    );
    let mut body = vec![0; len as usize];
    read_exact(image, &mut body)?;
    Ok((len > 0).then_some(Frame { number, crc, body }))
}

/// Reads an image, while other threads check each record and give it to `digest`. The results are
/// in the order of the records.
pub fn read<R: Message, T: Send>(mut image: impl Read, digest: fn(R) -> T) -> Result<Vec<T>> {
    let mut magic = [0; MAGIC.len()];
    read_exact(&mut image, &mut magic)?;
    ensure!(magic == *MAGIC, Corrupt, "this is not a ringfs image");
    let decode = |Frame { number, crc, body }| {
        if crc32c(&body) != crc {
            return Err(damaged(format!("record {number} fails its checksum")));
        }
        codec::decode(&body).map(digest).map_err(damaged)
    };
    let threads = thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS));
    let (sender, frames) = mpsc::sync_channel::<Frame>(8 * threads);
    let frames = Mutex::new(frames);
    let work = || {
        let frames = std::iter::from_fn(|| frames.lock().recv().ok());
        frames.map(|frame| (frame.number, decode(frame))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| -> Result<Vec<_>> {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        for number in 0.. {
            let Some(frame) = read_frame(&mut image, number)? else { break };
            sender.send(frame).expect("the receiver outlives the scope");
        }
        drop(sender);
        Ok(workers.into_iter().flat_map(|it| it.join().expect("decoding does not panic")).collect())
    })?;
    results.sort_unstable_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
