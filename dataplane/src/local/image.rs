//! The bytes of a memory replica, and how clients learn that they are revoked.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use ringfs_client::Mapping;
use ringfs_core::limits::KIB;
use ringfs_core::{CellFormat, Result, ensure, error};
use ringfs_hadoop::transfer::short_circuit::{HEADER_BYTES, header};
use ringfs_rpc::repair::ClosedBlock;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::slots::Slot;

/// Blocks under this size get only half of the places on the board. The rest lie on the heap, and
/// are served over TCP.
pub const SMALL_BYTES: u64 = 64 * KIB as u64;
const PAGE: u64 = 4096;
/// For the records of one replica, in the kernel and here.
const OVERHEAD_BYTES: u64 = 512;

/// A file in memory, whose length is fixed.
pub fn memory_file(name: &str, len: usize) -> io::Result<File> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(len as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

/// A word for each replica that has descriptors, which native clients map and cannot write.
pub struct Board {
    pub file: File,
    words: Mapping,
    /// The free places, and the last serial.
    free: Mutex<(Vec<u32>, u64)>,
}

impl Board {
    pub fn new(places: u32) -> io::Result<Arc<Self>> {
        let len = places as usize * size_of::<u64>();
        let file = memory_file("ringfs-board", len)?;
        let words = Mapping::new(&file, len, true)?;
        fcntl_add_seals(&file, SealFlags::FUTURE_WRITE | SealFlags::SEAL)?;
        Ok(Arc::new(Self { file, words, free: Mutex::new(((0..places).rev().collect(), 0)) }))
    }

    fn take(self: &Arc<Self>, block_len: u64) -> Option<Place> {
        let (free, serial) = &mut *self.free.lock();
        let spared = if block_len < SMALL_BYTES { self.words.words().len() / 2 } else { 0 };
        let index = (free.len() > spared && block_len > 0).then(|| free.pop())??;
        *serial += 1;
        self.words.words()[index as usize].store(*serial, SeqCst);
        Some(Place { board: self.clone(), index, serial: *serial })
    }
}

pub struct Place {
    board: Arc<Board>,
    pub index: u32,
    pub serial: u64,
}

impl Place {
    fn clear(&self) {
        self.board.words.words()[self.index as usize].store(0, SeqCst);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.clear();
        self.board.free.lock().0.push(self.index);
    }
}

/// What is shared: the bytes, and a header with the CRCs.
pub struct Files {
    pub place: Place,
    pub data: File,
    pub sums: File,
}

/// An image that is being filled.
pub struct Draft {
    block: ClosedBlock,
    format: CellFormat,
    files: Option<Files>,
    /// Used if there are no files.
    data: Vec<u8>,
    sums: Vec<u8>,
}

/// What a replica of `len` bytes takes of the budget.
pub fn footprint(format: CellFormat, len: u64) -> u64 {
    let sums = (HEADER_BYTES + format.sums_len(len as usize)) as u64;
    len.next_multiple_of(PAGE) + sums.next_multiple_of(PAGE) + OVERHEAD_BYTES
}

impl Draft {
    /// It takes a while, and so does `finish`.
    pub fn new(board: &Arc<Board>, block: ClosedBlock, format: CellFormat) -> Result<Self> {
        let (len, sums_len) = (block.len as usize, format.sums_len(block.len as usize));
        let create = |place| {
            let data = memory_file(&format!("ringfs-block-{}", block.id), len)?;
            Mapping::use_huge_pages(&data, len)?;
            let mut sums = memory_file("ringfs-sums", HEADER_BYTES + sums_len)?;
            sums.write_all(&header(format))?;
            io::Result::Ok(Files { place, data, sums })
        };
        let files = board.take(block.len).map(create).transpose()?;
        ensure!(
            files.is_some() || block.len < SMALL_BYTES,
            NoSpace,
            "the node has no descriptors for more memory replicas; raise `ulimit -n`"
        );
        let heap = |len| Vec::with_capacity(if files.is_some() { 0 } else { len });
        Ok(Self { block, format, data: heap(len), sums: heap(sums_len), files })
    }

    /// Adds the next cells, which are verified.
    pub fn append(&mut self, part: Range<u64>, cells: &[u8]) -> Result<()> {
        let data = self.format.data(cells, 0..(part.end - part.start) as usize);
        let sums = self.format.sums(self.block.id, part.start, cells).flat_map(u32::to_be_bytes);
        let Some(files) = &mut self.files else {
            data.for_each(|piece| self.data.extend_from_slice(piece));
            self.sums.extend(sums);
            return Ok(());
        };
        let mut pieces: Vec<_> = data.map(IoSlice::new).collect();
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let count = files.data.write_vectored(rest)?;
            ensure!(count > 0, Io, "shared memory takes no more bytes");
            IoSlice::advance_slices(&mut rest, count);
        }
        Ok(files.sums.write_all(&sums.collect::<Vec<_>>())?)
    }

    /// Seals the files.
    pub fn finish(self) -> Result<Image> {
        let Self { block, format, files, data, sums } = self;
        let seal = |file: &File| {
            fcntl_add_seals(file, SealFlags::WRITE | SealFlags::SEAL)?;
            Mapping::new(file, file.metadata()?.len() as usize, false)
        };
        let content = match files {
            Some(files) => {
                let mapped = seal(&files.data).and_then(|data| Ok((data, seal(&files.sums)?)));
                let (data, sums) = mapped.map_err(|it| error!(Io, "cannot map a block: {it}"))?;
                Content::Shared { data, sums, files }
            }
            None => Content::Heap { data, sums },
        };
        Ok(Image { block, format, content, slots: Mutex::new(Some(Vec::new())) })
    }
}

enum Content {
    Shared { data: Mapping, sums: Mapping, files: Files },
    Heap { data: Vec<u8>, sums: Vec<u8> },
}

/// A verified copy of a closed block, which never changes. Each client that maps it holds it.
pub struct Image {
    pub block: ClosedBlock,
    pub format: CellFormat,
    content: Content,
    /// Those of Hadoop's clients. `None` once it is revoked.
    slots: Mutex<Option<Vec<Slot>>>,
}

impl Image {
    pub fn data(&self) -> &[u8] {
        match &self.content {
            // SAFETY: the file is sealed against writes.
            Content::Shared { data, .. } => unsafe { data.bytes() },
            Content::Heap { data, .. } => data,
        }
    }

    pub fn sums(&self) -> &[u8] {
        match &self.content {
            // SAFETY: the file is sealed against writes.
            Content::Shared { sums, .. } => &(unsafe { sums.bytes() })[HEADER_BYTES..],
            Content::Heap { sums, .. } => sums,
        }
    }

    pub fn files(&self) -> Option<&Files> {
        match &self.content {
            Content::Shared { files, .. } => Some(files),
            Content::Heap { .. } => None,
        }
    }

    /// Lets `slot` follow this image, unless it is revoked.
    pub fn attach(&self, slot: &Slot) -> bool {
        let mut slots = self.slots.lock();
        slots.as_mut().map(|slots| slots.push(slot.anchorable())).is_some()
    }

    pub fn detach(&self, slot: &Slot) {
        self.slots.lock().iter_mut().for_each(|slots| slots.retain(|it| it != slot));
    }

    /// When it returns, every client sees that the image is no longer current.
    pub fn revoke(&self) {
        self.files().inspect(|files| files.place.clear());
        self.slots.lock().take().iter().flatten().for_each(Slot::revoke);
    }
}

#[cfg(test)]
mod tests {
    use ringfs_core::{BlockId, Stamp};

    use super::*;

    #[test]
    fn small_blocks_leave_descriptors_for_large_ones() {
        let (board, format) = (Board::new(4).unwrap(), CellFormat::default());
        let load = |len: u64| {
            let block = ClosedBlock { id: BlockId::new(1, 1), stamp: Stamp(1), len };
            let data: Vec<u8> = (0..len).map(|at| at as u8).collect();
            let mut draft = Draft::new(&board, block, format)?;
            draft.append(0..len, &format.encode(block.id, 0, &data))?;
            let image = draft.finish()?;
            let sums = data.chunks(512).flat_map(|it| format.kind.sum(it).to_be_bytes());
            assert!(image.data() == data && sums.eq(image.sums().iter().copied()));
            Result::<_>::Ok(image)
        };
        let mut images: [Option<Image>; 5] =
            [700, 700, 700, SMALL_BYTES, SMALL_BYTES].map(|it| load(it).unwrap().into());
        let is_shared = |image: &Option<Image>| image.as_ref().unwrap().files().is_some();
        assert_eq!(images.each_ref().map(is_shared), [true, true, false, true, true]);
        assert!(load(SMALL_BYTES).is_err_and(|it| it.message.contains("ulimit")));
        images[0] = None;
        assert!(load(SMALL_BYTES).is_ok());
    }
}
