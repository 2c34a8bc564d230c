//! Callers that break the protocol, or do not read.

use std::io::IoSlice;

use ringfs_client::transport::Connection;
use ringfs_core::limits::{MAX_BODY_BYTES, MAX_HELLO_BYTES};
use ringfs_core::{ClusterId, ErrorKind, SessionId};
use ringfs_rpc::name::{Delete, List, Once, Stat, Ticket};
use ringfs_rpc::node::Heartbeat;
use ringfs_rpc::{Call, Hello, Outbox, Role};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Cluster, eventually, fill, hello, user};

/// Has the opcode of a stat, and not its body.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct FalseStat(u8);

ringfs_rpc::calls! {
    0x0101 => FalseStat => ();
}

fn frame(call: &impl Call, bulk: Option<Vec<u8>>) -> Vec<u8> {
    let mut outbox = Outbox::default();
    outbox.request(0, call, bulk).unwrap();
    outbox.gather(&mut [IoSlice::new(&[]); 2]).iter().flat_map(|part| part.to_vec()).collect()
}

fn claiming(mut frame: Vec<u8>, body_len: usize) -> Vec<u8> {
    frame[16..20].copy_from_slice(&(body_len as u32).to_le_bytes());
    frame
}

#[tokio::test]
async fn a_bad_frame_closes_its_connection_and_no_other() {
    let cluster = Cluster::create(1);
    let (bystander, root) = (cluster.dial(0, user()).await, Stat { path: "/".into() });
    let (greeting, stat) = (frame(&hello(user()), None), frame(&root, None));
    let mut flipped = stat.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let cases = [
        [b"GET / HTTP/1.1\r\n\r\n".to_vec(), Vec::new()],
        [stat.clone(), Vec::new()],
        [claiming(greeting.clone(), MAX_BODY_BYTES), vec![0; MAX_HELLO_BYTES]],
        [greeting.clone(), flipped],
        [greeting.clone(), claiming(stat, MAX_BODY_BYTES + 1)],
        [greeting.clone(), frame(&FalseStat(1), None)],
        [greeting, frame(&root, Some(vec![1]))],
    ];
    for bytes in cases {
        let mut socket = TcpStream::connect(cluster.address(0)).await.unwrap();
        socket.write_all(&bytes.concat()).await.unwrap();
        // It ends by a close or a reset.
        let _ = socket.read_to_end(&mut Vec::new()).await;
        assert!(bystander.call(&root).await.unwrap().attributes.is_dir);
    }
}

#[tokio::test]
async fn another_cluster_and_another_role_are_refused() {
    let cluster = Cluster::create(1);
    let connection = cluster.dial(0, user()).await;
    let refused = connection.call(&Heartbeat::default()).await.unwrap_err();
    assert_eq!(refused.kind, ErrorKind::Protocol);
    connection.call(&Stat { path: "/".into() }).await.unwrap();

    let stranger = Hello { cluster: Some(ClusterId(1)), ..hello(user()) };
    let refused = Connection::connect(&cluster.address(0), &stranger).await.unwrap_err();
    assert_eq!(refused.kind, ErrorKind::WrongPeer);
}

#[tokio::test]
async fn a_caller_that_does_not_read_is_not_read() {
    let cluster = Cluster::create(1);
    let client = cluster.client().await;
    fill(&client, "/wide", 4000).await;
    // Far more answers than the sockets hold, and then a change.
    let list = frame(&List { path: "/wide".into(), after: String::new(), limit: 4000 }, None);
    let ticket = Ticket { session: SessionId(1), sequence: 0, settled: 0 };
    let call = Delete { path: "/wide/0".into(), recursive: false };
    let delete = frame(&Once { ticket, call }, None);
    let greeting = frame(&hello(Role::User(client.user().into())), None);
    let mut socket = TcpStream::connect(cluster.address(0)).await.unwrap();
    socket.write_all(&[greeting, list.repeat(500), delete].concat()).await.unwrap();

    fill(&client, "/other", 100).await;
    client.stat("/wide/0").await.unwrap();
    let drain = async { tokio::io::copy(&mut socket, &mut tokio::io::sink()).await };
    let deleted = eventually(async || client.stat("/wide/0").await.err());
    tokio::select! {
        ended = drain => panic!("the connection ended: {ended:?}"),
        refused = deleted => assert_eq!(refused.kind, ErrorKind::NotFound),
    }
}
