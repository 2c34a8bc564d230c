//! A NameNode's folder: its lock, its identity, and how it comes to hold a member.
//!
//! ```text
//! DIR/pid
//! DIR/raft/identity
//! DIR/raft/checkpoint
//! DIR/raft/log/000000000000.segment
//! DIR/raft-draft/application   before it is a member; the draft then becomes DIR/raft
//! DIR/raft-damaged-1/          what it had before it rejoined
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ClusterId, Error, LeaderId, Result, ensure, error};
use ringfs_server::folder::{At, Lock, rename, replace, sync_dir};

use crate::checkpoint::{Checkpoints, Progress};
use crate::disk::{self, archived};
use crate::log::{Entry, EntryId, Log, Member, Members, Payload, Record, Vote};
use crate::raft::NOBODY;
use crate::raft::messages::Admit;
use crate::state::{Genesis, State};

const MAGIC: &[u8; 8] = b"RNGFNAM2";
const APPLICATION_MAGIC: &[u8; 8] = b"RNGFAPP1";
const DATA: &str = "raft";
const DRAFT: &str = "raft-draft";
const IDENTITY: &str = "identity";
const APPLICATION: &str = "application";
const LOG: &str = "log";
/// Ids are random, so none is used twice. These fit in a JSON number.
const MEMBER_IDS: std::ops::Range<u64> = 1 << 47..1 << 48;
/// If the clock is behind a backup's term, the restored cluster's term passes that by this much.
const RESTORE_TERMS: u64 = 1 << 16;

archived! {
    /// What is fixed for the life of a folder.
    pub struct Identity {
        pub cluster: ClusterId,
        /// Zero, or the first term after a restore. Members of different ones never talk.
        pub incarnation: u64,
        pub member: u64,
        /// A membership that has this member. If a later one lacks it, it was removed.
        pub admitted: EntryId,
        /// Keeps the writes of this log apart from any other bytes.
        pub salt: u64,
        pub superuser: String,
    }

    /// What a NameNode keeps while it waits to become a member.
    pub struct Application {
        pub member: u64,
        pub plan: Option<Plan>,
    }

    /// An operator's word to found a cluster.
    pub struct Plan {
        pub cluster: ClusterId,
        /// The last entry of the restored checkpoint, which lies in the draft.
        pub base: Option<EntryId>,
    }
}

impl Identity {
    pub fn genesis(&self) -> Genesis {
        let pool = (self.cluster.0 % (1 << 15)) as u16;
        Genesis { cluster: self.cluster, pool, superuser: self.superuser.clone() }
    }
}

/// Whether the configured folder holds a member, or [`init`] has succeeded in it.
pub fn is_initialized(config: &NameNodeConfig) -> bool {
    let application = read_application(&config.dir.join(DRAFT));
    config.dir.join(DATA).exists() || application.is_some_and(|it| it.plan.is_some())
}

/// Lets the NameNode of the configured folder create a cluster, or changes nothing.
///
/// One of the first members needs it. If there are several, the cluster is created only when all of
/// them run with empty folders. If they have a cluster already, this NameNode joins that.
pub fn init(config: &NameNodeConfig, cluster: ClusterId) -> Result<()> {
    plan(config, Plan { cluster, base: None }, |_| Ok(()))
}

/// As [`init`], for a new incarnation of a cluster that starts from `state`. `last` is the last entry
/// that the state has applied. All its leaders are later than any earlier incarnation's.
pub fn restore(config: &NameNodeConfig, state: &State, last: Option<EntryId>) -> Result<()> {
    // Elections are far fewer than milliseconds, so terms never catch up with the clock.
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let last = last.unwrap_or_default();
    let known = last.leader.term;
    let term = if now_ms > known { now_ms } else { known.saturating_add(RESTORE_TERMS) };
    let base = Some(EntryId { leader: LeaderId { term, member: NOBODY }, index: last.index });
    plan(config, Plan { cluster: state.cluster(), base }, |draft| {
        let progress = Progress { last: base, ..Progress::default() };
        Checkpoints::open(draft, config)?.0.write(progress, state.snapshot())
    })
}

fn plan(config: &NameNodeConfig, plan: Plan, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    check_members(config)?;
    let folder = Folder::take(&config.dir)?;
    ensure!(
        !is_initialized(config),
        AlreadyExists,
        "{} holds a NameNode already; start it as it is, or choose another dir",
        config.dir.display()
    );
    fill(&folder.new_draft()?)?;
    let application = Application { member: fastrand::u64(MEMBER_IDS), plan: Some(plan) };
    if config.members.len() > 1 {
        return folder.keep(&application);
    }
    folder.found(&application, vec![Member { id: application.member, address: address(config) }])
}

fn address(config: &NameNodeConfig) -> String {
    config.advertise.clone().unwrap_or_else(|| config.bind.to_string())
}

fn check_members(config: &NameNodeConfig) -> Result<()> {
    let (members, own) = (&config.members, address(config));
    if let Some(at) = (1..members.len()).find(|&at| members[..at].contains(&members[at])) {
        return Err(error!(InvalidArgument, "members lists {} twice", members[at]));
    }
    ensure!(
        members.is_empty() || members.contains(&own),
        InvalidArgument,
        "members lacks this NameNode, {own}; add it, or set advertise"
    );
    Ok(())
}

fn read_application(draft: &Path) -> Option<Application> {
    disk::read_header(APPLICATION_MAGIC, File::open(draft.join(APPLICATION)).ok()?).ok()
}

/// Why a sole NameNode does not start.
pub fn empty(config: &NameNodeConfig) -> Error {
    error!(
        NotFound,
        "{} holds no NameNode; to create a new cluster there, run \
         `ringfs namenode --config FILE --init`",
        config.dir.display()
    )
}

/// A folder that no other process can open while this value lives.
pub struct Folder {
    dir: PathBuf,
    _lock: Lock,
}

impl Folder {
    pub fn open(config: &NameNodeConfig) -> Result<Self> {
        check_members(config)?;
        if config.members.len() <= 1 && !config.dir.exists() {
            return Err(empty(config));
        }
        Self::take(&config.dir)
    }

    fn take(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).at(dir)?;
        Ok(Self { dir: dir.into(), _lock: Lock::take(dir)? })
    }

    /// Holds the checkpoint. It exists if the folder holds a member.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(DATA)
    }

    pub fn log_dir(&self) -> PathBuf {
        self.data_dir().join(LOG)
    }

    pub fn identity(&self) -> Result<Identity> {
        let path = self.data_dir().join(IDENTITY);
        disk::read_header(MAGIC, File::open(&path).at(&path)?).at(&path)
    }

    /// The stored application or a new one. A first member must keep its id across restarts, since
    /// the cluster may have no quorum without it.
    pub fn application(&self, keep: bool) -> Result<Application> {
        if let Some(stored) = read_application(&self.dir.join(DRAFT)) {
            return Ok(stored);
        }
        let application = Application { member: fastrand::u64(MEMBER_IDS), plan: None };
        if keep {
            self.new_draft()?;
            self.keep(&application)?;
        }
        Ok(application)
    }

    fn keep(&self, application: &Application) -> Result<()> {
        let path = self.dir.join(DRAFT).join(APPLICATION);
        replace(&path, &disk::header(APPLICATION_MAGIC, application))?;
        sync_dir(&self.dir)
    }

    fn new_draft(&self) -> Result<PathBuf> {
        let draft = self.dir.join(DRAFT);
        remove_dir(&draft)?;
        fs::create_dir(&draft).at(&draft)?;
        Ok(draft)
    }

    /// Carries out the plan of an application, with these first members.
    pub fn found(&self, application: &Application, members: Vec<Member>) -> Result<()> {
        let Plan { cluster, base } = application.plan.clone().expect("a founder has a plan");
        let id = base.map_or_else(EntryId::default, |id| EntryId { index: id.index + 1, ..id });
        let vote = base.map(|_| Record::Vote(Vote { leader: id.leader, committed: false }));
        let first =
            Record::Entry(Entry { id, payload: Payload::Members(Members::voting(members)) });
        let (incarnation, member) = (id.leader.term, application.member);
        let records = [vote, base.map(Record::Purge), Some(first)];
        self.complete(
            &Admit { cluster, incarnation, member, entry: id },
            records.into_iter().flatten(),
        )
    }

    /// Makes an empty member, and sets aside what the folder held.
    pub fn join(&self, admit: &Admit) -> Result<()> {
        let data = self.data_dir();
        if data.exists() {
            let mut names = (1..).map(|number| self.dir.join(format!("{DATA}-damaged-{number}")));
            let aside = names.find(|path| !path.exists()).expect("there is a free number");
            self.new_draft()?;
            rename(&data, &aside)?;
            tracing::warn!("the damaged files are now in {}, and may be deleted", aside.display());
        }
        self.complete(admit, [])
    }

    fn complete(&self, admit: &Admit, records: impl IntoIterator<Item = Record>) -> Result<()> {
        let Admit { cluster, incarnation, member, entry: admitted } = *admit;
        let (salt, superuser) = (fastrand::u64(..), ringfs_client::process_user());
        let draft = self.dir.join(DRAFT);
        fs::create_dir_all(&draft).at(&draft)?;
        remove_dir(&draft.join(LOG))?;
        Log::create(&draft.join(LOG), salt, records)?;
        let identity = Identity { cluster, incarnation, member, admitted, salt, superuser };
        replace(&draft.join(IDENTITY), &disk::header(MAGIC, &identity))?;
        rename(&draft, &self.data_dir())?;
        // It is never read there.
        let _ = fs::remove_file(self.data_dir().join(APPLICATION));
        sync_dir(&self.dir.join(".."))
    }
}

fn remove_dir(dir: &Path) -> Result<()> {
    if dir.exists() { fs::remove_dir_all(dir).at(dir) } else { Ok(()) }
}
