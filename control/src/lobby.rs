//! Where a NameNode with no usable folder waits, until a cluster admits it or it may found one.
//!
//! It has a new id, so it can never vote as a member that has forgotten what it promised.

use std::convert::Infallible;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ringfs_client::transport::Connection;
use ringfs_core::config::NameNodeConfig;
use ringfs_core::{ClusterId, Error, Result, codec, ensure, error};
use ringfs_rpc::{Call, Hello, Inbox, Role, Service, Welcome};
use ringfs_server::net;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::folder::{self, Folder};
use crate::log::Member;
use crate::raft::messages::{Admit, Applicant, Enquire, Holds, Standing};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
/// A NameNode whose configuration names no other waits this long for one to come by.
const SOLE_WAIT: Duration = Duration::from_millis(1500);
const MAX_VISITORS: usize = 256;

/// Makes one call to a NameNode of any cluster, or of none.
pub async fn call<C: Call + 'static>(address: &str, call: &C) -> Result<C::Reply> {
    let hello = Hello { service: Service::NameNode, cluster: None, role: Role::NameNode };
    let attempt = async { Connection::connect(address, &hello).await?.call(call).await };
    let outcome = timeout(CALL_TIMEOUT, attempt).await;
    outcome.map_err(|_| error!(Unavailable, "{address} does not answer"))?
}

impl Applicant {
    pub fn may_join(&self, cluster: ClusterId) -> bool {
        match self.holds {
            Holds::Nothing | Holds::Permit => true,
            Holds::Damage(own) => own.is_none_or(|own| own == cluster),
            Holds::Backup => false,
        }
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member { cluster, .. } => write!(f, "holds a NameNode of cluster {cluster}"),
            Self::Applicant(applicant) => f.write_str(match applicant.holds {
                Holds::Nothing => "is empty",
                Holds::Permit => "is about to create a cluster",
                Holds::Backup => "holds a restored backup",
                Holds::Damage(_) => "holds damaged files",
            }),
        }
    }
}

struct Lobby<'a> {
    config: &'a NameNodeConfig,
    applicant: Applicant,
    /// A member has come by.
    is_visited: AtomicBool,
}

/// Returns when the folder holds a member. `damage` is why the present one cannot be used.
pub async fn wait(
    folder: &Folder,
    config: &NameNodeConfig,
    (listener, address): (&TcpListener, &str),
    damage: Option<Error>,
) -> Result<()> {
    let is_sole = config.members.len() <= 1;
    let mut application = folder.application(damage.is_none() && !is_sole)?;
    let holds = match (&damage, &application.plan) {
        (Some(_), _) => Holds::Damage(folder.identity().ok().map(|identity| identity.cluster)),
        (None, None) => Holds::Nothing,
        (None, Some(plan)) if plan.base.is_some() => Holds::Backup,
        (None, Some(_)) => Holds::Permit,
    };
    application.plan.take_if(|_| damage.is_some());
    let applicant = Applicant { member: application.member, address: address.into(), holds };
    let lobby = Lobby { config, applicant, is_visited: AtomicBool::new(false) };
    let watch = async {
        if application.plan.is_some() {
            return folder.found(&application, lobby.gather().await);
        }
        if is_sole {
            sleep(SOLE_WAIT).await;
            if !lobby.is_visited.load(Relaxed) {
                return Err(damage.clone().map_or_else(|| folder::empty(config), add_cure));
            }
        }
        match &damage {
            Some(cause) => tracing::error!(
                "{cause}; this NameNode waits for a quorum of the others, to copy their state"
            ),
            None => tracing::info!(
                "{} holds no NameNode, so this one waits for the others to admit it; a new member \
                 needs `ringfs admin member add {address}`, and a new cluster needs --init on one",
                config.dir.display()
            ),
        }
        match std::future::pending::<Infallible>().await {}
    };
    tokio::select! {
        outcome = watch => outcome,
        admit = lobby.receive(listener) => {
            tracing::info!("this NameNode joins cluster {}", admit.cluster);
            folder.join(&admit)
        }
    }
}

fn add_cure(mut damage: Error) -> Error {
    damage.message += "; starting would lose acknowledged changes, so check the disk and restore \
                       the files";
    damage
}

impl Lobby<'_> {
    /// Waits until every configured member is seen to be empty. So a cluster is never created
    /// beside one that lives, or that may come back.
    async fn gather(&self) -> Vec<Member> {
        let Applicant { member, address, .. } = &self.applicant;
        let mut said = None;
        loop {
            let others = self.config.members.iter().filter(|other| *other != address);
            let others = join_all(others.map(|other| self.recruit(other))).await;
            let own = Member { id: *member, address: address.clone() };
            match others.into_iter().chain([Ok(own)]).collect() {
                Ok(members) => return members,
                Err(cause) if said.as_ref() != Some(&cause) => {
                    tracing::info!("a cluster is created when all members run empty: {cause}");
                    said = Some(cause);
                }
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    async fn recruit(&self, address: &str) -> Result<Member> {
        let own = &self.applicant;
        let standing = call(address, &Enquire).await?;
        if let Standing::Applicant(other) = &standing {
            let name = &other.address;
            ensure!(name == address, WrongPeer, "{address} calls itself {name}");
            let goes_first = own.holds == Holds::Backup || own.address < other.address;
            if other.holds == Holds::Nothing || (other.holds == Holds::Permit && goes_first) {
                return Ok(Member { id: other.member, address: address.into() });
            }
        }
        Err(error!(Refused, "{address} {standing}"))
    }

    /// Answers callers until one admits this NameNode.
    async fn receive(&self, listener: &TcpListener) -> Admit {
        let mut visitors = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if visitors.len() < MAX_VISITORS => match accepted {
                    Ok((socket, _)) => visitors.push(self.answer(socket)),
                    Err(_) => sleep(POLL).await,
                },
                Some(outcome) = visitors.next() => {
                    if let Ok(Some(admit)) = outcome {
                        return admit;
                    }
                }
            }
        }
    }

    async fn answer(&self, mut socket: TcpStream) -> Result<Option<Admit>> {
        let (own, mut inbox) = (&self.applicant, Inbox::default());
        let (id, hello) = net::read_hello(&mut socket, &mut inbox).await?;
        let welcome = match (hello.service, hello.role, hello.cluster) {
            (Service::NameNode, Role::NameNode, None) => {
                Ok(Welcome { cluster: ClusterId(0), shard: 0, shards: 1 })
            }
            _ => Err(error!(Unavailable, "NameNode {} has yet to join a cluster", own.address)),
        };
        reply::<Hello>(&mut socket, id, welcome).await?;
        let (id, admit) = net::read_first(&mut socket, &mut inbox, |header, body| {
            let admit = (header.opcode == Admit::OPCODE).then(|| codec::decode::<Admit>(body));
            Ok((header.id, admit.transpose()?))
        })
        .await?;
        let Some(admit) = admit else {
            self.is_visited.store(true, Relaxed);
            reply::<Enquire>(&mut socket, id, Ok(Standing::Applicant(own.clone()))).await?;
            return Ok(None);
        };
        let is_meant = admit.member == own.member && own.may_join(admit.cluster);
        ensure!(is_meant, WrongPeer, "another NameNode was admitted");
        reply::<Admit>(&mut socket, id, Ok(())).await?;
        Ok(Some(admit))
    }
}

async fn reply<C: Call>(socket: &mut TcpStream, id: u32, outcome: Result<C::Reply>) -> Result<()> {
    let refusal = outcome.as_ref().err().cloned();
    net::write_first(socket, |outbox| {
        outbox.reply::<C>(id, outcome);
        Ok(())
    })
    .await?;
    refusal.map_or(Ok(()), Err)
}
