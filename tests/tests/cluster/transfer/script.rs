//! A Hadoop client that sends exactly what a test tells it to.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;

use ringfs_client::transport::DataNodes;
use ringfs_core::cells::CrcKind;
use ringfs_core::tiers::Class;
use ringfs_core::{BlockId, CellFormat, ClusterId, Result, Stamp};
use ringfs_hadoop::Message;
use ringfs_hadoop::common::{ExtendedBlock, pool_id};
use ringfs_hadoop::ipc::{CallId, caller};
use ringfs_hadoop::storage::storage_type;
use ringfs_hadoop::transfer::messages::*;
use ringfs_hadoop::transfer::{Checksum, IPC_PROTOCOL, Packet, VERSION};
use ringfs_rpc::data::{self, NodeAddress};
use ringfs_rpc::{Call, Role};

use crate::harness::{Cluster, Node, PATIENCE};

pub const DEFAULT: Checksum = Checksum { kind: Some(CrcKind::Crc32c), chunk_bytes: 512 };
/// The data of one of Java's full packets.
pub const FULL: usize = 126 * 512;

/// One block, as a client knows it.
#[derive(Clone)]
pub struct Block {
    pub cluster: ClusterId,
    pub id: BlockId,
    pub stamp: Stamp,
    pub nodes: Vec<NodeAddress>,
    pub checksum: Checksum,
    /// Wanted of `nodes`.
    pub classes: Vec<Class>,
}

impl Block {
    /// On all DataNodes, in the order of their numbers. The NameNode has never heard of it, and so
    /// leaves its replicas alone.
    pub fn new(cluster: &Cluster, number: u64) -> Self {
        let report = cluster.report().unwrap();
        let find = |number| {
            let address = cluster.address(Node::Data(number));
            let node = report.datanodes.iter().find(|node| node.address == address).unwrap();
            NodeAddress { id: node.id, address: address.into() }
        };
        let nodes = (1..=report.datanodes.len()).map(find).collect();
        let id = BlockId::new(1, (1 << 40) + number);
        Self {
            cluster: report.cluster,
            id,
            stamp: Stamp::FIRST,
            nodes,
            checksum: DEFAULT,
            classes: Vec::new(),
        }
    }

    /// The same block on the nodes at these positions.
    pub fn on(&self, positions: &[usize]) -> Self {
        Self { nodes: positions.iter().map(|at| self.nodes[*at].clone()).collect(), ..self.clone() }
    }

    /// Another block on the same nodes.
    pub fn named(&self, id: BlockId) -> Self {
        Self { id, ..self.clone() }
    }

    pub fn header(&self, len: usize) -> ClientOperationHeader {
        let block = ExtendedBlock::new(&pool_id(self.cluster), self.id, self.stamp, len as u64);
        ClientOperationHeader { base_header: BaseHeader { block, token: None } }
    }

    pub fn dial(&self) -> Socket {
        let socket = TcpStream::connect(&self.nodes[0].address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Socket(socket)
    }

    /// Sets up a pipeline under `stamp`, which the block has from then on.
    pub fn open(&mut self, stage: i32, acked: usize, stamp: u32) -> Result<Stream, Refusal> {
        let op = OpWriteBlock {
            header: self.header(0),
            targets: self.nodes[1..].iter().map(Into::into).collect(),
            stage,
            min_bytes_rcvd: acked as u64,
            latest_generation_stamp: stamp.into(),
            requested_checksum: self.checksum.message(),
            storage_type: self.classes.first().copied().map(storage_type),
            target_storage_types: self.classes.iter().skip(1).copied().map(storage_type).collect(),
        };
        let mut socket = self.dial();
        socket.ask(OP_WRITE, &op)?;
        self.stamp = self.stamp.max(Stamp(stamp));
        let (checksum, nodes) = (self.checksum, self.nodes.len());
        Ok(Stream { socket, checksum, nodes, sent: 0, acked: 0 })
    }

    pub fn create(&mut self) -> Stream {
        self.open(STAGE_CREATE, 0, 0).unwrap()
    }

    /// Writes all of a new block, as Java would.
    pub fn put(&mut self, data: &[u8]) {
        let mut stream = self.create();
        stream.stream(data, 0..data.len());
        stream.close(data.len());
    }

    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>, Refusal> {
        self.dial().read(self, range)
    }

    /// Every node has `data` and no more, for Hadoop's readers and for native ones.
    #[track_caller]
    pub fn assert_holds(&self, data: &[u8]) {
        for node in (0..self.nodes.len()).map(|at| self.on(&[at])) {
            assert_eq!(node.visible_length(), Ok(data.len() as u64));
            assert!(node.read(0..data.len()).unwrap() == data, "the bytes differ");
            let call = data::BlockCrc { block: self.id, stamp: self.stamp, len: data.len() as u64 };
            assert_eq!(node.native(call), Ok(CrcKind::Crc32c.sum(data)));
        }
    }

    pub fn format(&self) -> CellFormat {
        let call = data::Read { block: self.id, stamp: self.stamp, offset: 0, len: 0 };
        self.native(call).unwrap().format
    }

    pub fn native<C: Call + 'static>(&self, call: C) -> Result<C::Reply> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let nodes = DataNodes::new(self.cluster, Role::User("tester".into()));
            nodes.connection(&self.nodes[0], self.id).await?.call(&call).await
        })
    }

    /// Or the class of the exception.
    pub fn visible_length(&self) -> Result<u64, String> {
        let request = GetReplicaVisibleLengthRequest { block: self.header(0).base_header.block };
        let body = self.ipc("getReplicaVisibleLength", &request.encode_to_vec())?;
        Ok(GetReplicaVisibleLengthResponse::decode(&body[..]).unwrap().length)
    }

    pub fn ipc(&self, method: &str, body: &[u8]) -> Result<Vec<u8>, String> {
        let (mut socket, id) = (self.dial(), CallId { client: Some([1; 16]), number: 0 });
        socket.send(&caller::greeting("tester", false));
        socket.send(&caller::call(id, IPC_PROTOCOL, method, body));
        let len = u32::from_be_bytes(socket.take(4).try_into().unwrap());
        let frame = socket.take(len as usize);
        let (header, body) = caller::reply(&frame).unwrap();
        header.exception_class_name.map_or(Ok(body.to_vec()), Err)
    }
}

pub type Refusal = Box<BlockOpResponse>;

pub struct Socket(pub TcpStream);

impl Socket {
    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    fn take(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn message<M: Message + Default>(&mut self) -> M {
        let (mut len, mut shift) = (0, 0);
        loop {
            let byte = self.take(1)[0];
            (len, shift) = (len | usize::from(byte & 0x7f) << shift, shift + 7);
            if byte < 0x80 {
                return M::decode(&self.take(len)[..]).unwrap();
            }
        }
    }

    pub fn ask(&mut self, code: u8, op: &impl Message) -> Result<BlockOpResponse, Refusal> {
        self.send(&request(code, op));
        let reply: BlockOpResponse = self.message();
        if reply.status == STATUS_SUCCESS { Ok(reply) } else { Err(reply.into()) }
    }

    pub fn read(&mut self, block: &Block, range: Range<usize>) -> Result<Vec<u8>, Refusal> {
        let info = self.start_read(block, range.clone())?;
        Ok(self.finish_read(&info, range))
    }

    pub fn start_read(
        &mut self,
        block: &Block,
        range: Range<usize>,
    ) -> Result<ReadOpChecksumInfo, Refusal> {
        let (offset, len) = (range.start as u64, range.len() as u64);
        let op = OpReadBlock { header: block.header(0), offset, len, send_checksums: None };
        Ok(self.ask(OP_READ, &op)?.read_op_checksum_info.unwrap())
    }

    /// Verifies the packets, and ends with a status, after which the socket may be used again.
    pub fn finish_read(&mut self, info: &ReadOpChecksumInfo, range: Range<usize>) -> Vec<u8> {
        let kind =
            [None, Some(CrcKind::Crc32), Some(CrcKind::Crc32c)][info.checksum.r#type as usize];
        let checksum = Checksum { kind, chunk_bytes: info.checksum.bytes_per_checksum };
        let mut data = Vec::new();
        loop {
            let mut bytes = self.take(6);
            bytes.extend(self.take(Packet::size(&bytes).unwrap().unwrap() - 6));
            let (packet, _) = Packet::parse(&bytes).unwrap().unwrap();
            assert!(packet.sums == sums(checksum, packet.data), "a packet fails its checksum");
            data.extend_from_slice(packet.data);
            if packet.is_last {
                self.send(&ClientReadStatus { status: 6 }.encode_length_delimited_to_vec());
                return data[range.start - info.chunk_offset as usize..][..range.len()].to_vec();
            }
        }
    }

    /// Waits until the DataNode has closed its side.
    pub fn drain(&mut self) {
        if let Err(cause) = self.0.read_to_end(&mut Vec::new()) {
            assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
        }
    }
}

pub fn request(code: u8, op: &impl Message) -> Vec<u8> {
    [&VERSION[..], &[code], &op.encode_length_delimited_to_vec()].concat()
}

pub fn sums(checksum: Checksum, data: &[u8]) -> Vec<u8> {
    let Some(kind) = checksum.kind else { return Vec::new() };
    data.chunks(checksum.chunk_bytes as usize).flat_map(|it| kind.sum(it).to_be_bytes()).collect()
}

/// A pipeline that is set up.
pub struct Stream {
    pub socket: Socket,
    pub checksum: Checksum,
    nodes: usize,
    /// Counts of packets.
    sent: i64,
    acked: i64,
}

impl Stream {
    /// Gives the packet the next sequence number.
    pub fn send(&mut self, packet: Packet) {
        let mut bytes = Vec::new();
        Packet { seqno: self.sent, ..packet }.encode(&mut bytes);
        self.socket.send(&bytes);
        self.sent += 1;
    }

    /// Sends a part of the block's `data` as one packet.
    pub fn packet(&mut self, data: &[u8], part: Range<usize>) {
        let (offset, data) = (part.start as u64, &data[part]);
        self.send(Packet { offset, sums: &sums(self.checksum, data), data, ..Packet::default() });
    }

    pub fn stream(&mut self, data: &[u8], part: Range<usize>) {
        let step = FULL.next_multiple_of(self.checksum.chunk_bytes as usize);
        for start in part.clone().step_by(step) {
            self.packet(data, start..part.end.min(start + step));
        }
    }

    pub fn ack(&mut self) -> PipelineAck {
        self.socket.message()
    }

    /// Waits for all acknowledgements, or gives the statuses of the first that is a failure.
    pub fn try_flush(&mut self) -> Result<(), Vec<i32>> {
        while self.acked < self.sent {
            let ack = self.ack();
            if ack.reply != vec![STATUS_SUCCESS; self.nodes] {
                return Err(ack.reply);
            }
            assert_eq!(ack.seqno, self.acked);
            self.acked += 1;
        }
        Ok(())
    }

    #[track_caller]
    pub fn flush(&mut self) {
        self.try_flush().unwrap();
    }

    #[track_caller]
    pub fn close(mut self, len: usize) {
        self.send(Packet { offset: len as u64, is_last: true, ..Packet::default() });
        self.flush();
        self.socket.drain();
    }
}
