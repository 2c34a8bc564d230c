//! `GET /fsck`, for `hdfs fsck`. That tool prints the reply, and takes its exit code from the end of
//! the last line.

mod words;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Instant;

use axum::Extension;
use axum::body::Body;
use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::stream;
use ringfs_client::FsckOptions;
use ringfs_core::{Error, ErrorKind, Result, ensure, error};
use tokio::sync::mpsc;

use self::words::Text;
use crate::Origin;

/// The tool's `-showprogress` does nothing in Hadoop either, and there are no snapshots to include.
const PARAMETERS: [&str; 12] = [
    "ugi",
    "path",
    "files",
    "blocks",
    "locations",
    "racks",
    "replicadetails",
    "openforwrite",
    "listcorruptfileblocks",
    "startblockafter",
    "showprogress",
    "includeSnapshots",
];

struct Request(BTreeMap<String, String>);

impl Request {
    fn has(&self, flag: &str) -> bool {
        self.0.contains_key(flag)
    }

    fn path(&self) -> &str {
        self.0.get("path").map_or("/", String::as_str)
    }

    /// Older tools put the user's groups after a comma.
    fn user(&self) -> Result<&str> {
        let user = self.0.get("ugi").and_then(|ugi| ugi.split(',').next());
        user.ok_or_else(|| error!(InvalidArgument, "the request names no user; add ugi=NAME"))
    }

    fn lists_lost_blocks(&self) -> bool {
        self.has("listcorruptfileblocks")
    }

    fn check(&self) -> Result<()> {
        let Some(key) = self.0.keys().find(|key| !PARAMETERS.contains(&key.as_str())) else {
            return Ok(());
        };
        let advice = match key.as_str() {
            "move" | "delete" => "list the files with -list-corruptfileblocks, and remove them",
            "replicate" => "blocks are repaired without being asked for",
            _ => "use -files, -blocks, -locations, -racks, -replicaDetails or -openforwrite",
        };
        Err(error!(InvalidArgument, "ringfs does not serve fsck -{key}; {advice}"))
    }
}

pub async fn serve(
    Extension(origin): Extension<Origin>,
    Query(parameters): Query<BTreeMap<String, String>>,
) -> impl IntoResponse {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let request = Request(parameters);
        let mut report = Report { request: &request, text: Text::default(), sender };
        if let Err(cause) = report.write(&origin).await {
            report.fail(&cause);
        }
        // It fails only if nobody reads any more.
        let _ = report.flush().await;
    });
    let parts = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|part| part.map(Ok::<String, Infallible>))
    });
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(parts))
}

struct Report<'a> {
    request: &'a Request,
    text: Text,
    sender: mpsc::Sender<String>,
}

impl Report<'_> {
    async fn write(&mut self, origin: &Origin) -> Result<()> {
        let (request, start) = (self.request, Instant::now());
        let (user, path) = (request.user()?, request.path());
        self.text.begin(user, origin.peer, path);
        request.check()?;
        let client = origin.connect(user).await?;
        let cluster = client.report().await?;
        let lists_lost = request.lists_lost_blocks();
        let options = FsckOptions {
            lists_all: request.has("files") && !lists_lost,
            skips_open_files: !request.has("openforwrite") && !lists_lost,
            verifies: false,
        };
        let mut fsck = client.fsck(path, options);
        while let Some(entries) = fsck.next_slice().await? {
            for entry in &entries {
                if let Some(denial) = &entry.denial {
                    return Err(Error::new(ErrorKind::PermissionDenied, denial));
                }
                if lists_lost {
                    self.text.lost_blocks(entry);
                } else {
                    self.text.entry(entry, request, cluster.cluster);
                }
            }
            self.flush().await?;
        }
        if lists_lost {
            self.text.end_lost_blocks(path, &fsck.tally());
        } else {
            self.text.end(request, &cluster, &fsck.tally(), start.elapsed());
        }
        Ok(())
    }

    fn fail(&mut self, cause: &Error) {
        self.text.fail(self.request, cause);
    }

    async fn flush(&mut self) -> Result<()> {
        let part = self.text.take();
        let is_read = match part.is_empty() {
            true => !self.sender.is_closed(),
            false => self.sender.send(part).await.is_ok(),
        };
        ensure!(is_read, Unavailable, "the caller has gone");
        Ok(())
    }
}
