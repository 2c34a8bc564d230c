//! Sends memory to a socket without a copy.

use std::fs::File;
use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use ringfs_core::limits::MIB;
use rustix::pipe::{self, IoSliceRaw, PipeFlags, SpliceFlags};

/// A pipe that lends pages to sockets. It is empty between sends, so a shard needs only one.
pub struct Splicer {
    output: OwnedFd,
    input: OwnedFd,
    /// Takes what a socket had no room for.
    sink: File,
}

impl Splicer {
    /// Fails where a sandbox forbids the calls, or the user may have no more large pipes.
    pub fn new() -> io::Result<Self> {
        let (output, input) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        pipe::fcntl_setpipe_size(&input, MIB)?;
        let sink = File::options().write(true).open("/dev/null")?;
        let splicer = Self { output, input, sink };
        splicer.discard(splicer.lend(&[IoSlice::new(b"probe")])?)?;
        Ok(splicer)
    }

    /// Gives how many bytes the socket was offered, and what it did. The kernel refers to their
    /// pages until the peer has read them, which nobody can tell: they must never change again.
    /// An outer error may leave bytes in the pipe, which is then of no more use.
    pub fn send(
        &self,
        socket: &TcpStream,
        slices: &[IoSlice<'_>],
    ) -> io::Result<(usize, io::Result<usize>)> {
        let offered = self.lend(slices)?;
        let sent = pipe::splice(&self.output, None, socket, None, offered, SpliceFlags::NONBLOCK);
        self.discard(offered - sent.unwrap_or(0))?;
        Ok((offered, sent.map_err(io::Error::from)))
    }

    fn lend(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let raw: Vec<_> = slices.iter().map(|slice| IoSliceRaw::from_slice(slice)).collect();
        // SAFETY: this is the end for writing, so the kernel only reads the slices. It keeps their
        // pages alive by itself.
        Ok(unsafe { pipe::vmsplice(&self.input, &raw, SpliceFlags::NONBLOCK) }?)
    }

    fn discard(&self, mut bytes: usize) -> io::Result<()> {
        while bytes > 0 {
            bytes -=
                pipe::splice(&self.output, None, &self.sink, None, bytes, SpliceFlags::NONBLOCK)?;
        }
        Ok(())
    }
}
