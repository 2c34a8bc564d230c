//! Carries calls to the NameNodes, through elections, restarts and partitions.

mod choice;
mod lane;
mod scout;
mod survey;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ringfs_core::{ClusterId, Error, ErrorKind, Result};
use ringfs_rpc::{Hello, Role, Service};

use self::choice::Want;
pub(crate) use self::lane::Lane;
use crate::Route;
use crate::transport::Connection;

/// A NameNode that has not answered a dial in this time is raced against the next.
const HEAD_START: Duration = Duration::from_millis(100);

pub(crate) struct NameNodes {
    pub cluster: ClusterId,
    pub main: Lane,
    follower: Option<Lane>,
}

/// What a lane is told at its start.
#[derive(Clone)]
struct Plan {
    /// The addresses in the URL.
    seeds: Vec<String>,
    hello: Hello,
    want: Want,
    patience: Duration,
}

impl NameNodes {
    /// Tries each address once, so that a missing cluster is reported at once.
    pub async fn connect(
        seeds: Vec<String>,
        role: Role,
        route: Route,
        patience: Duration,
    ) -> Result<Self> {
        let mut hello = Hello { service: Service::NameNode, cluster: None, role };
        let first = dial_any(&seeds, &hello).await.map_err(|mut error| {
            if error.kind != ErrorKind::InvalidArgument {
                error.message += "; start a cluster with `ringfs up`, or check the URL";
            }
            error
        })?;
        let cluster = first.welcome().cluster;
        hello.cluster = Some(cluster);
        let want = if route == Route::Pinned { Want::Seed } else { Want::Leader };
        let plan = Plan { seeds, hello, want, patience };
        let mut follower = None;
        if route == Route::FollowerReads {
            let second = dial_any(&plan.seeds, &plan.hello).await?;
            follower =
                Some(Lane::open(Plan { want: Want::Follower, ..plan.clone() }, second).await);
        }
        Ok(Self { cluster, main: Lane::open(plan, first).await, follower })
    }

    /// The lane for calls that only read the namespace.
    pub fn reads(&self) -> &Lane {
        self.follower.as_ref().unwrap_or(&self.main)
    }
}

/// The first of `addresses` that answers. The error is `Unavailable` unless all of them refuse.
async fn dial_any(addresses: &[String], hello: &Hello) -> Result<Connection> {
    let (mut addresses, mut dials) = (addresses.iter(), FuturesUnordered::new());
    let mut failures = Vec::new();
    loop {
        dials.extend(addresses.next().map(|address| Connection::connect(address, hello)));
        match tokio::time::timeout(HEAD_START, dials.next()).await {
            Ok(Some(Ok(connection))) => return Ok(connection),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => break,
            Err(_slow) => {}
        }
    }
    let absent = failures.iter().find(|failure| failure.kind == ErrorKind::Unavailable);
    let kind = absent.or(failures.first()).map_or(ErrorKind::Unavailable, |failure| failure.kind);
    let messages: Vec<_> = failures.into_iter().map(|failure| failure.message).collect();
    Err(Error::new(kind, messages.join("; ")))
}
