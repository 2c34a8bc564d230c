//! The ringfs NameNode.
//!
//! [`state`] decides, and the rest drives it. One thread owns the state, the connections and Raft;
//! the log's syncs and the checkpoints run on others.
//!
//! | Module | Its job |
//! |---|---|
//! | `server` | Connections, and the calls of clients, DataNodes and other members |
//! | `pipeline` | Batches mutations into entries, applies entries, and answers their callers |
//! | `node` | Leadership, linearizable reads, the state's actions, and when to checkpoint |
//! | `groups` | The groups of each user, from this host's accounts |
//! | `raft` | The storage and the network that openraft asks for |
//! | `log`, `checkpoint`, `folder` | What is on disk |

mod actions;
mod checkpoint;
mod disk;
mod folder;
#[cfg(test)]
mod golden;
mod groups;
mod log;
mod node;
mod pipeline;
mod process;
mod raft;
mod rounds;
mod server;
pub mod state;

pub use folder::{init, is_initialized};
pub use process::{run, run_until};
