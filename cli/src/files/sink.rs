//! The writing end of a copy. A file is written as a draft, which gets its name when it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ringfs_client::FileWriter;
use ringfs_core::{Error, ErrorKind, Result, error};
use tempfile::NamedTempFile;

use super::destination::exists;
use super::progress::Progress;
use super::source::{Chunk, Source};
use super::store::blocking;
use crate::failure::Context;
use crate::output::exit_if_closed;

/// Spark, Hive and Hadoop pass over names that start with a dot.
pub const DRAFT_PREFIX: &str = ".ringfs-";
pub const DRAFT_SUFFIX: &str = ".part";

pub enum Sink {
    /// `None` only while a write runs, or after the end.
    Local(Option<LocalFile>),
    /// `None` after the end.
    Cluster(Option<Box<FileWriter>>),
}

impl Sink {
    pub fn local(path: &str, mode: u16, force: bool) -> Self {
        Self::Local(Some(LocalFile { path: path.into(), mode, force, target: None }))
    }

    pub fn standard_output() -> Result<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned().context("standard output")?.into();
        let (path, target) = ("standard output".into(), Some(Target::Stream(file)));
        Ok(Self::Local(Some(LocalFile { path, mode: 0, force: false, target })))
    }

    pub fn cluster(writer: FileWriter) -> Self {
        Self::Cluster(Some(Box::new(writer)))
    }

    /// Copies all of `source`, reading one chunk while it writes another, and closes the file.
    pub async fn fill(mut self, mut source: Source, progress: &Progress) -> Result<()> {
        let mut chunk = source.read().await?;
        loop {
            progress.copied(chunk.len());
            if chunk.is_last {
                return self.write(chunk).await;
            }
            (chunk, ()) = tokio::try_join!(source.read(), self.write(chunk))?;
        }
    }

    async fn write(&mut self, chunk: Chunk) -> Result<()> {
        const ENDED: &str = "nothing follows the last chunk";
        match self {
            Self::Local(slot) => {
                let file = slot.take().expect(ENDED);
                *slot = blocking(move || file.write(&chunk)).await?;
            }
            Self::Cluster(slot) => {
                let writer = slot.as_mut().expect(ENDED);
                for slice in chunk.slices() {
                    writer.write_all(&slice).await?;
                }
                if chunk.is_last {
                    slot.take().expect(ENDED).close().await?;
                }
            }
        }
        Ok(())
    }
}

pub struct LocalFile {
    path: String,
    mode: u16,
    force: bool,
    /// Opened by the first write.
    target: Option<Target>,
}

enum Target {
    /// Removed when it is dropped.
    Draft { file: NamedTempFile, name: PathBuf },
    /// A pipe or a device, which is written in place.
    Stream(File),
}

impl LocalFile {
    /// Gives the file back, unless the chunk was its last.
    fn write(mut self, chunk: &Chunk) -> Result<Option<Self>> {
        let mut target = self.target.take().map_or_else(|| self.open(), Ok)?;
        match &mut target {
            Target::Draft { file, .. } => write_all(file.as_file_mut(), chunk),
            Target::Stream(file) => write_all(file, chunk).inspect_err(exit_if_closed),
        }
        .context(&self.path)?;
        match target {
            target if !chunk.is_last => return Ok(Some(Self { target: Some(target), ..self })),
            Target::Stream(_) => {}
            Target::Draft { file, name } => {
                let named =
                    if self.force { file.persist(name) } else { file.persist_noclobber(name) };
                named.map_err(|cause| explain(cause.error.into(), &self.path))?;
            }
        }
        Ok(None)
    }

    fn open(&self) -> Result<Target> {
        let path = &self.path;
        let name = match fs::metadata(path) {
            Ok(old) if old.is_dir() => return Err(is_a_directory(path)),
            Ok(old) if !old.is_file() => {
                return File::options().write(true).open(path).map(Target::Stream).context(path);
            }
            Ok(_) if !self.force => return Err(exists(path)),
            // As with cp, a symbolic link stays, and what it leads to is replaced.
            Ok(_) => fs::canonicalize(path).context(path)?,
            Err(_) => path.into(),
        };
        let file = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .suffix(DRAFT_SUFFIX)
            .permissions(Permissions::from_mode(self.mode.into()))
            .tempfile_in(name.parent().unwrap_or(Path::new(".")));
        // The cause without the draft's name, which the user never chose.
        let file = file.map_err(|cause| io::Error::from(cause.kind())).context(path)?;
        Ok(Target::Draft { file, name })
    }
}

fn write_all(file: &mut File, chunk: &Chunk) -> io::Result<()> {
    let mut slices = chunk.slices();
    let (mut slices, mut left) = (slices.as_mut_slice(), chunk.len());
    while left > 0 {
        match file.write_vectored(slices) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => {
                IoSlice::advance_slices(&mut slices, count);
                left -= count;
            }
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

fn explain(cause: Error, path: &str) -> Error {
    if cause.kind == ErrorKind::AlreadyExists { exists(path) } else { cause.context(path) }
}

pub fn is_a_directory(path: &str) -> Error {
    error!(IsADirectory, "{path} is a directory, so a file cannot go there")
}
