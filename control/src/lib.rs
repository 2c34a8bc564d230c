//! The ringfs NameNode.
//!
//! [`state`] decides, and the rest drives it. One thread owns the state, the connections and Raft;
//! the log's syncs and the checkpoints run on others.
//!
//! | Module | Its job |
//! |---|---|
//! | `server` | Connections, and the calls of clients, DataNodes and other members |
//! | `pipeline` | Batches mutations into entries, applies entries, and answers their callers |
//! | `node` | Linearizable reads, the state's actions, and when to checkpoint |
//! | `office` | Elections, handovers and changes of membership |
//! | `relay` | Takes calls to the leader |
//! | `lobby` | Waits to become a member |
//! | `backup` | Streams a backup, and restores one |
//! | `groups` | The groups of each user, from this host's accounts |
//! | `raft` | The storage and the network that openraft asks for |
//! | `log`, `checkpoint`, `folder` | What is on disk |

mod actions;
mod backup;
mod checkpoint;
mod disk;
mod folder;
#[cfg(test)]
mod golden;
mod groups;
mod lobby;
mod log;
mod node;
mod office;
mod pipeline;
mod process;
mod raft;
mod relay;
mod rounds;
mod server;
pub mod state;

pub use backup::{Restored, restore};
pub use folder::{init, is_initialized};
pub use process::{run, run_until};
