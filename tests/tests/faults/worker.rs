//! What one client does, again and again.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ringfs_client::{Client, CreateOptions, ErrorKind, FileWriter, Result};
use ringfs_core::error;
use ringfs_core::limits::KIB;

use crate::clock::Moment;
use crate::crew::{Post, Shared};
use crate::file::{self, Call, Reply, Turn};
use crate::ledger::{Sharing, Tracked};
use crate::tree;

const BLOCK_SIZES: [usize; 3] = [24 * KIB, 300 * KIB, 4096 * KIB];
/// The longest pause between two steps, which keeps the load light.
pub const PAUSE_MS: u64 = 60;

#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// Changes the tree, and looks at it.
    Names,
    /// Writes file after file, and appends to them.
    Author,
    /// Writes one file through the whole round.
    Logger,
    /// Fights for the contested file.
    Rival,
    /// Reads what others are writing.
    Reader,
}

pub struct Worker<'a> {
    pub shared: &'a Shared,
    pub post: &'a Post,
    pub client: Client,
    pub rng: Rng,
}

impl Worker<'_> {
    /// Returns when the crew stops.
    pub async fn work(&mut self) {
        while self.pause().await {
            let outcome = match self.post.job {
                Job::Names => self.use_tree().await,
                Job::Author => self.write_file().await,
                Job::Logger => self.write_log().await,
                Job::Rival => self.contest().await,
                Job::Reader => self.read().await,
            };
            if let Err(error) = outcome {
                self.shared.note_failure(self.post, error);
            }
        }
    }

    /// Says whether to go on.
    async fn pause(&mut self) -> bool {
        if self.shared.is_rushing() {
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(Duration::from_millis(self.rng.u64(..PAUSE_MS))).await;
        }
        !self.shared.is_stopping()
    }

    /// Drops a call that takes too long for this client.
    async fn within<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.post.timeout();
        let outcome = tokio::time::timeout(timeout, call).await;
        outcome.unwrap_or_else(|_| Err(error!(Unavailable, "no reply in {timeout:?}")))
    }

    /// Each change of unknown outcome doubles the search for an order. So a change follows only a
    /// query that succeeded, and none comes soon after one that failed.
    async fn use_tree(&mut self) -> Result<()> {
        let start = Moment::now();
        let (query, change) = (tree::Call::random_query, tree::Call::random_change);
        let [before, change, after] = [query, change, query].map(|draw| draw(&mut self.rng));
        let send = |call| self.within(self.shared.ledger.call(&self.client, self.post.id, call));
        send(before).await?;
        if let Err(error) = send(change).await {
            self.shared.note_failure(self.post, error);
            tokio::time::sleep(Duration::from_millis(500)).await;
            return Ok(());
        }
        send(after).await?;
        self.post.progress.note(start);
        Ok(())
    }

    async fn write_file(&mut self) -> Result<()> {
        let sharing = if self.rng.bool() { Sharing::Private } else { Sharing::Published };
        let file = self.shared.ledger.add_file(self.rng.u64(..), sharing);
        let mut opened = self.create(&file).await?;
        while let Some((turn, mut writer)) = opened.take() {
            let steps = self.rng.usize(1..6);
            self.write(&file, turn, &mut writer, steps).await?;
            let len = self.close(&file, turn, writer).await?;
            if sharing == Sharing::Private && self.rng.bool() {
                let len = self.rng.u64(..=len);
                let truncate = self.client.truncate(&file.path, len);
                self.within(file.change(self.post.id, Call::Truncate(len), truncate)).await?;
            }
            self.within(file.read(&self.client, self.post.id, u64::MAX)).await?;
            if self.rng.u8(..3) > 0 && self.pause().await {
                opened = self.append(&file).await?;
            }
        }
        Ok(())
    }

    async fn write_log(&mut self) -> Result<()> {
        let file = self.shared.ledger.add_file(self.rng.u64(..), Sharing::Published);
        let Some((turn, mut writer)) = self.create(&file).await? else { return Ok(()) };
        self.write(&file, turn, &mut writer, usize::MAX).await?;
        self.close(&file, turn, writer).await.map(drop)
    }

    async fn contest(&mut self) -> Result<()> {
        let file = self.shared.contested.lock().unwrap().clone();
        let opened = match file.as_ref().filter(|file| file.has_turns()) {
            Some(file) => self.append(file).await.map(|it| it.map(|it| (file.clone(), it))),
            None => self.start_contest().await,
        };
        match (opened, file) {
            (Ok(Some((file, (turn, mut writer)))), _) => {
                let steps = self.rng.usize(1..12);
                self.write(&file, turn, &mut writer, steps).await?;
                // A writer that is dropped instead leaves the file to the NameNode.
                if self.rng.u8(..3) > 0 {
                    self.close(&file, turn, writer).await?;
                }
                Ok(())
            }
            (Err(busy), Some(file)) if busy.kind == ErrorKind::Busy => match self.rng.u8(..8) {
                0 => self.within(file.recover(&self.client, self.post.id)).await,
                _ => Ok(()),
            },
            (opened, _) => opened.map(drop),
        }
    }

    async fn start_contest(&mut self) -> Result<Option<(Arc<Tracked>, (Turn, FileWriter))>> {
        let file = self.shared.ledger.add_file(self.rng.u64(..), Sharing::Contested);
        let opened = self.create(&file).await?;
        *self.shared.contested.lock().unwrap() = Some(file.clone());
        Ok(opened.map(|opened| (file, opened)))
    }

    async fn read(&mut self) -> Result<()> {
        let start = Moment::now();
        let mut files = self.shared.ledger.files();
        // Recovery may take bytes from under a reader, which only an impatient one may notice.
        let may_read = |sharing| match sharing {
            Sharing::Private => false,
            Sharing::Published => true,
            Sharing::Contested => !self.post.is_patient,
        };
        files.retain(|file| may_read(file.sharing));
        files.sort_by_key(|file| std::cmp::Reverse(file.history.last_start()));
        let Some(file) = self.rng.choice(&files[..files.len().min(4)]) else { return Ok(()) };
        let most = self.rng.u64(1..100 * KIB as u64);
        self.within(file.read(&self.client, self.post.id, most)).await?;
        self.post.progress.note(start);
        Ok(())
    }

    async fn create(&mut self, file: &Tracked) -> Result<Option<(Turn, FileWriter)>> {
        let turn = file.next_turn().expect("the file is new");
        let block_size = self.rng.choice(BLOCK_SIZES).map(|bytes| bytes as u64);
        let options = CreateOptions { block_size, parents: false, ..CreateOptions::default() };
        let create = self.client.create(&file.path, &options);
        let create = file.record(self.post.id, Call::Create(turn), create, |_| Reply::Done);
        let writer = self.within(create).await?;
        assert!(writer.is_some(), "the directory of {} is lost", file.path);
        Ok(writer.map(|writer| (turn, writer)))
    }

    async fn append(&self, file: &Tracked) -> Result<Option<(Turn, FileWriter)>> {
        let Some(turn) = file.next_turn() else { return Ok(None) };
        let (append, at) = (self.client.append(&file.path), |it: &FileWriter| Reply::At(it.len()));
        let writer = self.within(file.record(self.post.id, Call::Append(turn), append, at)).await?;
        Ok(writer.map(|writer| (turn, writer)))
    }

    async fn write(
        &mut self,
        file: &Tracked,
        turn: Turn,
        writer: &mut FileWriter,
        steps: usize,
    ) -> Result<()> {
        for _ in 0..steps {
            let most = match self.rng.u8(..100) {
                0 if self.shared.is_rushing() => 3000 * KIB,
                0..3 => 400 * KIB,
                _ => 8 * KIB,
            };
            let (start, len) = (Moment::now(), writer.len() + self.rng.u64(1..most as u64));
            let bytes = file::encode(file.seed, turn, writer.len()..len);
            file.history.begin(self.post.id, Call::Write(turn, len)).answer(Reply::Done);
            self.within(writer.write_all(&bytes)).await?;
            let kind = self.rng.u8(..4);
            if kind > 0 {
                let flush =
                    async { if kind == 1 { writer.hsync().await } else { writer.hflush().await } };
                self.within(file.change(self.post.id, Call::Flush(turn, len), flush)).await?;
                self.post.progress.note(start);
            }
            if !self.pause().await {
                break;
            }
        }
        Ok(())
    }

    async fn close(&self, file: &Tracked, turn: Turn, writer: FileWriter) -> Result<u64> {
        let len = writer.len();
        self.within(file.change(self.post.id, Call::Close(turn, len), writer.close())).await?;
        Ok(len)
    }
}
