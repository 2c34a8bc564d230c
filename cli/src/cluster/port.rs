//! A port that is kept for a node.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use ringfs_core::{Result, error};
use socket2::{Domain, Socket, Type};

use crate::failure::Context;

/// A socket that is bound and does not listen. It keeps the kernel from giving the port away
/// while its node is down, and lets the node bind it, since both set `SO_REUSEADDR`.
pub struct Port {
    socket: Option<Socket>,
    pub bind: SocketAddr,
    pub address: String,
}

impl Port {
    /// A port in a node's own network namespace, where nobody else can take it.
    pub fn private(ip: Ipv4Addr, port: u16) -> Self {
        let bind = SocketAddr::from((ip, port));
        Self { socket: None, bind, address: bind.to_string() }
    }

    pub fn is_private(&self) -> bool {
        self.socket.is_none()
    }

    fn reserve(bind: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(bind), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&bind.into())?;
        let bind = socket.local_addr()?.as_socket().expect("the socket is of the Internet");
        Ok(Self { socket: Some(socket), bind, address: bind.to_string() })
    }

    /// The port that a node had before if it is free, and otherwise any.
    pub fn reserve_again(before: Option<SocketAddr>) -> Result<Self> {
        let any = SocketAddr::new(before.map_or(Ipv4Addr::LOCALHOST.into(), |bind| bind.ip()), 0);
        let port = Self::reserve(before.unwrap_or(any)).or_else(|_| Self::reserve(any));
        port.context(format_args!("cannot find a free port on {}", any.ip()))
    }

    /// The port that the user chose with `option`.
    pub fn reserve_exactly(port: usize, option: &str) -> Result<Self> {
        let port = u16::try_from(port)
            .map_err(|_| error!(InvalidArgument, "there is no port {port}; lower {option}"))?;
        Self::reserve((Ipv4Addr::LOCALHOST, port).into()).map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => error!(
                Busy,
                "port {port} is in use; stop the program that has it, or choose another with {option}"
            ),
            _ => error!(Io, "cannot listen on port {port}: {cause}; choose another with {option}"),
        })
    }
}
