//! The search for the leader, against scripted NameNodes.

use std::io::{IoSlice, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringfs_client::{Client, ClientOptions, Error, ErrorKind, Result};
use ringfs_core::{ClusterId, Culprit, codec, error};
use ringfs_rpc::name::{Mkdir, Once, Ticket};
use ringfs_rpc::{Call, Hello, Inbox, Outbox};
use socket2::{Domain, Socket, Type};

/// Answers a mutation, or with `None` hangs up.
type Script = Arc<dyn Fn(usize) -> Option<Result<()>> + Send + Sync>;

struct Mock {
    address: String,
    tickets: Arc<Mutex<Vec<Ticket>>>,
}

impl Mock {
    /// `script` gets the number of mutations that came before.
    fn start(script: impl Fn(usize) -> Option<Result<()>> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (script, mock): (Script, _) =
            (Arc::new(script), Self { address, tickets: Arc::default() });
        let tickets = mock.tickets.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (script, tickets) = (script.clone(), tickets.clone());
                std::thread::spawn(move || serve(socket, &script, &tickets));
            }
        });
        mock
    }

    fn tickets(&self) -> Vec<Ticket> {
        self.tickets.lock().clone()
    }
}

fn serve(mut socket: TcpStream, script: &Script, tickets: &Mutex<Vec<Ticket>>) -> Option<()> {
    let (mut inbox, mut outbox) = (Inbox::default(), Outbox::<Vec<u8>>::default());
    loop {
        let Some((header, body)) = inbox.frame().unwrap() else {
            let count = socket.read(inbox.space()).ok().filter(|count| *count > 0)?;
            inbox.filled(count);
            continue;
        };
        match header.opcode {
            Hello::OPCODE => {
                let hello: Hello = codec::decode(body).unwrap();
                outbox.reply::<Hello>(header.id, hello.admit(ClusterId(1), None, 1));
            }
            Once::<Mkdir>::OPCODE => {
                let mut tickets = tickets.lock();
                tickets.push(codec::decode::<Once<Mkdir>>(body).unwrap().ticket);
                outbox.reply::<Once<Mkdir>>(header.id, script(tickets.len() - 1)?);
            }
            _ => return None,
        }
        while !outbox.is_empty() {
            let count = socket.write_vectored(outbox.gather(&mut [IoSlice::new(&[])])).ok()?;
            outbox.advance(count);
        }
    }
}

/// A port of this test's own, on which nothing listens.
fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

fn follow(leader: Option<&str>) -> Option<Result<()>> {
    let culprit = leader.map(|address| Culprit::Leader(address.into()));
    Some(Err(Error { culprit, ..error!(NotLeader, "this NameNode does not lead") }))
}

#[tokio::test]
async fn a_call_follows_the_leader_with_one_ticket() {
    let leader = Mock::start(|before| (before > 0).then_some(Ok(())));
    let hint = leader.address.clone();
    let follower = Mock::start(move |before| follow((before > 0).then_some(&hint)));
    let (_held, dead) = closed_port();

    let client = Client::connect(&format!("ringfs://{dead},{}", follower.address)).await.unwrap();
    client.mkdir("/a").await.unwrap();
    let first = follower.tickets()[0];
    assert_eq!((follower.tickets(), leader.tickets()), (vec![first; 3], vec![first; 2]));

    client.mkdir("/b").await.unwrap();
    assert_eq!(leader.tickets()[2], Ticket { sequence: 1, settled: 1, ..first });
    assert_eq!(follower.tickets().len(), 3);
}

#[tokio::test]
async fn a_refusal_is_not_retried() {
    let leader = Mock::start(|_| Some(Err(error!(AlreadyExists, "/a exists"))));
    let client = Client::connect(&format!("ringfs://{}", leader.address)).await.unwrap();
    assert_eq!(client.mkdir("/a").await, Err(error!(AlreadyExists, "/a exists")));
    assert_eq!(leader.tickets().len(), 1);
}

#[tokio::test]
async fn retries_end_when_nobody_leads() {
    let follower = Mock::start(|_| follow(None));
    let options = ClientOptions { patience: Duration::from_millis(50), ..Default::default() };
    let url = format!("ringfs://{}", follower.address);
    let error = Client::connect_with(&url, options).await.unwrap().mkdir("/a").await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    assert!(error.message.contains(&url) && error.message.contains("does not lead"), "{error}");
}

#[tokio::test]
async fn a_missing_cluster_names_the_cause_and_the_cure() {
    let (_held, dead) = closed_port();
    let error = Client::connect(&format!("ringfs://{dead}")).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    for part in [&dead.to_string(), "refused", "ringfs up"] {
        assert!(error.message.contains(part), "{error}");
    }
}
