//! Who this DataNode is, and whom it obeys. It is a small TOML file in the node's folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use ringfs_core::config::to_toml;
use ringfs_core::{ClusterId, LeaderId, NodeId, Result, ensure, error};
use ringfs_server::folder::{self, At};
use serde::{Deserialize, Serialize};

const FILE: &str = "identity.toml";
/// Room kept beside the file, so that it can be replaced on a full disk.
const SPARE: &str = "identity.spare";
const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Facts {
    version: u32,
    node: NodeId,
    /// Fixed by the first NameNode that answers.
    cluster: Option<ClusterId>,
    /// Those that it has used. If one is missing, it has failed.
    devices: Vec<PathBuf>,
    /// The latest that gave orders.
    leader: LeaderId,
    namenodes: Membership,
}

/// The latest list of the NameNodes that any of them has given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Membership {
    pub version: (u64, u64),
    pub addresses: Vec<String>,
}

pub struct Identity {
    path: PathBuf,
    facts: Mutex<Facts>,
}

impl Identity {
    /// Reads it, or makes a new one.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let facts = match fs::read_to_string(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let (node, (cluster, devices, leader, namenodes)) =
                    (NodeId(fastrand::u64(..)), Default::default());
                let facts = Facts { version: VERSION, node, cluster, devices, leader, namenodes };
                save(&path, &facts)?;
                folder::sync_dir(&dir.join(".."))?;
                facts
            }
            text => parse(&text.at(&path)?).at(&path)?,
        };
        Ok(Self { path, facts: Mutex::new(facts) })
    }

    pub fn node(&self) -> NodeId {
        self.facts.lock().node
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.facts.lock().cluster
    }

    /// Fails if the node belongs to another cluster.
    pub fn join(&self, cluster: ClusterId) -> Result<()> {
        let own = self.update(|facts| *facts.cluster.get_or_insert(cluster))?;
        ensure!(own == cluster, WrongPeer, "it serves cluster {cluster}, not {own}");
        Ok(())
    }

    /// Whether no later leader has given orders. From now on, no earlier one is obeyed.
    pub fn obeys(&self, leader: LeaderId) -> Result<bool> {
        if self.facts.lock().leader == leader {
            return Ok(true);
        }
        self.update(|facts| {
            facts.leader = facts.leader.max(leader);
            facts.leader == leader
        })
    }

    pub fn devices(&self) -> Vec<PathBuf> {
        self.facts.lock().devices.clone()
    }

    pub fn set_devices(&self, devices: Vec<PathBuf>) -> Result<()> {
        self.update(|facts| facts.devices = devices)
    }

    pub fn membership(&self) -> Membership {
        self.facts.lock().namenodes.clone()
    }

    pub fn set_membership(&self, namenodes: Membership) -> Result<()> {
        self.update(|facts| facts.namenodes = namenodes)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Facts) -> T) -> Result<T> {
        let mut facts = self.facts.lock();
        let mut changed = facts.clone();
        let outcome = change(&mut changed);
        if changed != *facts {
            save(&self.path, &changed)?;
            *facts = changed;
        }
        Ok(outcome)
    }
}

fn parse(text: &str) -> Result<Facts> {
    let facts: Facts = toml::from_str(text).map_err(|cause| error!(Corrupt, "{cause}"))?;
    ensure!(facts.version == VERSION, Corrupt, "this program reads only version {VERSION}");
    Ok(facts)
}

/// Writes over the spare, which needs no new room, and swaps the two.
fn save(path: &Path, facts: &Facts) -> Result<()> {
    use std::io::Write;

    use rustix::fs::{CWD, RenameFlags, renameat_with};

    let (text, spare) = (to_toml(facts)?, path.with_file_name(SPARE));
    if !path.exists() {
        folder::replace(&spare, text.as_bytes())?;
        return folder::replace(path, text.as_bytes());
    }
    let swap = || -> io::Result<()> {
        let mut file = fs::File::options().write(true).create(true).truncate(false).open(&spare)?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)?;
        file.sync_all()?;
        Ok(renameat_with(CWD, &spare, CWD, path, RenameFlags::EXCHANGE)?)
    };
    swap().at(path)?;
    folder::sync_dir(path.parent().expect("the file lies in a folder"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cluster_and_the_latest_leader_outlive_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let first = Identity::open(dir.path()).unwrap();
        first.join(ClusterId(7)).unwrap();
        assert_eq!(first.obeys(LeaderId { term: 3, member: 2 }), Ok(true));
        first.set_devices(vec!["data".into()]).unwrap();
        first
            .set_membership(Membership { version: (4, 5), addresses: vec!["a:1".into()] })
            .unwrap();

        let second = Identity::open(dir.path()).unwrap();
        assert!(second.join(ClusterId(8)).is_err());
        assert_eq!(second.obeys(LeaderId { term: 3, member: 1 }), Ok(false));
        let golden = format!(
            "version = 2\nnode = \"{}\"\ncluster = \"0000000000000007\"\ndevices = [\"data\"]\n\n\
             [leader]\nterm = 3\nmember = 2\n\n\
             [namenodes]\nversion = [4, 5]\naddresses = [\"a:1\"]\n",
            first.node()
        );
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), golden);
    }
}
