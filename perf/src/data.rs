//! The names and the bytes of the files.
//!
//! Each 4 KiB page starts with a tag drawn from its file and its position, and goes on with fixed
//! random bytes. Making data is thus one store a page, and checking it one comparison.

use std::sync::LazyLock;

use ringfs_client::{Client, CreateOptions, Piece};
use ringfs_core::{Result, ensure};

pub const PAGE_BYTES: usize = 4096;
const TAG_BYTES: usize = 8;
/// Of a stream, one page in this many is compared whole, and of the others only the tag. The
/// client has checked every byte against its writer's CRC already.
const SAMPLE_PAGES: u64 = 16;
const FILES_A_DIRECTORY: u64 = 10_000;

static FILLER: LazyLock<[u8; PAGE_BYTES]> = LazyLock::new(|| {
    let mut page = [0; PAGE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut page);
    page
});

/// A set of numbered files of one length.
#[derive(Clone, Copy)]
pub struct Files {
    /// Names the folder that holds everything of one run.
    pub run: u32,
    pub set: &'static str,
    pub count: u64,
    pub len: u64,
    pub create: CreateOptions,
    pub per_directory: u64,
}

impl Files {
    pub fn new(run: u32, set: &'static str, count: u64, len: u64, create: CreateOptions) -> Self {
        Self { run, set, count, len, create, per_directory: FILES_A_DIRECTORY }
    }

    pub fn root(run: u32) -> String {
        format!("/dfsperf-{run:08x}")
    }

    /// The directory above all of the set.
    pub fn top(&self) -> String {
        format!("{}/{}", Self::root(self.run), self.set)
    }

    pub fn directory(&self, file: u64) -> String {
        let mut path = self.path(file);
        path.truncate(path.len() - Self::name(file).len() - 1);
        path
    }

    /// Twenty bytes, in the order of the numbers.
    pub fn name(file: u64) -> String {
        format!("part-{file:015}")
    }

    pub fn path(&self, file: u64) -> String {
        // One call, since this runs for every operation.
        let (run, set, directory) = (self.run, self.set, file / self.per_directory);
        format!("/dfsperf-{run:08x}/{set}/{directory}/part-{file:015}")
    }

    /// The bytes of a small file.
    pub fn content(&self, file: u64) -> Vec<u8> {
        let mut buffer = buffer(self.len as usize);
        self.tag(file, 0, &mut buffer);
        buffer
    }

    /// Writes a small file.
    pub async fn write(self, client: Client, file: u64) -> Result<()> {
        client.write(&self.path(file), &self.content(file), &self.create).await
    }

    pub async fn stat(self, client: Client, file: u64) -> Result<()> {
        self.check_len(file, client.stat(&self.path(file)).await?.attributes.len)
    }

    /// Reads a small file, and compares all its bytes.
    pub async fn read(self, client: Client, file: u64) -> Result<()> {
        let bytes = client.read(&self.path(file)).await?;
        self.check_len(file, bytes.len() as u64)?;
        self.check(file, 0, &bytes, 1)
    }

    /// Turns a [`buffer`] into the bytes at `offset`, where a page starts.
    pub fn tag(&self, file: u64, offset: u64, buffer: &mut [u8]) {
        for (page, bytes) in (offset / PAGE_BYTES as u64..).zip(buffer.chunks_mut(PAGE_BYTES)) {
            bytes[..TAG_BYTES].copy_from_slice(&self.page_tag(file, page));
        }
    }

    pub fn check_len(&self, file: u64, len: u64) -> Result<()> {
        ensure!(len == self.len, Corrupt, "{} has {len} bytes, not {}", self.path(file), self.len);
        Ok(())
    }

    /// Compares every byte of a piece of one page, and samples a longer one.
    pub fn check_piece(&self, file: u64, mut offset: u64, piece: &Piece) -> Result<()> {
        let sample = sample(piece.len());
        piece.chunks().try_for_each(|chunk| {
            let start = offset;
            offset += chunk.len() as u64;
            self.check(file, start, chunk, sample)
        })
    }

    /// The same for bytes that lie together.
    pub fn check_bytes(&self, file: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        self.check(file, offset, bytes, sample(bytes.len()))
    }

    /// Compares every tag, and the rest of one page in `sample`.
    fn check(&self, file: u64, mut offset: u64, mut bytes: &[u8], sample: u64) -> Result<()> {
        while !bytes.is_empty() {
            let (page, at) = (offset / PAGE_BYTES as u64, offset as usize % PAGE_BYTES);
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - at));
            let (tag, filler) = part.split_at(part.len().min(TAG_BYTES.saturating_sub(at)));
            ensure!(
                self.page_tag(file, page)[at.min(TAG_BYTES)..].starts_with(tag)
                    && (page % sample != 0 || FILLER[at + tag.len()..].starts_with(filler)),
                Corrupt,
                "{} has wrong bytes in the page at offset {offset}",
                self.path(file)
            );
            (offset, bytes) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }

    fn page_tag(&self, file: u64, page: u64) -> [u8; TAG_BYTES] {
        let set = self
            .set
            .bytes()
            .fold(u64::from(self.run), |sum, byte| sum.rotate_left(7) ^ u64::from(byte));
        ((set ^ file).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ page).to_le_bytes()
    }
}

fn sample(len: usize) -> u64 {
    if len > PAGE_BYTES { SAMPLE_PAGES } else { 1 }
}

/// Pages that lack only their tags.
pub fn buffer(len: usize) -> Vec<u8> {
    let mut buffer = FILLER.repeat(len.div_ceil(PAGE_BYTES));
    buffer.truncate(len);
    buffer
}

/// Visits each number below `count` once, far from the last, and then starts again.
#[derive(Clone, Copy)]
pub struct Scatter {
    pub count: u64,
    pub stride: u64,
}

impl Scatter {
    pub fn new(count: u64) -> Self {
        fn gcd(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { gcd(b, a % b) }
        }
        // Steps of the golden ratio spread any prefix evenly.
        let mut strides = (count as f64 * 0.618_033_988_75) as u64..;
        let stride = strides.find(|&stride| gcd(stride, count) == 1).expect("count + 1 will do");
        Self { count, stride }
    }

    pub fn nth(self, step: u64) -> u64 {
        (u128::from(step) * u128::from(self.stride) % u128::from(self.count)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_three() -> (Files, Vec<u8>) {
        let files = Files::new(1, "set", 4, 3 * PAGE_BYTES as u64, CreateOptions::default());
        let mut bytes = buffer(3 * PAGE_BYTES);
        files.tag(3, 0, &mut bytes);
        (files, bytes)
    }

    #[test]
    fn right_bytes_pass_from_any_offset() {
        let (files, bytes) = file_three();
        for start in 0..bytes.len() {
            for end in [start + 3, start + 5000].map(|end| end.min(bytes.len())) {
                assert_eq!(files.check(3, start as u64, &bytes[start..end], 1), Ok(()));
            }
        }
    }

    #[test]
    fn any_changed_byte_fails() {
        let (files, mut bytes) = file_three();
        for at in 0..bytes.len() {
            bytes[at] ^= 1;
            assert!(files.check(3, 0, &bytes, 1).is_err(), "{at}");
            bytes[at] ^= 1;
        }
    }

    #[test]
    fn a_page_from_elsewhere_fails_even_when_sampled() {
        let (files, bytes) = file_three();
        let (offset, page) = (PAGE_BYTES as u64, &bytes[PAGE_BYTES..][..PAGE_BYTES]);
        assert_eq!(files.check(3, offset, page, SAMPLE_PAGES), Ok(()));
        assert!(files.check(2, offset, page, SAMPLE_PAGES).is_err());
        assert!(files.check(3, 2 * offset, page, SAMPLE_PAGES).is_err());
        assert!(Files { set: "other", ..files }.check(3, offset, page, SAMPLE_PAGES).is_err());
    }

    #[test]
    fn the_parts_of_a_path_agree() {
        let (files, _) = file_three();
        let directory = format!("{}/set/12", Files::root(1));
        assert_eq!(files.directory(123_456), directory);
        assert_eq!(files.path(123_456), format!("{directory}/{}", Files::name(123_456)));
        assert_eq!(Files::name(123_456).len(), 20);
    }

    #[test]
    fn a_scatter_is_a_permutation() {
        for count in 1..300 {
            let mut seen: Vec<u64> = (0..count).map(|step| Scatter::new(count).nth(step)).collect();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..count));
        }
    }
}
