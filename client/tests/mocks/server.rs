//! A server whose every answer a test decides. It has threads of its own.

use std::io::{IoSlice, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfs_core::{ClusterId, NodeId, Result, codec};
use ringfs_rpc::{Call, Header, Hello, Inbox, Outbox};
use socket2::{Domain, Socket, Type};

/// A call, which gets no answer unless it is given one.
pub struct Request<'a> {
    header: Header,
    body: &'a [u8],
    outbox: &'a mut Outbox<Vec<u8>>,
}

impl Request<'_> {
    pub fn is<C: Call>(&self) -> Option<C> {
        (self.header.opcode == C::OPCODE).then(|| codec::decode(self.body).unwrap())
    }

    pub fn reply<C: Call>(&mut self, outcome: Result<C::Reply>) {
        self.outbox.reply::<C>(self.header.id, outcome);
    }

    pub fn reply_with_bulk<C: Call>(&mut self, reply: &C::Reply, bulk: Vec<u8>) {
        self.outbox.reply_with_bulk::<C>(self.header.id, reply, Some(bulk));
    }

    /// Answers it if it is a handshake, as the DataNode `node` or else as a NameNode.
    pub fn greet(&mut self, node: Option<NodeId>) {
        if let Some(hello) = self.is::<Hello>() {
            self.reply::<Hello>(hello.admit(ClusterId(1), node, 1));
        }
    }
}

/// Gives the server's address. If `script` gives `None`, it hangs up.
pub fn start(script: impl Fn(&mut Request) -> Option<()> + Send + Sync + 'static) -> String {
    let (listener, script) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(script));
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let script = script.clone();
            std::thread::spawn(move || serve(socket, &*script));
        }
    });
    address
}

fn serve(mut socket: TcpStream, script: impl Fn(&mut Request) -> Option<()>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
    loop {
        let Some((header, body)) = inbox.frame().unwrap() else {
            let count = socket.read(inbox.space()).ok().filter(|count| *count > 0)?;
            inbox.filled(count);
            continue;
        };
        script(&mut Request { header, body, outbox: &mut outbox })?;
        while !outbox.is_empty() {
            let count = socket.write_vectored(outbox.gather(&mut [IoSlice::new(&[])])).ok()?;
            outbox.advance(count);
        }
    }
}

/// A port of this test's own, on which nothing listens.
pub fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
