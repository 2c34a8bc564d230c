//! What the clients do, at random, to a few shared files.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::select;
use ringfs_core::{ErrorKind, Result};
use ringfs_rpc::data::Commit;
use ringfs_rpc::name::{Append, Create, Delete, Opened, RecoverLease, Release, Start, Truncate};

use crate::reader::{self, Extent};
use crate::runtime::{Process, count, now_ms, one_in, pick, random, random_bytes, skewed, sleep};
use crate::session::Session;
use crate::world::{PATHS, World};
use crate::writer::Writer;

#[derive(Clone, Copy)]
pub enum Role {
    Writer,
    Reader,
    /// Recovers leases, truncates and deletes.
    Meddler,
}

pub fn start(world: &Rc<World>, role: Role) -> Process {
    let (process, session) = (Process::new(), Session::new(world));
    process.spawn_at(now_ms(), async move {
        loop {
            let path = *pick(&PATHS);
            let (outcome, pause_ms) = match role {
                Role::Writer => (write(&session, path).await, 1000),
                Role::Reader => (reader::read(&session, path, Extent::Ranges).await, 1000),
                Role::Meddler => (meddle(&session, path).await, 2500),
            };
            match outcome.map_err(|error| (error.kind, error)) {
                Err((ErrorKind::Busy, _)) => count("second writer refused"),
                Err((ErrorKind::LeaseLost, _)) => count("writer lost its lease"),
                Err((ErrorKind::Corrupt | ErrorKind::Protocol, error)) => panic!("{error}"),
                _ => {}
            }
            sleep(if one_in(2) { skewed(pause_ms) } else { random(0..pause_ms) }).await;
        }
    });
    process
}

async fn write(session: &Session, path: &str) -> Result<()> {
    let is_new = session.world.oracle.borrow().file(path).is_none_or(|it| it.blocks.len() > 10);
    let opened = if is_new || one_in(5) {
        let create = Create {
            path: path.into(),
            mode: 0o644,
            replication: Some(*pick(&[1, 2, 3, 3])),
            block_size: Some(*pick(&[1024, 8192, 20_000, 20_000, 300_000])),
            overwrite: true,
            parents: false,
            start: *pick(&[Start::Open, Start::WithBlock]),
        };
        session.mutate(create).await?
    } else {
        session.mutate(Append { path: path.into() }).await?
    };
    let handle = opened.handle;
    let renewals = async { session.renew_leases().await };
    let outcome = select(pin!(fill(session, opened)), pin!(renewals)).await.factor_first().0;
    if outcome.is_err() {
        session.mutate(Release { handle }).await?;
    }
    outcome
}

async fn fill(session: &Session, opened: Opened) -> Result<()> {
    let (oracle, handle, block_size) = (&session.world.oracle, opened.handle, opened.block_size);
    let (mut writer, pause_ms) = (Writer::new(session, opened), *pick(&[2, 100, 2000]));
    for _ in 1..skewed(40) {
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
    count("close");
    oracle.borrow_mut().acknowledge(handle, Commit::Finalize, 0);
    Ok(())
}

async fn meddle(session: &Session, path: &str) -> Result<()> {
    let file = session.world.oracle.borrow().file(path).cloned();
    let len = file.as_ref().map_or(0, |file| file.attributes.len);
    let last_block = file.as_ref().and_then(|file| file.blocks.last()).map_or(0, |it| it.offset);
    let path = path.to_owned();
    match random(0..9) {
        0 => session.mutate(Delete { path, recursive: false }).await,
        1 => session.mutate(Truncate { path, len: last_block }).await,
        2..5 => session.mutate(Truncate { path, len: len + 1 - skewed(len + 1) }).await,
        _ => session.mutate(RecoverLease { path }).await,
    }
}
