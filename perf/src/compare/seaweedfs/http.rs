//! Calls to one HTTP server, over connections that are kept.

use std::convert::Infallible;
use std::net::SocketAddr;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::ACCEPT;
use hyper::http::request::Builder;
use hyper::{Method, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use ringfs_core::{Error, Result, error};
use serde::de::DeserializeOwned;

pub type Body = BoxBody<Bytes, Infallible>;

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    client: Client<HttpConnector, Body>,
}

impl Http {
    pub fn new(address: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { address, client: Client::builder(TokioExecutor::new()).build(connector) }
    }

    pub fn request(&self, method: Method, target: &str) -> Builder {
        Request::builder().method(method).uri(format!("http://{}{target}", self.address))
    }

    /// Fails unless the status is one of success.
    pub async fn send(&self, request: Builder, body: Body) -> Result<Response<Incoming>> {
        let request = request.body(body).map_err(failed)?;
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let response = self.client.request(request).await.map_err(failed)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let complaint = whole(response).await?;
        Err(error!(Io, "{method} {uri} gave {status}: {}", String::from_utf8_lossy(&complaint)))
    }

    /// The body of the answer to a request that has none.
    pub async fn call(&self, method: Method, target: &str) -> Result<Bytes> {
        whole(self.send(self.request(method, target), Body::default()).await?).await
    }

    pub async fn json<T: DeserializeOwned>(&self, target: &str) -> Result<T> {
        let request = self.request(Method::GET, target).header(ACCEPT, "application/json");
        let text = whole(self.send(request, Body::default()).await?).await?;
        serde_json::from_slice(&text).map_err(|cause| error!(Protocol, "{target}: {cause}"))
    }

    pub async fn put(&self, target: &str, bytes: Vec<u8>) -> Result<()> {
        let body = Full::from(bytes).boxed();
        whole(self.send(self.request(Method::PUT, target), body).await?).await.map(drop)
    }
}

/// A connection is used again only after its answer was read to the end.
pub async fn whole(response: Response<Incoming>) -> Result<Bytes> {
    Ok(response.into_body().collect().await.map_err(failed)?.to_bytes())
}

pub fn failed(cause: impl std::error::Error) -> Error {
    let deeper = cause.source().map(|source| format!(": {source}"));
    error!(Io, "{cause}{}", deeper.unwrap_or_default())
}
