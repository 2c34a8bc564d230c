//! The HTTP port of `ringfs namenode`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ringfs_core::config::NameNodeConfig;
use ringfs_core::{Result, ensure};
use ringfs_server::net;

use crate::failure::Context;

/// Serves `http_port`, if it is set, on a thread that ends with the process.
pub fn start(config: &NameNodeConfig) -> Result<()> {
    let Some(port) = config.http_port else { return Ok(()) };
    let (ip, own_port) = (config.bind.ip(), config.bind.port());
    ensure!(own_port != 0, InvalidArgument, "http_port needs a fixed port in bind");
    ensure!(own_port != port, InvalidArgument, "http_port must differ from the port in bind");
    let runtime = crate::runtime()?;
    let listener = runtime.block_on(async { net::bind((ip, port).into()) }).context("http_port")?;
    tracing::info!("serving http://{}", listener.local_addr()?);
    let own_ip = match ip {
        IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    let url = format!("ringfs://{}", SocketAddr::new(own_ip, own_port));
    let serve = move || runtime.block_on(ringfs_http::serve(listener, &url));
    std::thread::Builder::new().name("http".into()).spawn(serve)?;
    Ok(())
}
