//! The reading end of a copy.

use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::os::fd::AsFd;

use bytes::{Bytes, BytesMut};
use ringfs_client::{FileReader, Piece};
use ringfs_core::Result;
use ringfs_core::limits::MIB;

use super::store::{Item, Kind, Store, blocking};
use crate::failure::Context;

const CHUNK_BYTES: usize = MIB;

pub enum Source {
    /// `None` only while a read runs, or after it failed.
    Local(Option<LocalFile>),
    Cluster(Box<FileReader>),
}

/// The last chunk is marked, which saves a small file half its trips to the I/O threads.
pub struct Chunk {
    data: Data,
    pub is_last: bool,
}

enum Data {
    Local(Bytes),
    Cluster(Piece),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match &self.data {
            Data::Local(bytes) => bytes.len(),
            Data::Cluster(piece) => piece.len(),
        }
    }

    pub fn slices(&self) -> Vec<IoSlice<'_>> {
        match &self.data {
            Data::Local(bytes) => vec![IoSlice::new(bytes)],
            Data::Cluster(piece) => piece.chunks().map(IoSlice::new).collect(),
        }
    }
}

impl Source {
    pub async fn open(store: Store<'_>, item: &Item) -> Result<Self> {
        let Store::Cluster(client) = store else {
            // One byte more than the file has, so that one pass finds its end.
            let len = if item.kind == Kind::File { item.len.saturating_add(1) } else { u64::MAX };
            let chunk_bytes = len.min(CHUNK_BYTES as u64) as usize;
            let path = item.path.clone();
            let file = LocalFile { path, file: None, chunk_bytes, buffers: Default::default() };
            return Ok(Self::Local(Some(file)));
        };
        Ok(Self::Cluster(Box::new(client.open(&item.path).await?)))
    }

    pub async fn read(&mut self) -> Result<Chunk> {
        match self {
            Self::Local(slot) => {
                let mut file = slot.take().expect("a failed source is not read again");
                let (chunk, file) = blocking(move || (file.read().context(&file.path), file)).await;
                *slot = Some(file);
                chunk
            }
            Self::Cluster(reader) => {
                let data = Data::Cluster(reader.next_piece().await?.unwrap_or_default());
                Ok(Chunk { data, is_last: reader.position() >= reader.len() })
            }
        }
    }
}

/// What `-` stands for among the sources.
pub fn standard_input() -> Item {
    Item { path: "-".into(), kind: Kind::Special, len: 0, mode: 0o644, identity: (0, 0) }
}

pub struct LocalFile {
    path: String,
    file: Option<File>,
    chunk_bytes: usize,
    /// The two chunks before this one. The older is written by now, and its memory is used again.
    buffers: [Bytes; 2],
}

impl LocalFile {
    fn read(&mut self) -> io::Result<Chunk> {
        let file = match &mut self.file {
            Some(file) => file,
            None if self.path == "-" => {
                self.file.insert(io::stdin().as_fd().try_clone_to_owned()?.into())
            }
            None => self.file.insert(File::open(&self.path)?),
        };
        self.buffers.swap(0, 1);
        let recycled = std::mem::take(&mut self.buffers[0]).try_into_mut();
        let mut buffer = recycled.unwrap_or_else(|_| BytesMut::new());
        buffer.resize(self.chunk_bytes, 0);
        let mut len = 0;
        while len < buffer.len() {
            match file.read(&mut buffer[len..]) {
                Ok(0) => break,
                Ok(count) => len += count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        let is_last = len < buffer.len();
        // A file may outgrow its listed length, as those in /proc do.
        self.chunk_bytes = CHUNK_BYTES;
        self.buffers[0] = buffer.freeze();
        Ok(Chunk { data: Data::Local(self.buffers[0].slice(..len)), is_last })
    }
}
