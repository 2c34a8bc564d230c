//! A NameNode's folder: its lock, its identity, and the creation of a cluster.
//!
//! ```text
//! DIR/pid
//! DIR/raft/identity
//! DIR/raft/checkpoint
//! DIR/raft/log/000000000000.segment
//! ```

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ClusterId, Result, ensure, error};
use ringfs_server::folder::{At, Lock, rename, sync_dir};

use crate::disk::{self, archived};
use crate::log::{Entry, EntryId, Log, Members, Payload, Record};
use crate::state::Genesis;

const MAGIC: &[u8; 8] = b"RNGFNAM1";
const DATA: &str = "raft";
const IDENTITY: &str = "identity";
const LOG: &str = "log";

archived! {
    /// What `init` fixes for the life of a folder.
    pub struct Identity {
        pub cluster: ClusterId,
        /// The position in the configuration's `members`, from 1.
        pub member: u64,
        pub members: u64,
        /// Keeps the writes of this log apart from any other bytes.
        pub salt: u64,
        pub superuser: String,
    }
}

impl Identity {
    pub fn genesis(&self) -> Genesis {
        let pool = (self.cluster.0 % (1 << 15)) as u16;
        Genesis { cluster: self.cluster, pool, superuser: self.superuser.clone() }
    }
}

/// Whether [`init`] has succeeded in the configured folder.
pub fn is_initialized(config: &NameNodeConfig) -> bool {
    config.dir.join(DATA).exists()
}

/// Makes the configured folder a first member of a new cluster, or changes nothing.
///
/// Every first member is given the same `cluster`, and lists the same `members` in the same order.
pub fn init(config: &NameNodeConfig, cluster: ClusterId) -> Result<()> {
    let (member, members) = position(config)?;
    let dir = &config.dir;
    fs::create_dir_all(dir).at(dir)?;
    let _lock = Lock::take(dir)?;
    ensure!(
        !is_initialized(config),
        AlreadyExists,
        "{} holds a NameNode already; start it without --init, or choose another dir",
        dir.display()
    );
    let draft = dir.join(format!("{DATA}-draft"));
    if draft.exists() {
        fs::remove_dir_all(&draft).at(&draft)?;
    }
    fs::create_dir(&draft).at(&draft)?;

    let (salt, superuser) = (fastrand::u64(..), ringfs_client::process_user());
    let all: Vec<u64> = (1..=members).collect();
    let payload = Payload::Members(Members { voters: vec![all.clone()], all });
    Log::create(
        &draft.join(LOG),
        salt,
        [Record::Entry(Entry { id: EntryId::default(), payload })],
    )?;
    let header = disk::header(MAGIC, &Identity { cluster, member, members, salt, superuser });
    let path = draft.join(IDENTITY);
    let mut file = File::create(&path).at(&path)?;
    file.write_all(&header).and_then(|()| file.sync_all()).at(&path)?;
    sync_dir(&draft)?;
    rename(&draft, &dir.join(DATA))?;
    sync_dir(&dir.join(".."))
}

/// The configured member's number, and the number of members.
fn position(config: &NameNodeConfig) -> Result<(u64, u64)> {
    let members = &config.members;
    if members.is_empty() {
        return Ok((1, 1));
    }
    if let Some(at) = (1..members.len()).find(|&at| members[..at].contains(&members[at])) {
        return Err(error!(InvalidArgument, "members lists {} twice", members[at]));
    }
    let own = config.advertise.clone().unwrap_or_else(|| config.bind.to_string());
    let at = members.iter().position(|member| *member == own).ok_or_else(|| {
        error!(InvalidArgument, "members lacks this NameNode, {own}; add it, or set advertise")
    })?;
    Ok((at as u64 + 1, members.len() as u64))
}

/// An initialized folder, which no other process can open while this value lives.
pub struct Folder {
    pub identity: Identity,
    dir: PathBuf,
    _lock: Lock,
}

impl Folder {
    pub fn open(config: &NameNodeConfig) -> Result<Self> {
        let dir = config.dir.clone();
        ensure!(
            is_initialized(config),
            NotFound,
            "{} holds no NameNode; to create a new cluster there, run \
             `ringfs namenode --config FILE --init`",
            dir.display()
        );
        let _lock = Lock::take(&dir)?;
        let path = dir.join(DATA).join(IDENTITY);
        let identity: Identity =
            disk::read_header(MAGIC, File::open(&path).at(&path)?).at(&path)?;
        let (member, members) = position(config)?;
        ensure!(
            (member, members) == (identity.member, identity.members),
            InvalidArgument,
            "{} belongs to NameNode {} of {}, but the configuration makes it {member} of \
             {members}; restore the length and the order of members",
            dir.display(),
            identity.member,
            identity.members
        );
        Ok(Self { identity, dir, _lock })
    }

    /// Holds the checkpoint.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(DATA)
    }

    pub fn log_dir(&self) -> PathBuf {
        self.data_dir().join(LOG)
    }
}
