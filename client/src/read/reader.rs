//! The public face of reading.

use std::fmt;

use ringfs_core::{Result, ensure};
use ringfs_rpc::name::Attributes;

use super::OpenFile;
use super::ahead::ReadAhead;
use crate::Piece;

/// Reads one file, from [`Client::open`](crate::Client::open).
///
/// Every byte is verified, and a replica that fails, hangs or is corrupt gives way to another.
/// The reader sees the length that the file had when it was opened, and follows it through renames.
/// A call that fails or is dropped leaves the position as it was.
pub struct FileReader {
    file: OpenFile,
    position: u64,
    /// The bytes at `position` that have arrived.
    current: Piece,
    ahead: ReadAhead,
}

impl FileReader {
    pub(crate) fn new(file: OpenFile) -> Self {
        Self { file, position: 0, current: Piece::default(), ahead: ReadAhead::default() }
    }

    /// The bytes that this reader can read.
    pub fn len(&self) -> u64 {
        self.file.len()
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The file's attributes when it was opened.
    pub fn attributes(&self) -> &Attributes {
        &self.file.attributes
    }

    /// Where the next [`read`](Self::read) starts.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Moves to `position`. Past the end, reads give nothing. A short move forward keeps the bytes
    /// that were read ahead.
    pub fn seek(&mut self, position: u64) {
        let kept = position.checked_sub(self.position);
        let all = self.current.len() as u64;
        self.current.advance(kept.map_or(all, |skipped| skipped.min(all)) as usize);
        self.position = position;
    }

    /// Catches up with a file that has changed since it was opened, and gives its length.
    pub async fn refresh(&mut self) -> Result<u64> {
        *self = Self { position: self.position, ..Self::new(self.file.reopen().await?) };
        Ok(self.len())
    }

    /// Reads some bytes into `out`, and gives their number: zero only at the end of the file, or
    /// if `out` is empty.
    pub async fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        self.fill(out.len() as u64).await?;
        let count = self.current.copy_to(out);
        self.seek(self.position + count as u64);
        Ok(count)
    }

    /// The next bytes without a copy, or `None` at the end of the file.
    pub async fn next_piece(&mut self) -> Result<Option<Piece>> {
        self.fill(u64::MAX).await?;
        let piece = std::mem::take(&mut self.current);
        self.position += piece.len() as u64;
        Ok((!piece.is_empty()).then_some(piece))
    }

    /// The rest of the file.
    pub async fn read_to_end(&mut self) -> Result<Vec<u8>> {
        let (mut out, rest) = (Vec::new(), self.len().saturating_sub(self.position));
        ensure!(
            usize::try_from(rest).is_ok_and(|rest| out.try_reserve_exact(rest).is_ok()),
            InvalidArgument,
            "{rest} bytes of {} do not fit in memory; read them in parts",
            self.file.path
        );
        self.visit(self.position, rest, |piece| piece.append_to(&mut out)).await?;
        self.seek(self.position + rest);
        Ok(out)
    }

    /// Fills `out` from `offset`, and gives the number of bytes: fewer only at the end of the file.
    /// Any number of these may run at once, and none moves the position.
    pub async fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let mut count = 0;
        let len = out.len() as u64;
        self.visit(offset, len, |piece| count += piece.copy_to(&mut out[count..])).await?;
        Ok(count)
    }

    /// Up to `len` bytes at `offset`, from one call and without a copy. The piece stops at the end
    /// of a block and at 992 KiB, and is empty at the end of the file.
    pub async fn piece_at(&self, offset: u64, len: usize) -> Result<Piece> {
        let end = offset.saturating_add(len as u64).min(self.len());
        if offset >= end {
            return Ok(Piece::default());
        }
        let span = self.file.span(offset, end).await?;
        if let Some(piece) = self.file.mapped(&span, end - offset).await {
            return Ok(piece);
        }
        self.file.receive(&span, self.file.send(&span)).await
    }

    /// Passes the pieces of a range to `take`, in order.
    async fn visit(&self, mut offset: u64, len: u64, mut take: impl FnMut(&Piece)) -> Result<()> {
        let end = offset.saturating_add(len).min(self.len());
        let mut ahead = ReadAhead::default();
        while offset < end {
            let piece = ahead.next(&self.file, offset, end - offset, end).await?;
            offset += piece.len() as u64;
            take(&piece);
        }
        Ok(())
    }

    async fn fill(&mut self, wanted: u64) -> Result<()> {
        if self.current.is_empty() && self.position < self.len() && wanted > 0 {
            self.current = self.ahead.next(&self.file, self.position, wanted, self.len()).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileReader")
            .field("path", &self.file.path)
            .field("position", &self.position)
            .field("len", &self.len())
            .finish()
    }
}
