//! What a turn needs of a column: a cluster, and a client that loads it.

use std::time::Duration;

use ringfs_core::Result;

use crate::data::Files;
use crate::load::{Plan, Tally};
use crate::meter::Meter;

pub trait Side {
    fn run(&mut self, load: Load) -> Result<Outcome>;

    /// Starts to count the CPU time of the client and the servers.
    fn meter(&self) -> Meter;

    /// Leaves no block in memory.
    fn make_cold(&mut self) -> Result<()>;

    /// Whether blocks pass through the page cache.
    fn uses_page_cache(&self) -> bool;

    /// The run whose files are there for the next turn.
    fn kept(&mut self) -> &mut Option<u32>;

    /// Frees the blocks of the files that were removed, or waits for that.
    fn reclaim(&mut self) -> Result<()>;

    /// Deletes all files of `run`.
    fn clear(&mut self, run: u32) -> Result<()> {
        let files = Files::new(run, "all", 1, 0, Default::default());
        self.run(Load::new(Kind::Remove, files, Plan::counted(1, 1)))?;
        self.reclaim()
    }

    /// Deletes the files that the turns of a workload shared.
    fn end_case(&mut self) -> Result<()> {
        self.kept().take().map_or(Ok(()), |run| self.clear(run))
    }
}

/// What the streams do. `Loads.java` knows these names.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Each stream writes its own file.
    Write,
    Read,
    /// The same, until the time is up.
    Reread,
    Randread,
    /// One step a small file.
    WriteEach,
    ReadEach,
    Stat,
    Open,
    Rename,
    Delete,
    List,
    Hsync,
    /// Reads what the last `Hsync` wrote.
    ReadLog,
    /// Deletes all files of the run.
    Remove,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub kind: Kind,
    pub files: Files,
    pub plan: Plan,
    /// What the steps are scattered over.
    pub range: u64,
}

impl Load {
    pub fn new(kind: Kind, files: Files, plan: Plan) -> Self {
        Self { kind, files, plan, range: files.count }
    }
}

pub struct Outcome {
    pub elapsed: Duration,
    pub tally: Tally,
    /// Those that came through the short circuit.
    pub local_bytes: u64,
}
