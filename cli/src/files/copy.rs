//! Copies files and trees, many files at a time.

use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::stream::{FuturesUnordered, StreamExt};
use ringfs_client::{Client, CreateOptions};
use ringfs_core::limits::KIB;
use ringfs_core::{Error, ErrorKind, Result, ensure, error, path};

use super::destination::exists;
use super::progress::Progress;
use super::shell::{Shell, is_outage};
use super::sink::{DRAFT_PREFIX, DRAFT_SUFFIX, Sink, is_a_directory};
use super::source::Source;
use super::store::{Item, Kind, Store};

/// What the running jobs may weigh together. That is 128 small files, which share the cluster's
/// syncs, or 4 large ones, which have deep pipelines of their own.
const MAX_WEIGHT: u64 = 128;
const MAX_JOB_WEIGHT: u64 = 32;
const BYTES_PER_WEIGHT: u64 = 256 * KIB as u64;
/// Directories are read ahead of the copy, for the progress bar, until this many files wait.
const MAX_WAITING_FILES: usize = 100_000;

pub struct Copier<'a> {
    pub shell: &'a Shell,
    pub from: Store<'a>,
    pub to: Store<'a>,
    pub force: bool,
    pub skip_links: bool,
    /// For new files in the cluster.
    pub options: CreateOptions,
    pub progress: Progress,
}

struct Job {
    source: Item,
    target: String,
    /// `None` for a source that the user named.
    parent: Option<Rc<Parent>>,
}

/// A directory that is being copied.
struct Parent {
    identity: (u64, u64),
    /// Its copy did not exist before, so no name in that is taken.
    is_new: bool,
    above: Option<Rc<Parent>>,
}

impl Job {
    fn weight(&self) -> u64 {
        (self.source.len / BYTES_PER_WEIGHT).clamp(1, MAX_JOB_WEIGHT)
    }
}

impl Copier<'_> {
    /// Copies each source to its path. A file that fails is reported, and the others carry on,
    /// unless they would all fail the same way.
    pub async fn run(&self, pairs: Vec<(Item, String)>) -> Result<()> {
        let (mut dirs, mut files) = (Vec::new(), VecDeque::new());
        let (mut running, mut weight) = (FuturesUnordered::new(), 0);
        let named = pairs.into_iter().map(|(source, target)| Job { source, target, parent: None });
        let mut found: Vec<Job> = named.collect();
        loop {
            for job in found.drain(..) {
                if job.source.is_dir() {
                    dirs.push(job);
                } else {
                    self.progress.found_file(job.source.len);
                    files.push_back(job);
                }
            }
            while weight < MAX_WEIGHT {
                let dir = if files.len() < MAX_WAITING_FILES { dirs.pop() } else { None };
                let Some(job) = dir.or_else(|| files.pop_front()) else { break };
                weight += job.weight();
                running.push(async move { (job.weight(), self.perform(&job).await) });
            }
            let Some((freed, outcome)) = running.next().await else { return Ok(()) };
            weight -= freed;
            match outcome {
                Ok(jobs) => found = jobs,
                Err(cause) if self.dooms_the_rest(&cause) => return Err(cause),
                Err(cause) => self.report(&cause),
            }
        }
    }

    fn dooms_the_rest(&self, cause: &Error) -> bool {
        let is_upload = matches!(self.from, Store::Local);
        is_outage(cause)
            || cause.kind == ErrorKind::NoSpace
            || (cause.kind == ErrorKind::NoReplicas && is_upload)
    }

    fn report(&self, cause: &Error) {
        self.progress.suspend(|| self.shell.report(cause));
    }

    /// Gives the jobs that follow from this one.
    async fn perform(&self, job: &Job) -> Result<Vec<Job>> {
        if job.source.is_dir() {
            return self.copy_directory(job).await;
        }
        let copied = self.copy_file(job).await;
        self.progress.finished_file();
        copied.map(|()| Vec::new())
    }

    async fn copy_directory(&self, job: &Job) -> Result<Vec<Job>> {
        let Item { path: dir, identity, mode, .. } = &job.source;
        let mut above = std::iter::successors(job.parent.as_deref(), |dir| dir.above.as_deref());
        ensure!(
            above.all(|parent| parent.identity != *identity),
            InvalidPath,
            "{dir} leads back to a directory that holds it; use --skip-links"
        );
        let entries = self.from.list(dir, self.skip_links).await?;
        // The copy must be writable, to be filled.
        let is_new = self.to.make_dir(&job.target, mode | 0o700).await?;
        let parent = Rc::new(Parent { identity: *identity, is_new, above: job.parent.clone() });
        let entries = entries.into_iter().flat_map(|entry| entry.inspect_err(|e| self.report(e)));
        let job = |source: Item| {
            let target = path::join(&job.target, source.name());
            Job { source, target, parent: Some(parent.clone()) }
        };
        Ok(entries.map(job).collect())
    }

    async fn copy_file(&self, job: &Job) -> Result<()> {
        let Job { source: item, target, parent } = job;
        if item.kind == Kind::Special && parent.is_some() {
            let path = &item.path;
            return Err(error!(InvalidPath, "{path} is left out: it is a pipe, socket or device"));
        }
        let Store::Cluster(client) = self.to else {
            let source = Source::open(self.from, item).await?;
            return Sink::local(target, item.mode, self.force).fill(source, &self.progress).await;
        };
        path::check(target)?;
        // This only saves a useless upload: the rename is what guards the name.
        if !parent.as_ref().is_some_and(|parent| parent.is_new)
            && let Some(old) = self.to.find(target).await?
        {
            if old.is_dir() {
                return Err(is_a_directory(target));
            } else if !self.force {
                return Err(exists(target));
            }
        }
        let (dir, _) = path::split(target).ok_or_else(|| is_a_directory(target))?;
        let name = format!("{DRAFT_PREFIX}{:016x}{DRAFT_SUFFIX}", fastrand::u64(..));
        let draft = path::join(dir, &name);
        self.shell.drafts.borrow_mut().insert(draft.clone());
        match self.upload(client, job, &draft).await {
            Ok(()) => drop(self.shell.drafts.borrow_mut().remove(&draft)),
            Err(cause) if cause.kind == ErrorKind::AlreadyExists => return Err(exists(target)),
            Err(mut cause) => {
                cause.message = cause.message.replace(&draft, target);
                let is_named = [target, &item.path].iter().any(|p| cause.message.contains(*p));
                return Err(if is_named { cause } else { cause.context(target) });
            }
        }
        Ok(())
    }

    async fn upload(&self, client: &Client, job: &Job, draft: &str) -> Result<()> {
        let source = Source::open(self.from, &job.source).await?;
        let Item { kind, len, mode, .. } = job.source;
        let expected_len = (kind == Kind::File).then_some(len);
        let options = CreateOptions { mode, expected_len, parents: false, ..self.options };
        let writer = client.create(draft, &options).await?;
        Sink::cluster(writer).fill(source, &self.progress).await?;
        client.rename(draft, &job.target, self.force).await
    }
}
