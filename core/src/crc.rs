//! The CRC functions. Every checksum in ringfs comes from here.

use crc_fast::CrcAlgorithm;

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC of zlib, which Hadoop clients may choose.
#[inline]
pub fn crc32(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iso_hdlc(bytes)
}

/// The CRC32C of some bytes whose CRC32C is `crc`, followed by `bytes`.
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    append(CrcAlgorithm::Crc32Iscsi, crc, bytes)
}

pub fn crc32_append(crc: u32, bytes: &[u8]) -> u32 {
    append(CrcAlgorithm::Crc32IsoHdlc, crc, bytes)
}

fn append(algorithm: CrcAlgorithm, crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = crc_fast::Digest::new_with_init_state(algorithm, (!crc).into());
    digest.update(bytes);
    digest.finalize() as u32
}

/// The CRC32C of two pieces, from their own. It costs microseconds: not for a hot path.
pub fn crc32c_combine(first: u32, second: u32, second_len: u64) -> u32 {
    crc_fast::checksum_combine(CrcAlgorithm::Crc32Iscsi, first.into(), second.into(), second_len)
        as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_independent_implementation() {
        assert_eq!(crc32(b"123456789"), 0xcbf4_3926);
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..600).chain([4096, 70_001]) {
            let bytes: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            let (first, second) = bytes.split_at(rng.usize(..=len));
            let expected = crc32c::crc32c(&bytes);
            assert_eq!(crc32c(&bytes), expected);
            assert_eq!(crc32c_append(crc32c(first), second), expected);
            assert_eq!(crc32_append(crc32(first), second), crc32(&bytes));
            assert_eq!(
                crc32c_combine(crc32c(first), crc32c(second), second.len() as u64),
                expected
            );
        }
    }
}
