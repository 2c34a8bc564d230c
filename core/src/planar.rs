//! The *planar* form of a run of cells: all their checksums, and apart from them all their data.
//!
//! The kernel sends from memory without a copy only if the bytes are contiguous, and Hadoop's
//! packets have this form. The checksums are masked as they are in cells.

use crate::cells::CRC_BYTES;
use crate::{BlockId, CellFormat, Result, ensure};

impl CellFormat {
    /// The size of the checksums of `len` bytes of data.
    pub fn sums_len(self, len: usize) -> usize {
        len.div_ceil(self.chunk_bytes as usize) * CRC_BYTES
    }

    /// The data and the checksums of each of `cells`, which hold `len` bytes of data.
    pub fn split(self, cells: &[u8], len: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        let places = self.places(0..len).map(move |data| (self.sums_len(data.len()), data));
        places.map(|(sums, data)| (&cells[data.clone()], &cells[data.end..][..sums]))
    }

    /// Fills `cells` from `sums`, and from pieces of data that each start on a cell.
    pub fn interleave(self, mut sums: &[u8], data: &[impl AsRef<[u8]>], mut cells: &mut [u8]) {
        for data in data.iter().flat_map(|it| it.as_ref().chunks(self.cell_data() as usize)) {
            let own = sums.split_off(..self.sums_len(data.len())).expect("each chunk has a sum");
            for part in [data, own] {
                cells.split_off_mut(..part.len()).expect("they fit").copy_from_slice(part);
            }
        }
    }

    /// The CRCs that the writer computed, of the chunks from `position` on.
    pub fn unmask(self, block: BlockId, position: u64, sums: &[u8]) -> impl Iterator<Item = u32> {
        let mut mask = self.masker(block, position);
        sums.as_chunks().0.iter().map(move |it| u32::from_le_bytes(mask(u32::from_le_bytes(*it))))
    }

    /// Checks that `data` is that of `block` at `position`, where a chunk starts.
    pub fn verify_planar(
        self,
        block: BlockId,
        position: u64,
        sums: &[u8],
        data: &[u8],
    ) -> Result<()> {
        let len = data.len();
        ensure!(sums.len() == self.sums_len(len), Protocol, "{len} bytes lack their checksums");
        let chunks = data.chunks(self.chunk_bytes as usize);
        for (number, (chunk, sum)) in chunks.zip(self.unmask(block, position, sums)).enumerate() {
            ensure!(
                self.kind.sum(chunk) == sum,
                Corrupt,
                "block {block} fails its checksum at offset {}",
                position + number as u64 * u64::from(self.chunk_bytes)
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_survive_the_planar_form_and_any_flip_is_caught() {
        let block = BlockId::new(1, 7);
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let chunk_bytes = [16, 100, 512, 5000][rng.usize(..4)];
            let format = CellFormat { chunk_bytes, ..CellFormat::default() };
            let mut data: Vec<u8> = (0..rng.usize(1..20_000)).map(|_| rng.u8(..)).collect();
            let offset = format.cell_data() * rng.u64(..9);
            let cells = format.encode(block, offset, &data);
            let (pieces, sums): (Vec<_>, Vec<_>) = format.split(&cells, data.len()).unzip();
            let (sums, mut again) = (sums.concat(), vec![0; cells.len()]);
            format.interleave(&sums, &pieces, &mut again);
            assert!(again == cells && pieces.concat() == data);
            assert!(format.unmask(block, offset, &sums).eq(format.sums(block, offset, &cells)));
            assert_eq!(format.verify_planar(block, offset, &sums, &data), Ok(()));
            assert!(format.verify_planar(BlockId::new(1, 8), offset, &sums, &data).is_err());
            assert!(format.verify_planar(block, offset, &sums[CRC_BYTES..], &data).is_err());
            let at = rng.usize(..data.len());
            data[at] ^= 1 << rng.u8(..8);
            assert!(format.verify_planar(block, offset, &sums, &data).is_err());
        }
    }
}
