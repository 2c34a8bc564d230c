//! What the clients do, at random, to a few shared files.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;
use ringfs_control::state::hadoop::Request;
use ringfs_core::tiers::Policy;
use ringfs_core::{ErrorKind, Result};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{
    Changes, Concat, Create, Delete, Opened, RecoverLease, Release, Rename, SetAttributes, Start,
    Truncate,
};
use ringfs_rpc::policy::SetPolicy;

use crate::placer::{self, Dialect};
use crate::reader::{self, Extent};
use crate::runtime::{Process, count, now_ms, one_in, pick, random, random_bytes, skewed, sleep};
use crate::session::Session;
use crate::world::{DIRECTORIES, PATHS, World};
use crate::writer::Writer;

const REPLICATIONS: [u8; 10] = [1, 1, 2, 2, 2, 3, 3, 3, 3, 4];

#[derive(Clone, Copy)]
pub enum Role {
    Writer,
    HadoopWriter,
    Reader,
    /// Recovers leases, truncates, renames, concatenates, deletes and changes replication.
    Meddler,
    /// Changes storage policies.
    Steward,
}

pub fn start(world: &Rc<World>, role: Role) -> Process {
    let (process, session) = (Process::new(), Session::new(world));
    process.spawn_at(now_ms(), async move {
        let world = &session.world;
        loop {
            let paths = if let Role::Reader = role { PATHS.len() } else { world.busy_paths() };
            let path = *pick(&PATHS[..paths]);
            let (outcome, pause_ms) = match role {
                Role::Writer => (write(&session, Dialect::Native, path).await, 1000),
                Role::HadoopWriter => {
                    let dialect = *pick(&[Dialect::Java, Dialect::Go]);
                    (write(&Session::new(world), dialect, path).await, 1000)
                }
                Role::Reader => (reader::read(&session, path, Extent::Ranges).await, 1000),
                Role::Meddler => (meddle(&session, path).await, 2000),
                Role::Steward => (set_policy(&session, path).await, 6000),
            };
            match outcome.map_err(|error| (error.kind, error)) {
                Err((ErrorKind::Busy, _)) => count("second writer refused"),
                Err((ErrorKind::LeaseLost, _)) => count("writer lost its lease"),
                Err((ErrorKind::NoSpace, _)) => count("writer found no room"),
                Err((ErrorKind::Corrupt, _)) if world.fates.borrow().has_rot => {}
                Err((ErrorKind::Corrupt | ErrorKind::Protocol, error)) => panic!("{error}"),
                _ => {}
            }
            sleep(if one_in(2) { skewed(pause_ms) } else { random(0..pause_ms) }).await;
        }
    });
    process
}

async fn write(session: &Session, dialect: Dialect, path: &str) -> Result<()> {
    let is_new = session.world.oracle.borrow().file(path).is_none_or(|it| it.blocks.len() > 8);
    let create = (is_new || one_in(8)).then(|| Create {
        path: path.into(),
        mode: 0o644,
        replication: Some(*pick(&REPLICATIONS)),
        block_size: Some(*pick(&[1024, 8192, 8192, 20_000, 20_000, 20_000, 200_000])),
        overwrite: true,
        parents: true,
        start: *pick(&[Start::Open, Start::WithBlock]),
    });
    let opened = placer::open(session, dialect, path, create).await?;
    let (handle, filled) = (opened.handle, fill(session, dialect, opened));
    let renewals = async { session.renew_leases().await };
    let outcome = select(pin!(filled), pin!(renewals)).await.factor_first().0;
    if outcome.is_err() && dialect == Dialect::Native {
        session.mutate(Release { handle }).await?;
    }
    outcome
}

async fn fill(session: &Session, dialect: Dialect, opened: Opened) -> Result<()> {
    let (oracle, handle, block_size) = (&session.world.oracle, opened.handle, opened.block_size);
    let (mut writer, pause_ms) = (Writer::new(session, dialect, opened), *pick(&[2, 100, 2000]));
    for _ in 1..skewed(30) {
        let data = random_bytes(skewed(block_size));
        oracle.borrow_mut().write(handle, &data);
        writer.write(&data).await?;
        let commit = *pick(&[Commit::None, Commit::Flush, Commit::Flush, Commit::Sync]);
        if commit != Commit::None {
            let power_cuts = oracle.borrow().power_cuts;
            writer.flush(commit).await?;
            count(if commit == Commit::Sync { "hsync" } else { "hflush" });
            oracle.borrow_mut().acknowledge(handle, commit, power_cuts);
        }
        sleep(skewed(pause_ms)).await;
    }
    writer.close().await?;
    count(if dialect == Dialect::Native { "close" } else { "Hadoop's close" });
    oracle.borrow_mut().acknowledge(handle, Commit::Finalize, 0);
    Ok(())
}

/// `lazy_persist` is left out, as it promises less than the oracle requires.
async fn set_policy(session: &Session, file: &str) -> Result<()> {
    let path = if one_in(4) { file } else { *pick(&DIRECTORIES) }.into();
    let policy = Some(*pick(Policy::ALL)).filter(|&policy| policy != Policy::LazyPersist);
    let call = SetPolicy { path, policy };
    if one_in(3) {
        return session.hadoop(Request::SetPolicy(call)).await.map(drop);
    }
    session.mutate(call).await
}

async fn meddle(session: &Session, path: &str) -> Result<()> {
    let file = session.world.oracle.borrow().file(path).cloned();
    let len = file.as_ref().map_or(0, |file| file.attributes.len);
    let last_block = file.as_ref().and_then(|file| file.blocks.last()).map_or(0, |it| it.offset);
    let (path, to, overwrite) = (path.to_owned(), pick(&PATHS).to_string(), one_in(2));
    let (len, replication) = (len + 1 - skewed(len + 1), *pick(&REPLICATIONS));
    let request = match random(0..15) {
        0 => Request::Delete(Delete { path, recursive: false }),
        1 => Request::Truncate(Truncate { path, len: last_block }),
        2..5 => Request::Truncate(Truncate { path, len }),
        5..7 => Request::Rename { from: path, to, overwrite, to_trash: false },
        7..11 => Request::SetReplication {
            path: pick(&PATHS).to_string(),
            replication: replication.into(),
        },
        11 => Request::Concat(Concat { target: path, sources: vec![to] }),
        _ => Request::RecoverLease(RecoverLease { path }),
    };
    if one_in(3) {
        return session.hadoop(request).await.map(drop);
    }
    match request {
        Request::Delete(call) => session.mutate(call).await,
        Request::Truncate(call) => session.mutate(call).await,
        Request::Concat(call) => session.mutate(call).await,
        Request::RecoverLease(call) => session.mutate(call).await,
        Request::Rename { from, to, .. } => session.mutate(Rename { from, to, overwrite }).await,
        Request::SetReplication { path, .. } => {
            let changes = Changes { replication: Some(replication), ..Changes::default() };
            session.mutate(SetAttributes { path, changes }).await
        }
        _ => unreachable!("it is one of those above"),
    }
}
