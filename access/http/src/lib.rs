//! The HTTP port of a NameNode. It is a client of the cluster, which acts as each request's user.

mod fsck;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ringfs_client::{Client, ClientOptions};
use ringfs_core::Result;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// They take their descriptors from those of the NameNode.
const MAX_CONNECTIONS: usize = 128;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Where a request came from, and the cluster that it is for.
#[derive(Clone)]
struct Origin {
    peer: IpAddr,
    url: Arc<str>,
}

impl Origin {
    async fn connect(&self, user: &str) -> Result<Client> {
        let options = ClientOptions { user: Some(user.into()), ..ClientOptions::default() };
        Client::connect_with(&self.url, options).await
    }
}

/// Serves the cluster at `url`, which starts with `ringfs://`.
pub async fn serve(listener: TcpListener, url: &str) -> Infallible {
    let router = Router::new()
        .route("/fsck", get(fsck::serve))
        .fallback(async || (StatusCode::NOT_FOUND, "ringfs serves only /fsck on this port\n"))
        .layer(middleware::map_response(forbid_sniffing));
    let (slots, url) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::<str>::from(url));
    loop {
        let slot = slots.clone().acquire_owned().await.expect("nobody closes the semaphore");
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(cause) => {
                tracing::warn!("cannot accept an HTTP connection: {cause}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let origin = Origin { peer: peer.ip().to_canonical(), url: url.clone() };
        let service = TowerToHyperService::new(router.clone().layer(Extension(origin)));
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            if let Err(cause) = served.await {
                tracing::debug!("closed the HTTP connection from {peer}: {cause}");
            }
            drop(slot);
        });
    }
}

/// Keeps a browser from taking a file's name for markup.
async fn forbid_sniffing(mut response: Response) -> Response {
    let value = HeaderValue::from_static("nosniff");
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, value);
    response
}
