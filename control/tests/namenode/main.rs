//! NameNodes on threads of this process, with real sockets and real files.

mod hadoop;
mod harness;
mod members;
mod recovery;
mod sole;
mod wire;
