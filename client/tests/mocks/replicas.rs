//! Reads of one block, whose replicas are slow, damaged or moved.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringfs_client::{Attributes, Client, ClientOptions, ErrorKind, LocatedBlock};
use ringfs_core::crc::crc32c;
use ringfs_core::{BlockId, CellFormat, InodeId, NodeId, Stamp, error};
use ringfs_rpc::data::{BlockCrc, Cells, NodeAddress, Read, VisibleLength};
use ringfs_rpc::local::{FindSocket, LocalSocket};
use ringfs_rpc::members::ListMembers;
use ringfs_rpc::name::{Locate, Located, ReportCorrupt};

use crate::server::{self, Request};

const LEN: u64 = 100_000;

#[derive(Clone, Default)]
struct Replica {
    address: String,
    is_dead: bool,
    is_missing: bool,
    /// It shakes hands, and answers no read.
    is_stuck: bool,
    delay: Duration,
    /// The offsets of damaged bytes.
    damage: Vec<u64>,
    visible: u64,
    reads: usize,
    reports: usize,
    socket: Option<LocalSocket>,
}

#[derive(Default)]
struct State {
    replicas: Vec<Replica>,
    /// The replicas that each `Locate` names, last first. The first entry stays.
    locations: Vec<Vec<usize>>,
    /// What the NameNode knows of the block, if it is open.
    open_len: Option<u64>,
    has_hadoop_writer: bool,
}

#[derive(Clone, Default)]
struct File(Arc<Mutex<State>>);

fn data() -> Vec<u8> {
    let mut data = vec![0; LEN as usize];
    fastrand::Rng::with_seed(1).fill(&mut data);
    data
}

impl File {
    async fn on(count: usize) -> (Self, Client) {
        let file = Self::default();
        for at in 0..count {
            let (this, data) = (file.clone(), data());
            let address = server::start(move |request| this.serve_data(at, &data, request));
            file.0.lock().replicas.push(Replica { address, ..Replica::default() });
        }
        file.0.lock().locations = vec![(0..count).collect()];
        let this = file.clone();
        let namenode = server::start(move |request| {
            this.serve_names(request);
            Some(())
        });
        let options = ClientOptions { patience: Duration::from_secs(3), ..Default::default() };
        (file, Client::connect_with(&format!("ringfs://{namenode}"), options).await.unwrap())
    }

    fn serve_names(&self, request: &mut Request) {
        request.greet(None);
        let mut state = self.0.lock();
        if let Some(report) = request.is::<ReportCorrupt>() {
            state.replicas[report.node.0 as usize].reports += 1;
            request.reply::<ReportCorrupt>(Ok(()));
        } else if request.is::<ListMembers>().is_some() {
            request.reply::<ListMembers>(Err(error!(Protocol, "this mock lists no members")));
        } else if request.is::<Locate>().is_some() {
            let holders = state.locations.pop().unwrap();
            let address = |&at: &usize| NodeAddress {
                id: NodeId(at as u64),
                address: state.replicas[at].address.clone(),
            };
            let (id, len) = (BlockId::new(1, 1), state.open_len.unwrap_or(LEN));
            let nodes = holders.iter().map(address).collect();
            let (stamp, classes, cached) = (Stamp::FIRST, Vec::new(), Vec::new());
            let mut blocks =
                vec![LocatedBlock { id, stamp, offset: 0, len, nodes, classes, cached }];
            if state.locations.is_empty() {
                state.locations.push(holders);
            }
            let open_block = blocks.pop_if(|_| state.open_len.is_some());
            let attributes = Attributes {
                id: InodeId(2),
                is_dir: false,
                policy: None,
                is_open: open_block.is_some(),
                len,
                children: 0,
                replication: 3,
                block_size: 2 * LEN,
                mode: 0o644,
                modified_ms: 0,
                accessed_ms: 0,
            };
            let has_hadoop_writer = state.has_hadoop_writer;
            let located = Located { attributes, blocks, open_block, has_hadoop_writer };
            request.reply::<Locate>(Ok(located));
        }
    }

    fn serve_data(&self, at: usize, data: &[u8], request: &mut Request) -> Option<()> {
        let replica = Some(self.0.lock().replicas[at].clone()).filter(|it| !it.is_dead)?;
        request.greet(Some(NodeId(at as u64)));
        let missing = error!(MissingReplica, "no such replica");
        if request.is::<VisibleLength>().is_some() {
            let outcome = if replica.is_missing { Err(missing) } else { Ok(replica.visible) };
            request.reply::<VisibleLength>(outcome);
        } else if request.is::<FindSocket>().is_some() {
            request.reply::<FindSocket>(Ok(replica.socket));
        } else if request.is::<BlockCrc>().is_some() {
            request.reply::<BlockCrc>(Err(error!(Corrupt, "a checksum fails")));
        } else if let Some(read) = request.is::<Read>() {
            self.edit(at, |it| it.reads += 1);
            std::thread::sleep(replica.delay);
            if replica.is_missing {
                request.reply::<Read>(Err(missing));
            } else if !replica.is_stuck {
                let format = CellFormat::default();
                let range = format.cover(read.offset..read.offset + u64::from(read.len), LEN);
                let (offset, bytes) =
                    (range.start, &data[range.start as usize..range.end as usize]);
                let mut cells = format.encode(read.block, offset, bytes);
                for bad in replica.damage.iter().filter(|bad| range.contains(bad)) {
                    cells[format.stable_len(bad - offset) as usize] ^= 1;
                }
                let reply = Cells { format, offset, len: bytes.len() as u32, is_planar: false };
                request.reply_with_bulk::<Read>(&reply, cells);
            }
        }
        Some(())
    }

    fn edit(&self, at: usize, change: impl FnOnce(&mut Replica)) {
        change(&mut self.0.lock().replicas[at]);
    }

    fn each<T>(&self, fact: impl Fn(&Replica) -> T) -> Vec<T> {
        self.0.lock().replicas.iter().map(fact).collect()
    }
}

#[tokio::test]
async fn a_stuck_replica_is_overtaken_and_then_asked_last() {
    let (file, client) = File::on(2).await;
    let data = data();
    assert!(client.read("/f").await.unwrap() == data);
    file.edit(0, |it| it.is_stuck = true);
    for _ in 0..100 {
        assert!(client.read("/f").await.unwrap() == data);
    }
    let reads = file.each(|it| it.reads);
    assert!(reads[0] < 60 && reads[1] >= 100, "{reads:?}");
}

#[tokio::test]
async fn hedging_adds_little_to_a_cluster_that_turns_slow_everywhere() {
    let (file, client) = File::on(3).await;
    let reader = client.open("/f").await.unwrap();
    for _ in 0..200 {
        reader.piece_at(0, 100).await.unwrap();
    }
    (0..3).for_each(|at| file.edit(at, |it| (it.delay, it.reads) = (Duration::from_millis(5), 0)));
    let reads = (0..300).map(|_| reader.piece_at(0, 100));
    futures_util::future::try_join_all(reads).await.unwrap();
    let reads: usize = file.each(|it| it.reads).iter().sum();
    assert!((300..600).contains(&reads), "{reads}");
}

#[tokio::test]
async fn each_cell_comes_from_a_replica_that_has_it_whole() {
    let (file, client) = File::on(3).await;
    file.edit(0, |it| it.damage = vec![0, 9000, 50_000]);
    file.edit(1, |it| it.damage = vec![5000, 13_000, LEN - 1]);
    file.edit(2, |it| it.is_dead = true);
    let (data, mut part) = (data(), vec![0; 60_000]);
    assert!(client.read("/f").await.unwrap() == data);
    client.open("/f").await.unwrap().read_at(777, &mut part).await.unwrap();
    assert!(part == data[777..60_777]);
    assert_eq!(client.checksum("/f").await.unwrap(), crc32c(&data));
    assert_eq!(file.each(|it| it.reports > 0), [true, true, false]);

    file.0.lock().locations = vec![vec![0, 1]];
    file.edit(1, |it| it.damage = vec![9001]);
    assert_eq!(client.read("/f").await.unwrap_err().kind, ErrorKind::Corrupt);
}

#[tokio::test]
async fn a_reader_follows_a_block_that_keeps_moving() {
    let (file, client) = File::on(3).await;
    (0..2).for_each(|at| file.edit(at, |it| it.is_missing = true));
    file.0.lock().locations = vec![vec![2], vec![1], vec![1], vec![0], vec![0]];
    assert!(client.read("/f").await.unwrap() == data());

    file.edit(2, |it| it.is_missing = true);
    assert_eq!(client.read("/f").await.unwrap_err().kind, ErrorKind::NoReplicas);
}

#[tokio::test]
async fn an_open_file_does_not_shrink_when_the_head_of_its_chain_returns() {
    let (file, client) = File::on(2).await;
    file.0.lock().open_len = Some(10);
    file.edit(0, |it| (it.visible, it.is_dead) = (1000, true));
    file.edit(1, |it| it.visible = 2000);
    let mut reader = client.open("/f").await.unwrap();
    assert_eq!(reader.len(), 2000);
    file.edit(0, |it| it.is_dead = false);
    assert_eq!(reader.refresh().await.unwrap(), 2000);
    assert!(reader.read_to_end().await.unwrap() == data()[..2000]);
}

#[tokio::test]
async fn a_block_that_the_namenode_thinks_empty_shows_what_is_flushed() {
    let (file, client) = File::on(2).await;
    file.0.lock().open_len = Some(0);
    file.edit(0, |it| it.is_dead = true);
    file.edit(1, |it| it.is_missing = true);
    assert_eq!(client.read("/f").await.unwrap(), []);

    file.0.lock().has_hadoop_writer = true;
    assert_eq!(client.read("/f").await.unwrap_err().kind, ErrorKind::NoReplicas);
    file.edit(0, |it| (it.is_dead, it.is_missing) = (false, true));
    assert_eq!(client.read("/f").await.unwrap(), []);
    file.edit(0, |it| it.is_dead = true);
    file.edit(1, |it| (it.is_missing, it.visible) = (false, 700));
    assert!(client.read("/f").await.unwrap() == data()[..700]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_a_socket_of_the_nodes_user_is_asked_and_a_silent_one_delays_no_read() {
    use std::os::fd::AsFd;

    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    use tokio::io::AsyncReadExt;

    let board = rustix::fs::memfd_create("board", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&board, 8).unwrap();
    for is_own in [true, false] {
        let (file, client) = File::on(1).await;
        let name = format!("ringfs-test-{}", fastrand::u128(..));
        let listener = tokio::net::UnixListener::bind(format!("\0{name}")).unwrap();
        let uid = rustix::process::geteuid().as_raw() + u32::from(!is_own);
        file.edit(0, |it| it.socket = Some(LocalSocket { name, uid }));
        let read = async || assert!(client.read("/f").await.unwrap() == data());
        for _ in 0..3 {
            read().await;
        }
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (files, mut control) = ([board.as_fd()], SendAncillaryBuffer::new(&mut space));
        control.push(SendAncillaryMessage::ScmRights(&files));
        let greeting = [std::io::IoSlice::new(&[0])];
        let _ = sendmsg(&socket, &greeting, &mut control, SendFlags::NOSIGNAL);
        assert_eq!(socket.read_u8().await.is_ok(), is_own);
        read().await;
        assert_eq!(client.shared_memory_bytes(), 0);
    }
}
