//! Requests on a DataNode's Unix sockets that no stock client sends.

use std::fs::File;
use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use ringfs_client::{Changes, Duty, Mapping};
use ringfs_core::{InodeId, Stamp, codec};
use ringfs_hadoop::schema::Shaped;
use ringfs_hadoop::transfer::messages::*;
use ringfs_hadoop::transfer::{VERSION, claim_token};
use ringfs_rpc::local::{Claim, FindSocket, LocalReply, LocalRequest, frame};
use ringfs_rpc::repair::ClosedBlock;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::*;
use crate::harness::PATIENCE;

/// A shared file of one block, which only its owner may read.
struct Secret {
    cluster: Cluster,
    client: Client,
    data: Vec<u8>,
    block: ClosedBlock,
    claim: Claim,
    /// Is short enough for a socket.
    folder: tempfile::TempDir,
}

impl Secret {
    fn new() -> Self {
        let (mut cluster, folder) = (prepare(1), tempfile::tempdir().unwrap());
        cluster.edit_datanodes(|it| it.domain_socket = Some(folder.path().join("dn._PORT")));
        cluster.start_all().unwrap();
        let (client, data) = (connect(&cluster), random_bytes(1, MIB + 5));
        let options = CreateOptions { mode: 0o600, replication: Some(1), ..Default::default() };
        client.write("/f", &data, &options).unwrap();
        read_until_shared(&client, "/f", &data);
        let (status, found) = (client.stat("/f").unwrap(), client.locate("/f").unwrap().remove(0));
        let block = ClosedBlock { id: found.id, stamp: found.stamp, len: found.len };
        let claim = Claim { user: status.owner, file: status.attributes.id, offset: 0 };
        Self { cluster, client, data, block, claim, folder }
    }

    /// With the board.
    fn dial_native(&self) -> (Socket, File) {
        let name = Block::new(&self.cluster, 0).native(FindSocket).unwrap().unwrap().name;
        let mut socket = Socket::dial(&SocketAddr::from_abstract_name(name).unwrap());
        let board = socket.receive(&mut [0]).remove(0);
        (socket, board)
    }

    fn dial_hadoop(&self) -> Socket {
        self.dial_hadoop_on(Node::Data(1))
    }

    fn dial_hadoop_on(&self, node: Node) -> Socket {
        let port = self.cluster.address(node).rsplit_once(':').unwrap().1;
        let path = self.folder.path().join(format!("dn.{port}"));
        Socket::dial(&SocketAddr::from_pathname(path).unwrap())
    }
}

/// One of Hadoop's clients, which has a segment.
struct Tenant {
    socket: Socket,
    _lease: Socket,
    slots: File,
    segment: ShortCircuitShmId,
    header: BaseHeader,
}

impl Tenant {
    fn new(secret: &Secret, node: Node) -> Self {
        let (socket, mut lease) = (secret.dial_hadoop_on(node), secret.dial_hadoop_on(node));
        let segment: ShortCircuitShmResponse =
            lease.ask(OP_REQUEST_SHM, &ShortCircuitShmRequest::default());
        let (slots, segment) = (lease.receive(&mut [0]).remove(0), segment.id.unwrap());
        let block = Block::new(&secret.cluster, 0).named(secret.block.id);
        let header = block.header(secret.data.len()).base_header;
        let token = Some(claim_token(&secret.claim.user, secret.claim.file, 0));
        Self { socket, _lease: lease, slots, segment, header: BaseHeader { token, ..header } }
    }

    fn slot(&self, slot_idx: i32) -> ShortCircuitShmSlot {
        ShortCircuitShmSlot { shm_id: self.segment.clone(), slot_idx }
    }

    /// Of the first slot: valid, and anchorable.
    fn flags(&self) -> u64 {
        u64::from_ne_bytes(*content(&self.slots).first_chunk().unwrap()) >> 62
    }

    /// A refusal has its cause, and whether the client may ask for other blocks.
    fn ask(&mut self, header: BaseHeader, slot: Option<i32>) -> Result<Vec<File>, (String, bool)> {
        let slot_id = slot.map(|it| self.slot(it));
        let request = OpRequestShortCircuitAccess { header, max_version: 1, slot_id };
        let answer: BlockOpResponse = self.socket.ask(OP_REQUEST_FDS, &request);
        let may_ask = answer.short_circuit_access_version == Some(1);
        assert!(may_ask || answer.message.is_some());
        answer.message.map_or_else(|| Ok(self.socket.receive(&mut [0])), |it| Err((it, may_ask)))
    }

    /// Asks as a stock client does, with the first slot.
    fn take(&mut self) -> Result<Vec<File>, (String, bool)> {
        self.slots.write_all_at(&(1u64 << 63).to_ne_bytes(), 0).unwrap();
        self.ask(self.header.clone(), Some(0))
    }
}

struct Socket(UnixStream);

impl Socket {
    fn dial(address: &SocketAddr) -> Self {
        let socket = UnixStream::connect_addr(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn receive(&mut self, out: &mut [u8]) -> Vec<File> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC;
        let got = recvmsg(&self.0, &mut [IoSliceMut::new(out)], &mut control, flags).unwrap();
        assert_eq!(got.bytes, out.len());
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.map(File::from).collect(),
            _ => Vec::new(),
        }
    }

    fn map(&mut self, block: ClosedBlock, claim: Claim) -> (LocalReply, Vec<File>) {
        self.0.write_all(&frame(&LocalRequest::Map { block, claim })).unwrap();
        let mut len = [0; 2];
        let files = self.receive(&mut len);
        let mut reply = vec![0; u16::from_le_bytes(len).into()];
        self.receive(&mut reply);
        (codec::decode(&reply).unwrap(), files)
    }

    /// The answer must be under 128 bytes.
    fn ask<R: Shaped>(&mut self, code: u8, request: &impl Shaped) -> R {
        let message = request.encode_length_delimited_to_vec();
        self.0.write_all(&[&VERSION[..], &[code], &message].concat()).unwrap();
        let mut len = [0];
        self.receive(&mut len);
        let mut answer = vec![0; len[0].into()];
        self.receive(&mut answer);
        R::parse(&answer).unwrap()
    }

    #[track_caller]
    fn assert_closes_on(mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
        let end = self.0.read_to_end(&mut Vec::new()).map_err(|it| it.kind());
        assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
}

#[track_caller]
fn assert_sealed(file: &File) {
    assert!(file.write_at(b"x", 0).is_err() && file.set_len(0).is_err());
    assert!(Mapping::new(file, 1, true).is_err());
}

fn content(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

#[test]
fn a_native_client_gets_only_what_it_may_read_and_cannot_change_it() {
    let secret = Secret::new();
    let (Secret { client, block, claim, data, .. }, (mut socket, board)) =
        (&secret, secret.dial_native());
    let (reply, files) = socket.map(*block, claim.clone());
    assert!(matches!(reply, LocalReply::Granted { .. }) && content(&files[0]) == *data);
    assert_sealed(&files[0]);
    assert_sealed(&board);

    client.write("/public", b"other bytes", &CreateOptions::default()).unwrap();
    let guest = Claim { user: "ringfs-guest".into(), ..claim.clone() };
    for claim in [
        guest.clone(),
        Claim { file: client.stat("/public").unwrap().attributes.id, ..guest.clone() },
        Claim { file: InodeId(u64::MAX), ..claim.clone() },
        Claim { offset: u64::MAX, ..claim.clone() },
        Claim { user: String::new(), ..claim.clone() },
    ] {
        let (reply, files) = socket.map(*block, claim.clone());
        assert_eq!((reply, files.len()), (LocalReply::Refused, 0), "{claim:?}");
    }
    for other in
        [ClosedBlock { stamp: Stamp::MAX, ..*block }, ClosedBlock { len: u64::MAX, ..*block }]
    {
        assert_eq!(socket.map(other, claim.clone()).0, LocalReply::Absent);
    }
    socket.0.write_all(&frame(&LocalRequest::Release { serial: u64::MAX })).unwrap();
    client.set_attributes("/f", Changes { mode: Some(0o604), ..Changes::default() }).unwrap();
    assert_eq!(socket.map(*block, guest).0, reply);

    secret.dial_native().0.assert_closes_on(&[0xff, 0xff]);
    secret.dial_native().0.assert_closes_on(&[2, 0, 0xff, 0xff]);
    let (mut stalled, _) = secret.dial_native();
    stalled.0.write_all(&[9]).unwrap();
    read_until_shared(&connect(&secret.cluster), "/f", data);

    client.delete("/f", false).unwrap();
    eventually("the replica is revoked", || content(&board).iter().all(|it| *it == 0));
    assert!(content(&files[0]) == *data && pinned_bytes(&secret.cluster) > data.len());
    drop(socket);
    eventually("a closed socket holds nothing", || pinned_bytes(&secret.cluster) == 0);
}

#[test]
fn a_hadoop_client_needs_a_slot_and_a_token_that_holds() {
    let secret = Secret::new();
    let Secret { cluster, client, claim, data, .. } = &secret;
    let mut tenant = Tenant::new(&secret, Node::Data(1));
    assert!(tenant.slots.set_len(0).is_err());
    let token = |user| Some(claim_token(user, claim.file, 0));
    for (token, slot, cause) in [
        (token("ringfs-guest"), Some(1), "ringfs-guest"),
        (None, Some(1), "names no file"),
        (token(&claim.user), None, "no slot"),
        (token(&claim.user), Some(128), "slot"),
        (token(&claim.user), Some(-1), "slot"),
    ] {
        let header = BaseHeader { token, ..tenant.header.clone() };
        let (refusal, may_ask) = tenant.ask(header, slot).unwrap_err();
        assert!(refusal.contains(cause) && may_ask, "{refusal}");
    }

    let files = tenant.take().unwrap();
    files.iter().for_each(assert_sealed);
    let sums = data.chunks(512).flat_map(|it| ringfs_core::crc::crc32c(it).to_be_bytes());
    assert!(content(&files[0]) == *data);
    assert!(content(&files[1]).into_iter().eq([0, 1, 2, 0, 0, 2, 0].into_iter().chain(sums)));
    assert_eq!(tenant.flags(), 0b11);

    secret.dial_hadoop().assert_closes_on(b"GET / HTTP/1.1\r\n\r\n");
    secret.dial_hadoop().assert_closes_on(&[0, 28, OP_REQUEST_FDS, 1, 0xff]);
    client.truncate("/f", 5).unwrap();
    assert_eq!(tenant.flags(), 0);
    let release = ReleaseShortCircuitAccessRequest { slot_id: tenant.slot(0) };
    let _: ReleaseShortCircuitAccessResponse = tenant.socket.ask(OP_RELEASE_FDS, &release);
    eventually("a released replica is freed", || pinned_bytes(cluster) == 0);
}

#[test]
fn a_hadoop_client_gets_no_descriptors_that_a_change_could_pass_by() {
    let mut secret = Secret::new();
    let mut tenant = Tenant::new(&secret, Node::Data(1));
    tenant.take().unwrap();
    assert_eq!(tenant.flags(), 0b11);

    let (other, socket) = (secret.cluster.add(Node::Data).unwrap(), secret.folder.path());
    secret.cluster.edit_datanodes(|it| it.domain_socket = Some(socket.join("dn._PORT")));
    secret.cluster.start_all().unwrap();
    eventually("a second node on the machine revokes the slot", || tenant.flags() == 0);
    let is_paused = |(cause, may_ask): (String, bool)| cause.contains("shares this") && !may_ask;
    assert!(tenant.take().is_err_and(is_paused));

    let client = secret.client.clone();
    client.cache("/f", DirectiveOptions { replicas: Some(2), ..Default::default() }).unwrap();
    eventually("both nodes hold it", || cached_replicas(&client, "/f") == 2);
    let (cause, may_ask) = Tenant::new(&secret, other).take().unwrap_err();
    assert!(cause.contains("not both stored and in memory") && may_ask, "{cause}");

    let id = client.find_node(secret.cluster.address(other)).unwrap().id;
    secret.cluster.kill(other);
    eventually("the node is seen to be down", || client.set_duty(id, Duty::Retire).is_ok());
    eventually("the first is alone again", || tenant.take().is_ok());
}
