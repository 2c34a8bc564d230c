//! Bad input and a broken environment: each gives one message, and harms nothing else.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;

use ringfs_core::config::ByteSize;
use ringfs_core::crc::crc32c;
use ringfs_core::limits::{MAX_BODY_BYTES, MAX_BULK_BYTES};
use ringfs_core::{BlockId, NodeId};
use ringfs_rpc::name::Stat;
use ringfs_rpc::{Call, HEADER_BYTES, Hello, Role, Service, VERSION};

use crate::harness::{
    Cluster, Node, PATIENCE, Setup, eventually, fails, random_bytes, ringfs, run, scratch,
};

/// A request whose header claims these lengths, with a right checksum.
fn frame(opcode: u16, body: &[u8], body_len: usize, bulk_len: usize) -> Vec<u8> {
    let words = [1, body_len as u32, bulk_len as u32].map(u32::to_le_bytes).concat();
    let rest = [&[VERSION, 0][..], &opcode.to_le_bytes(), &words, body].concat();
    [&b"RNGF"[..], &crc32c(&rest).to_le_bytes(), &rest].concat()
}

/// A connection to a node, past the handshake if `service` is given.
fn dial(address: &str, service: Option<Service>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    if let Some(service) = service {
        let mut body = Vec::new();
        let hello = Hello { service, cluster: None, role: Role::User("test".into()) };
        ringfs_core::codec::encode_into(&hello, &mut body);
        stream.write_all(&frame(Hello::OPCODE, &body, body.len(), 0)).unwrap();
        let mut header = [0; HEADER_BYTES];
        stream.read_exact(&mut header).unwrap();
        let header = ringfs_rpc::Header::parse(&header).unwrap().unwrap();
        assert_eq!(header.kind, ringfs_rpc::Kind::Reply);
        stream.read_exact(&mut vec![0; header.body_len]).unwrap();
    }
    stream
}

fn datanode_service(node: NodeId) -> Service {
    Service::DataNode { node, block: BlockId::new(1, 1) }
}

#[test]
fn a_bad_frame_closes_its_connection_and_nothing_else() {
    let mut cluster = Cluster::start(1);
    let bytes = random_bytes(1, 4 << 20);
    let mut bystander = cluster.command(&["put", "-", "/file"]).spawn().unwrap();
    bystander.stdin.as_mut().unwrap().write_all(&bytes[..3 << 20]).unwrap();

    let datanode = datanode_service(cluster.report().unwrap().datanodes[0].id);
    let targets = [
        (Node::Name(1), Service::NameNode, Stat::OPCODE),
        (Node::Data(1), datanode, ringfs_rpc::data::Write::OPCODE),
    ];
    for (node, service, opcode) in targets {
        let changed = |at: usize| {
            let mut frame = frame(opcode, &[0; 8], 8, 0);
            frame[at] ^= 0x40;
            frame
        };
        let cases = [
            ("noise", random_bytes(2, 1000)),
            ("a wrong checksum", changed(HEADER_BYTES)),
            ("a wrong version", changed(8)),
            ("a wrong kind", changed(9)),
            ("a body that is no message", frame(opcode, &[0x80; 3], 3, 0)),
            ("an oversized body", frame(opcode, &[], MAX_BODY_BYTES + 1, 0)),
            ("oversized bulk", frame(opcode, &[], 0, MAX_BULK_BYTES + 1)),
        ];
        for (what, bad) in &cases {
            for greeting in [None, Some(service)] {
                let mut stream = dial(cluster.address(node), greeting);
                stream.write_all(bad).unwrap();
                let end = stream.read_to_end(&mut Vec::new()).map_err(|cause| cause.kind());
                let is_closed = matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset));
                assert!(is_closed, "{node} stays open after {what}, greeted by {greeting:?}");
            }
        }
        // Half a frame, and then nothing.
        dial(cluster.address(node), Some(service)).write_all(&frame(opcode, &[], 9, 9)).unwrap();
    }
    bystander.stdin.as_mut().unwrap().write_all(&bytes[3 << 20..]).unwrap();
    assert!(bystander.wait().unwrap().success());
    assert!(cluster.cat("/file") == bytes);
    cluster.stop().unwrap();
}

#[test]
fn limits_on_paths_are_exact_and_stated() {
    let cluster = Cluster::start(0);
    let name = |bytes| format!("/{}", "n".repeat(bytes));
    for (most, past, limit) in [
        (name(255), name(256), "255"),
        ("/a".repeat(1000), "/a".repeat(1001), "1000"),
        (name(99).repeat(80), name(99).repeat(80) + "n", "8000"),
    ] {
        cluster.ok(&["mkdir", "-p", &most]);
        assert!(cluster.fails(&["mkdir", "-p", &past]).contains(limit));
        assert!(cluster.fails(&["put", "-", &past]).contains(limit));
    }
    assert!(cluster.fails(&["mkdir", "relative"]).contains("start it with /"));
    assert!(cluster.fails(&["mkdir", "-p", "/a/../b"]).contains(".."));
    assert_eq!(cluster.ok(&["ls"]).lines().count(), 3);
}

#[test]
fn a_full_disk_refuses_writes_loses_nothing_and_allows_deletes() {
    let mut cluster = Cluster::with(Setup {
        datanode: |config| config.devices[0].capacity = ByteSize::mib(256),
        ..Setup::default()
    });
    let bytes = random_bytes(1, 16 << 20);
    let put =
        |cluster: &Cluster, path: &str| run(&mut cluster.command(&["put", "-", path]), &bytes);
    let mut stored = 0;
    let refusal = loop {
        match put(&cluster, &format!("/{stored}")) {
            output if output.status.success() => stored += 1,
            output => break String::from_utf8(output.stderr).unwrap(),
        }
        assert!(stored <= 16, "the disk took more than it holds");
    };
    let names_the_cause = ["space", "full", "room"].iter().any(|word| refusal.contains(word));
    assert!(stored > 0 && names_the_cause && refusal.lines().count() == 1, "{stored}: {refusal}");
    assert_eq!(cluster.ok(&["ls"]).lines().count(), stored);

    cluster.kill_all();
    cluster.start_all().unwrap();
    (0..stored).for_each(|index| assert!(cluster.cat(&format!("/{index}")) == bytes));
    cluster.ok(&["rm", "/*"]);
    eventually("there is room again", || put(&cluster, "/again").status.success());
    assert!(cluster.cat("/again") == bytes);
}

#[test]
fn a_busy_port_is_named_with_its_cure() {
    let (dir, listener) = (scratch(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (dir, address) = (dir.path(), listener.local_addr().unwrap());
    let port = address.port().to_string();
    let message = fails(&mut ringfs(dir, &["up", "--port", &port]));
    assert!(message.contains(&port) && message.contains("--port"), "{message}");

    let bind = format!("bind = '{address}'\n");
    std::fs::write(dir.join("name.toml"), format!("{bind}dir = 'name'")).unwrap();
    let data = format!("{bind}dir = 'node'\nnamenodes = ['{address}']\nshards = 1");
    std::fs::write(dir.join("data.toml"), data).unwrap();
    let init = ["namenode", "--config", "name.toml", "--init"];
    assert!(run(&mut ringfs(dir, &init), b"").status.success());
    for node in [&init[..3], &["datanode", "--config", "data.toml"]] {
        let message = fails(ringfs(dir, node).env("RINGFS_LOG", "warn"));
        assert!(message.contains(&port) && message.contains("another port"), "{message}");
    }
}

#[test]
fn a_missing_cluster_is_named_with_its_cure() {
    let mut cluster = Cluster::start(0);
    cluster.kill_all();
    let message = cluster.fails(&["ls"]);
    assert!(message.contains(cluster.address(Node::Name(1))), "{message}");
    assert!(message.contains("ringfs up"), "{message}");
    assert!(cluster.fails(&["ls", "--url", "nonsense"]).contains("ringfs://HOST:PORT"));
}

#[test]
fn a_silent_connection_does_not_hold_up_the_others() {
    let cluster = Cluster::start(1);
    let silent = cluster.nodes().into_iter().map(|node| dial(cluster.address(node), None));
    let silent: Vec<_> = silent.collect();
    cluster.put("/file", b"bytes");
    assert_eq!(cluster.cat("/file"), b"bytes");
    drop(silent);
}

/// Makes `io_uring_setup` fail in a command and its children, as Docker's default profile does.
fn block_io_uring(command: &mut Command) {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_io_uring_setup as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: `program` and the filter that it points at outlive the call.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes two plain system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}

#[test]
fn a_blocked_io_uring_is_named_with_its_cure_and_clients_need_none() {
    let cluster = Cluster::start(1);
    let mut up = cluster.command(&["up", "--port", "0"]);
    block_io_uring(&mut up);
    let message = fails(&mut up);
    assert!(message.contains("io_uring") && message.contains("seccomp"), "{message}");

    let mut put = cluster.command(&["put", "-", "/file"]);
    block_io_uring(&mut put);
    assert!(run(&mut put, b"bytes").status.success());
}

#[test]
fn a_mistake_in_a_configuration_is_named_with_its_cure() {
    let dir = scratch();
    let cases: [(&str, &[u8], &str); 7] = [
        ("datanode", b"\nshrads = 2", "line 2: unknown key \"shrads\"; did you mean \"shards\"?"),
        ("namenode", b"replicaton = 2", "did you mean \"replication\"?"),
        ("namenode", b"block_size = '12 parsecs'", "line 1"),
        ("namenode", b"lease_soft_limit = 60", "line 1"),
        ("namenode", b"replication = 0", "1 to 16"),
        ("datanode", b"rack = ", "line 1"),
        ("datanode", b"\xff\xfer\0", "save it as UTF-8"),
    ];
    for (node, text, cure) in cases {
        std::fs::write(dir.path().join("my.toml"), text).unwrap();
        let message = fails(&mut ringfs(dir.path(), &[node, "--config", "my.toml"]));
        assert!(message.contains("my.toml: ") && message.contains(cure), "{message}");
    }
    let message = fails(&mut ringfs(dir.path(), &["namenode", "--config", "none.toml"]));
    assert!(message.contains("none.toml: No such file"), "{message}");
}
