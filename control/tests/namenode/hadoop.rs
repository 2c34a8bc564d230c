//! Hadoop's IPC on the NameNode's port. The suites of tests/hadoop call it from Java.

use fastrand::Rng;
use ringfs_core::limits::MAX_BODY_BYTES;
use ringfs_hadoop::common::Empty;
use ringfs_hadoop::ipc::headers::{STATUS_FATAL, STATUS_SUCCESS};
use ringfs_hadoop::ipc::{CallId, caller};
use ringfs_hadoop::namenode::requests::*;
use ringfs_hadoop::namenode::responses::*;
use ringfs_hadoop::namenode::{CLIENT, HA, METHODS};
use ringfs_hadoop::schema::Shaped;
use ringfs_hadoop::{Message, exception};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Cluster, children, eventually, fill};
use crate::members::leader;

/// A stock client's connection: it follows no redirect, and never retries by itself.
struct Java {
    socket: TcpStream,
    next: CallId,
}

impl Java {
    async fn dial(cluster: &Cluster, member: usize, user: &str) -> Self {
        let address = cluster.address(member);
        let mut socket = eventually(async || TcpStream::connect(&address).await.ok()).await;
        socket.set_nodelay(true).unwrap();
        socket.write_all(&caller::greeting(user, false)).await.unwrap();
        let client = u128::from(socket.local_addr().unwrap().port()).to_le_bytes();
        Self { socket, next: CallId { client: Some(client), number: 0 } }
    }

    async fn send(&mut self, protocol: &str, method: &str, body: &[u8]) {
        self.socket.write_all(&caller::call(self.next, protocol, method, body)).await.unwrap();
        self.next.number += 1;
    }

    async fn frame(&mut self) -> Vec<u8> {
        let mut frame = vec![0; self.socket.read_u32().await.unwrap() as usize];
        self.socket.read_exact(&mut frame).await.unwrap();
        frame
    }

    /// The next response, or the class of its exception.
    async fn receive<R: Shaped>(&mut self) -> Result<R, String> {
        let frame = self.frame().await;
        let (header, body) = caller::reply(&frame).unwrap();
        assert_eq!(header.client_id(), self.next.client.unwrap());
        match header.status {
            STATUS_SUCCESS => Ok(R::parse(body).unwrap()),
            _ => Err(header.exception_class_name().into()),
        }
    }

    async fn call<R: Shaped>(&mut self, method: &str, request: &impl Message) -> Result<R, String> {
        self.send(CLIENT, method, &request.encode_to_vec()).await;
        self.receive().await
    }

    async fn flag(&mut self, method: &str, request: &impl Message) -> Result<bool, String> {
        self.call(method, request).await.map(|FlagResponse { subject }| subject)
    }

    async fn haadmin<R: Shaped>(&mut self, method: &str) -> Result<R, String> {
        self.send(HA, method, &[]).await;
        self.receive().await
    }

    /// What it tells `haadmin`, and what it tells a client that looks for observers.
    async fn states(&mut self) -> (i32, i32) {
        let status: GetServiceStatusResponse = self.haadmin("getServiceStatus").await.unwrap();
        let state: ChoiceResponse = self.call("getHAServiceState", &Empty {}).await.unwrap();
        (status.state, state.subject)
    }

    async fn stat(&mut self, path: &str) -> Option<HdfsFileStatus> {
        let request = PathRequest { subject: path.into() };
        self.call::<StatusResponse>("getFileInfo", &request).await.unwrap().fs
    }
}

fn mkdirs(path: &str) -> MkdirsRequest {
    MkdirsRequest { src: path.into(), masked: FsPermission { perm: 0o777 }, create_parent: true }
}

fn rename(from: &str, to: &str) -> RenameRequest {
    RenameRequest { src: from.into(), dst: to.into() }
}

#[tokio::test]
async fn every_member_answers_as_the_leader_and_for_the_same_user() {
    let cluster = Cluster::create(3);
    let client = cluster.client().await;
    let mut admin = Java::dial(&cluster, 0, client.user()).await;
    assert_eq!(admin.flag("mkdirs", &mkdirs("/open")).await, Ok(true));
    for member in 0..3 {
        let (user, path) = (format!("user-{member}"), format!("/open/{member}"));
        let mut java = Java::dial(&cluster, member, &user).await;
        assert_eq!(java.stat(&path).await, None);
        assert_eq!(java.flag("mkdirs", &mkdirs(&path)).await, Ok(true));
        assert_eq!(java.stat(&path).await.unwrap().owner, user);
        let refused = java.flag("mkdirs", &mkdirs("/shut")).await;
        assert_eq!(refused, Err(exception::ACCESS_CONTROL.into()));
    }
}

#[tokio::test]
async fn a_retry_through_another_member_gets_the_first_answer() {
    let cluster = Cluster::create(3);
    let client = cluster.client().await;
    client.mkdir("/a").await.unwrap();
    let id = CallId { client: Some([1; 16]), number: 7 };
    for (member, id, answer) in
        [(0, id, true), (1, id, true), (2, id, true), (2, CallId { number: 8, ..id }, false)]
    {
        let mut java = Java { next: id, ..Java::dial(&cluster, member, client.user()).await };
        assert_eq!(java.flag("rename", &rename("/a", "/b")).await, Ok(answer));
    }
}

#[tokio::test]
async fn a_follower_holds_calls_through_an_election_and_they_apply_once() {
    let mut cluster = Cluster::create(3);
    let client = cluster.client().await;
    fill(&client, "/from", 400).await;
    client.mkdir("/to").await.unwrap();
    let old = leader(&client).await;
    // One of them will lead.
    let mut followers = Vec::new();
    for step in [1, 2] {
        followers.push(Java::dial(&cluster, (old + step) % 3, client.user()).await);
    }
    for number in 0..400 {
        if number == 200 {
            cluster.stop(old);
        }
        let request = rename(&format!("/from/{number}"), "/to").encode_to_vec();
        followers[number % 2].send(CLIENT, "rename", &request).await;
    }
    for java in &mut followers {
        for _ in 0..200 {
            assert_eq!(java.receive().await, Ok(FlagResponse { subject: true }));
        }
    }
    assert_eq!(children(&client, "/to").await, 400);
}

#[tokio::test]
async fn a_member_without_a_quorum_sends_its_callers_on_and_their_retries_apply_once() {
    let mut cluster = Cluster::create(3);
    let client = cluster.client().await;
    client.mkdir("/a").await.unwrap();
    let old = leader(&client).await;
    let mut java = Java::dial(&cluster, old, client.user()).await;
    let (id, others) = (java.next, [1, 2].map(|step| (old + step) % 3));
    others.into_iter().for_each(|member| cluster.stop(member));
    assert_eq!(java.flag("rename", &rename("/a", "/b")).await, Err(exception::STANDBY.into()));
    let root = PathRequest { subject: "/".into() };
    assert_eq!(java.call::<Empty>("getFileInfo", &root).await, Err(exception::STANDBY.into()));
    assert_eq!(java.haadmin::<Empty>("monitorHealth").await, Err(exception::UNHEALTHY.into()));
    others.into_iter().for_each(|member| cluster.start(member));
    client.stat("/").await.unwrap();
    let mut next = Java { next: id, ..Java::dial(&cluster, others[0], client.user()).await };
    assert_eq!(next.flag("rename", &rename("/a", "/b")).await, Ok(true));
    assert!(next.stat("/b").await.is_some());
}

#[tokio::test]
async fn a_follower_reads_every_change_that_was_acknowledged() {
    let cluster = Cluster::create(3);
    let client = cluster.client().await;
    let mut java = Java::dial(&cluster, (leader(&client).await + 1) % 3, client.user()).await;
    for number in 0..200 {
        client.mkdir(&format!("/{number}")).await.unwrap();
        assert_eq!(java.stat("/").await.unwrap().children_num(), number + 1);
    }
}

#[tokio::test]
async fn the_superuser_moves_the_lead_with_transitions() {
    let cluster = Cluster::create(3);
    let client = cluster.client().await;
    client.mkdir("/a").await.unwrap();
    let member = (leader(&client).await + 1) % 3;
    let refused =
        Java::dial(&cluster, member, "stranger").await.haadmin("transitionToActive").await;
    assert_eq!(refused, Err::<Empty, _>(exception::ACCESS_CONTROL.into()));
    let mut java = Java::dial(&cluster, member, client.user()).await;
    assert_eq!(java.states().await, (STANDBY, OBSERVER));
    for (method, states) in [
        ("transitionToActive", (ACTIVE, ACTIVE)),
        ("transitionToActive", (ACTIVE, ACTIVE)),
        ("transitionToObserver", (OBSERVER, OBSERVER)),
        ("transitionToStandby", (STANDBY, OBSERVER)),
        ("transitionToActive", (ACTIVE, ACTIVE)),
        ("transitionToStandby", (STANDBY, OBSERVER)),
    ] {
        assert_eq!(java.haadmin(method).await, Ok(Empty {}), "{method}");
        assert_eq!(java.states().await, states, "{method}");
        assert_eq!(java.haadmin("monitorHealth").await, Ok(Empty {}), "{method}");
    }
}

#[tokio::test]
async fn a_sole_member_cannot_stand_by() {
    let cluster = Cluster::create(1);
    let mut java = Java::dial(&cluster, 0, cluster.client().await.user()).await;
    let refused = java.haadmin::<Empty>("transitionToStandby").await;
    assert_eq!(refused, Err(exception::SERVICE_FAILED.into()));
    assert_eq!(java.states().await, (ACTIVE, ACTIVE));
}

#[tokio::test]
async fn a_batched_listing_gives_every_entry_once() {
    let cluster = Cluster::create(1);
    let client = cluster.client().await;
    for (path, count) in [("/a", 1000), ("/b", 2100), ("/c", 0), ("/d", 3)] {
        fill(&client, path, count).await;
    }
    let mut java = Java::dial(&cluster, 0, client.user()).await;
    let paths = ["/a", "/b", "/c", "/missing", "/d"].map(String::from).into();
    let mut request = GetBatchedListingRequest { paths, ..Default::default() };
    let (mut counts, mut failed) = ([0; 5], Vec::new());
    loop {
        let page: GetBatchedListingResponse =
            java.call("getBatchedListing", &request).await.unwrap();
        for listing in page.listings {
            counts[listing.parent_idx as usize] += listing.partial_listing.len();
            failed.extend(listing.exception.map(|it| (listing.parent_idx, it.class_name)));
        }
        if !page.has_more {
            break;
        }
        request.start_after = page.start_after;
    }
    assert_eq!(counts, [1000, 2100, 0, 0, 3]);
    assert_eq!(failed, [(3, exception::FILE_NOT_FOUND.into())]);
}

#[tokio::test]
async fn only_the_superuser_saves_the_namespace() {
    let cluster = Cluster::create(1);
    let client = cluster.client().await;
    let mut other = Java::dial(&cluster, 0, "stranger").await;
    let refused = other.call::<Empty>("saveNamespace", &Empty {}).await;
    assert_eq!(refused, Err(exception::ACCESS_CONTROL.into()));
    let mut admin = Java::dial(&cluster, 0, client.user()).await;
    assert_eq!(admin.call("saveNamespace", &Empty {}).await, Ok(Empty {}));
    assert!(cluster.file(0, "raft/checkpoint").exists());
}

#[tokio::test]
async fn bad_bytes_close_their_connection_and_no_other() {
    let cluster = Cluster::create(1);
    let (mut bystander, mut rng) = (Java::dial(&cluster, 0, "tester").await, Rng::with_seed(1));
    let oversized = (MAX_BODY_BYTES as u32).to_be_bytes().to_vec();
    let random =
        (0..50).map(|_| [0, 0, 0, 60].into_iter().chain((0..60).map(|_| rng.u8(..))).collect());
    for bytes in [oversized, vec![0xff; 4], vec![0; 4]].into_iter().chain(random) {
        let mut java = Java::dial(&cluster, 0, "tester").await;
        java.socket.write_all(&bytes).await.unwrap();
        assert_eq!(caller::reply(&java.frame().await).unwrap().0.status, STATUS_FATAL);
        assert_eq!(java.socket.read(&mut [0]).await.unwrap(), 0);
    }
    let mut truncated = Java::dial(&cluster, 0, "tester").await;
    truncated.socket.write_all(&[0, 0, 1, 0, 5]).await.unwrap();
    truncated.socket.shutdown().await.unwrap();
    assert_eq!(truncated.socket.read(&mut [0]).await.unwrap(), 0);

    bystander.send(CLIENT, "mkdirs", &[0xff]).await;
    assert_eq!(bystander.receive::<Empty>().await, Err(exception::RPC_SERVER.into()));
    assert_eq!(bystander.stat("/").await.unwrap().file_type, DIRECTORY);
}

/// Fields with the small tags that requests use, and values near the edges.
fn random_fields(rng: &mut Rng, depth: u8) -> Vec<u8> {
    const TEXTS: [&str; 9] =
        ["/", "/a", "/a/b", "/b", "", "a", "/a/../b", "/.reserved/.inodes/2", "/.reserved"];
    const NUMBERS: [u64; 9] = [0, 1, 2, 3, 511, 1 << 20, u32::MAX as u64, 1 << 63, u64::MAX];
    let mut out = Vec::new();
    for tag in 1..8 {
        let bytes = match rng.u8(..8) {
            0..3 => TEXTS[rng.usize(..TEXTS.len())].into(),
            3 if depth > 0 => random_fields(rng, depth - 1),
            4 | 5 => {
                let number = NumberResponse { subject: NUMBERS[rng.usize(..NUMBERS.len())] };
                out.push(tag << 3);
                out.extend(&number.encode_to_vec()[1..]);
                continue;
            }
            _ => continue,
        };
        if bytes.len() < 0x80 {
            out.extend([tag << 3 | 2, bytes.len() as u8].into_iter().chain(bytes));
        }
    }
    out
}

#[tokio::test]
async fn every_method_answers_any_request_that_parses() {
    let cluster = Cluster::create(1);
    let client = cluster.client().await;
    let (mut java, mut rng) = (Java::dial(&cluster, 0, client.user()).await, Rng::with_seed(2));
    for _ in 0..40 {
        for &(protocol, method) in METHODS {
            let parses = |body: &Vec<u8>| {
                let call =
                    ringfs_hadoop::ipc::Call { id: java.next, user: "", protocol, method, body };
                ringfs_hadoop::namenode::Request::parse(&call).is_ok()
            };
            let body = std::iter::repeat_with(|| random_fields(&mut rng, 1)).find(parses).unwrap();
            java.send(protocol, method, &body).await;
        }
        for _ in METHODS {
            assert_ne!(java.receive::<Empty>().await, Err(exception::RPC_SERVER.into()));
        }
        let leave = ChoiceRequest { subject: SAFE_MODE_LEAVE };
        assert_eq!(java.flag("setSafeMode", &leave).await, Ok(false));
    }
}
