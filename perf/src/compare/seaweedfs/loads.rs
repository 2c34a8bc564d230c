//! The bodies of the streams on a filer, with the shapes of `crate::workloads`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, RANGE};
use ringfs_core::{Result, ensure, error};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::cluster::COLLECTION;
use super::http::{self, Body, Http};
use crate::compare::side::{Kind, Load};
use crate::data::{self, Files, PAGE_BYTES, Scatter};
use crate::load;
use crate::workloads::hsync::RECORD_BYTES;
use crate::workloads::large::{self, WRITE_BYTES};

type Stream = load::Stream<Http>;

/// The filer's own limit.
const LIST_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    full_path: String,
    file_size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    entries: Option<Vec<Entry>>,
}

pub async fn run(mut stream: Stream, load: Load, log_lengths: Arc<[AtomicU64]>) -> Result<Stream> {
    let (files, order, own) = (load.files, Scatter::new(load.range), stream.index as usize);
    match load.kind {
        Kind::Write => write(stream, files).await,
        Kind::Read => read(stream, files).await,
        Kind::Reread => {
            while !stream.is_late() {
                stream = read(stream, files).await?;
            }
            Ok(stream)
        }
        Kind::Randread => {
            load::each(stream, |it, step| read_page(it, files, order.nth(step))).await
        }
        Kind::WriteEach => load::each(stream, |it, file| write_small(it, files, file)).await,
        Kind::ReadEach => {
            load::each(stream, |it, step| read_small(it, files, order.nth(step))).await
        }
        Kind::Stat => load::each(stream, |it, step| stat(it, files, order.nth(step))).await,
        Kind::Open => load::each(stream, |it, step| open(it, files, order.nth(step))).await,
        Kind::Rename => {
            let target = |file| format!("{0}.done?mv.from={0}", files.path(file));
            load::each(stream, |it, file| change(it, Method::POST, target(file))).await
        }
        Kind::Delete => {
            let target = |file| files.path(file) + ".done";
            load::each(stream, |it, file| change(it, Method::DELETE, target(file))).await
        }
        Kind::Remove => {
            let target = Files::root(files.run) + "?recursive=true&skipChunkDeletion=true";
            load::each(stream, |it, _| change(it, Method::DELETE, target.clone())).await
        }
        Kind::List => list(stream, files).await,
        Kind::Hsync => append(stream, files, &log_lengths[own]).await,
        Kind::ReadLog => read(stream, Files { len: log_lengths[own].load(Relaxed), ..files }).await,
    }
}

fn synced(files: Files, file: u64) -> String {
    format!("{}?fsync=true&collection={COLLECTION}", files.path(file))
}

/// One request, whose body is made as it is sent.
async fn write(mut stream: Stream, files: Files) -> Result<Stream> {
    let (filer, file, (sender, mut pieces)) =
        (stream.client.clone(), stream.index, mpsc::channel(2));
    let body = StreamBody::new(futures_util::stream::poll_fn(move |it| pieces.poll_recv(it)));
    let request =
        filer.request(Method::PUT, &synced(files, file)).header(CONTENT_LENGTH, files.len);
    let fill = async {
        for offset in (0..files.len).step_by(WRITE_BYTES) {
            let mut buffer = data::buffer(WRITE_BYTES);
            files.tag(file, offset, &mut buffer);
            // If the request has failed, its error says why.
            if sender.send(Ok(Frame::data(buffer.into()))).await.is_err() {
                break;
            }
            stream.record(WRITE_BYTES as u64);
        }
        drop(sender);
        Ok(())
    };
    let (response, ()) = tokio::try_join!(filer.send(request, body.boxed()), fill)?;
    http::whole(response).await?;
    stream.record(0);
    Ok(stream)
}

async fn read(mut stream: Stream, files: Files) -> Result<Stream> {
    let (file, mut offset) = (stream.index, 0);
    let request = stream.client.request(Method::GET, &files.path(file));
    let mut body = stream.client.send(request, Body::default()).await?.into_body();
    while let Some(frame) = body.frame().await {
        let piece = frame.map_err(http::failed)?.into_data().unwrap_or_default();
        files.check_bytes(file, offset, &piece)?;
        offset += piece.len() as u64;
        stream.record(piece.len() as u64);
    }
    files.check_len(file, offset).map(|()| stream)
}

async fn read_page(filer: Http, files: Files, page: u64) -> Result<()> {
    let (file, offset) = large::locate(files, page);
    let range = format!("bytes={offset}-{}", offset + PAGE_BYTES as u64 - 1);
    let request = filer.request(Method::GET, &files.path(file)).header(RANGE, range);
    let bytes = http::whole(filer.send(request, Body::default()).await?).await?;
    Files { len: PAGE_BYTES as u64, ..files }.check_len(file, bytes.len() as u64)?;
    files.check_bytes(file, offset, &bytes)
}

async fn write_small(filer: Http, files: Files, file: u64) -> Result<()> {
    filer.put(&synced(files, file), files.content(file)).await
}

async fn read_small(filer: Http, files: Files, file: u64) -> Result<()> {
    let bytes = filer.call(Method::GET, &files.path(file)).await?;
    files.check_len(file, bytes.len() as u64)?;
    files.check_bytes(file, 0, &bytes)
}

async fn stat(filer: Http, files: Files, file: u64) -> Result<()> {
    let path = files.path(file);
    let response = filer.send(filer.request(Method::HEAD, &path), Body::default()).await?;
    let len = response.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    files.check_len(file, len.ok_or_else(|| error!(Protocol, "{path} has no length"))?)
}

/// Gets the file's entry, which says where its chunks are.
async fn open(filer: Http, files: Files, file: u64) -> Result<()> {
    let entry: Entry = filer.json(&(files.path(file) + "?metadata=true")).await?;
    files.check_len(file, entry.file_size)
}

async fn change(filer: Http, method: Method, target: String) -> Result<()> {
    filer.call(method, &target).await.map(drop)
}

/// Checks the last name of each page, which shows any entry that was skipped or repeated.
async fn list(mut stream: Stream, files: Files) -> Result<Stream> {
    let (directory, mut seen) = (files.directory(0), 0);
    while !stream.is_late() {
        let after = if seen == 0 { String::new() } else { Files::name(seen - 1) };
        let target = format!("{directory}/?limit={LIST_PAGE}&lastFileName={after}");
        let entries = stream.client.json::<Page>(&target).await?.entries.unwrap_or_default();
        seen += entries.len() as u64;
        let is_right = entries.last().is_some_and(|last| last.full_path == files.path(seen - 1));
        ensure!(is_right, Corrupt, "{directory} is listed wrongly at entry {seen}");
        seen %= files.count;
        stream.record(entries.len() as u64);
    }
    Ok(stream)
}

async fn append(mut stream: Stream, files: Files, length: &AtomicU64) -> Result<Stream> {
    let (file, mut page, mut len) = (stream.index, data::buffer(PAGE_BYTES), 0);
    let target = synced(files, file) + "&op=append";
    while !stream.is_late() {
        let within = len as usize % PAGE_BYTES;
        files.tag(file, len - within as u64, &mut page);
        stream.client.put(&target, page[within..][..RECORD_BYTES].to_vec()).await?;
        len += RECORD_BYTES as u64;
        stream.record(1);
    }
    length.store(len, Relaxed);
    Ok(stream)
}
