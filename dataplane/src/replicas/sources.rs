//! Puts a block together from the good cells of its replicas.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use ringfs_core::{CellFormat, Error, ErrorKind, Result, ensure, error};
use ringfs_nvme::{Buffer, Store};
use ringfs_rpc::data::{Cells, NodeAddress, Read};
use ringfs_rpc::repair::{ClosedBlock, Lend};

use super::damage::is_damage;
use super::drafts::Draft;
use super::{PIECE_BYTES, Replicas, Work};

/// The pieces that are asked for at once.
const WINDOW: usize = 4;
pub(super) const WINDOW_BYTES: u64 = WINDOW as u64 * PIECE_BYTES;

/// Verified cells, and where their data ends.
type Run = (u64, Buffer);

pub(super) struct Sources<'a, L> {
    replicas: &'a Replicas,
    block: ClosedBlock,
    nodes: &'a [NodeAddress],
    lend: L,
    /// `None` for work that does not give way.
    pace: Option<Work>,
    /// Why a source is not asked again. The last is the node's own replica.
    lost: Vec<OnceCell<Error>>,
    /// Fixed by the first good cell.
    format: Cell<Option<CellFormat>>,
}

impl<'a, L: AsyncFn(&NodeAddress, Lend) -> Result<(Cells, Buffer)>> Sources<'a, L> {
    pub fn new(
        replicas: &'a Replicas,
        block: ClosedBlock,
        nodes: &'a [NodeAddress],
        lend: L,
        pace: Option<Work>,
    ) -> Self {
        let lost = vec![OnceCell::new(); nodes.len() + 1];
        Self { replicas, block, nodes, lend, pace, lost, format: Cell::new(None) }
    }

    /// Gives a complete draft.
    pub async fn copy_to(&self, store: &Rc<Store>) -> Result<Draft> {
        let ClosedBlock { id, len, .. } = self.block;
        let (start, mut first) = self.run(0, len.min(PIECE_BYTES)).await?;
        let format = self.format.get().expect("a run has a format");
        let mut draft = Draft::new(store, id, format, len);
        let copied = async {
            draft.writer.append(start, &mut first).await?;
            drop(first);
            let step = format.cell_floor(PIECE_BYTES);
            let pieces = (start..len).step_by(step as usize).map(|at| at..len.min(at + step));
            let mut pieces = pin!(stream::iter(pieces).map(|it| self.piece(it)).buffered(WINDOW));
            while let Some(runs) = pieces.next().await {
                for (end, mut cells) in runs? {
                    draft.writer.append(end, &mut cells).await?;
                }
            }
            Ok(())
        };
        match copied.await {
            Ok(()) => Ok(draft),
            Err(cause) => {
                draft.writer.close().await;
                Err(cause)
            }
        }
    }

    async fn piece(&self, mut rest: Range<u64>) -> Result<Vec<Run>> {
        let (mut runs, mut stride) = (Vec::new(), u64::MAX);
        while !rest.is_empty() {
            let (end, cells) = self.run(rest.start, stride.min(rest.end - rest.start)).await?;
            // Near damage, or from a busy source, most of a long answer would be wasted.
            (stride, rest.start) = (2 * (end - rest.start), end);
            runs.push((end, cells));
        }
        Ok(runs)
    }

    /// At least one cell from `offset`, and at most those that cover `len` bytes.
    async fn run(&self, offset: u64, len: u64) -> Result<Run> {
        let len = match self.pace {
            Some(work) => self.replicas.host.turn(work, len).await,
            None => len,
        };
        let mut has_met_damage = false;
        for (source, lost) in self.lost.iter().enumerate().filter(|(_, it)| it.get().is_none()) {
            let mut outcome = self.ask(source, offset, len).await;
            // A bad sector, or the end of a short replica, may lie past the first cell.
            let may_begin =
                |it: &Error| matches!(it.kind, ErrorKind::Io | ErrorKind::MissingReplica);
            if len > 1 && outcome.as_ref().is_err_and(may_begin) {
                outcome = self.ask(source, offset, 1).await;
            }
            match outcome {
                Ok(run) => return Ok(run),
                Err(cause) if is_damage(&cause) => has_met_damage = true,
                Err(cause) if cause.kind == ErrorKind::MissingReplica => {}
                Err(cause) => drop(lost.set(cause)),
            }
        }
        let (block, mut lost) = (self.block.id, self.lost.iter().filter_map(OnceCell::get));
        Err(match lost.find(|cause| cause.kind != ErrorKind::StaleStamp) {
            Some(unheard) => unheard.clone().context(format_args!("a source of block {block}")),
            None if has_met_damage => {
                error!(Corrupt, "no copy of block {block} is good at offset {offset}")
            }
            None => error!(MissingReplica, "no source has block {block} at offset {offset}"),
        })
    }

    /// The good cells with which one source's answer starts.
    async fn ask(&self, source: usize, offset: u64, len: u64) -> Result<Run> {
        let ClosedBlock { id: block, stamp, len: block_len } = self.block;
        let read = Read { block, stamp, offset, len: len as u32 };
        let (found, cells) = match self.nodes.get(source) {
            Some(node) => (self.lend)(node, Lend { read }).await?,
            None => self.read_own(read).await?,
        };
        let format = found.format;
        format.check()?;
        ensure!(
            found.offset == offset
                && format.encoded_len(found.len.into()) == cells.len() as u64
                && self.format.get().is_none_or(|known| known == format),
            Protocol,
            "it gave other cells than were asked for"
        );
        // A short last cell is of use only if it ends where the block does.
        let end = found.data().end;
        let end = if end == block_len { end } else { format.cell_floor(end.min(block_len)) };
        let mut len = end.min(format.cover(offset..offset + len, block_len).end) - offset;
        ensure!(len > 0 || block_len == 0, MissingReplica, "its replica has another length");

        let verify = |part: Range<u64>| {
            let bytes =
                format.encoded_len(part.start) as usize..format.encoded_len(part.end) as usize;
            format.verify(block, offset + part.start, part.end - part.start, &cells[bytes])
        };
        if let Err(cause) = verify(0..len) {
            let cell = format.cell_data();
            let mut starts = (0..len).step_by(cell as usize);
            let bad = starts.find(|at| verify(*at..len.min(at + cell)).is_err());
            len = bad.filter(|at| *at > 0).ok_or(cause)?;
        }
        self.format.set(Some(format));
        Ok((offset + len, cells.slice(0..format.encoded_len(len) as usize)))
    }

    async fn read_own(&self, read: Read) -> Result<(Cells, Buffer)> {
        let (own, _) = self.replicas.describe(read.block, read.stamp, 0)?;
        ensure!(own.stamp == read.stamp, StaleStamp, "block {} has changed here", read.block);
        self.replicas.read_to_copy(read).await
    }
}
