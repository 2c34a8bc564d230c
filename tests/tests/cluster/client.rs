//! The SDK on a healthy cluster.

use std::io::{Read, Seek, SeekFrom, Write};
use std::time::Duration;

use futures_util::future::try_join_all;
use ringfs_client::blocking::Client;
use ringfs_client::{Changes, CreateOptions, ErrorKind};
use ringfs_core::crc::crc32c;
use ringfs_core::limits::{KIB, MAX_LIST_PAGE, MIB};

use crate::harness::{Cluster, Setup, eventually, random_bytes};

const PACKET: usize = 992 * KIB;

pub fn connect(cluster: &Cluster) -> Client {
    Client::connect(&cluster.url()).unwrap()
}

pub fn blocks_of(bytes: usize) -> CreateOptions {
    CreateOptions { block_size: Some(bytes as u64), ..CreateOptions::default() }
}

#[track_caller]
pub fn assert_holds(client: &Client, path: &str, expected: &[u8]) {
    let found = client.read(path).unwrap();
    assert_eq!(found.len(), expected.len(), "the length of {path}");
    assert!(found == expected, "the bytes of {path} differ");
    assert_eq!(client.checksum(path).unwrap(), crc32c(expected), "the checksum of {path}");
}

#[test]
fn files_round_trip_at_every_edge() {
    let cluster = Cluster::start(3);
    let (client, block) = (connect(&cluster), 2 * MIB);
    let edges = [1, 512, 4096, 32 * KIB, PACKET, block, block + PACKET, 2 * block];
    for len in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
        let (path, data) = (format!("/{len}"), random_bytes(len as u64, len));
        // A guess of the length may be missing, or wrong either way.
        let expected_len = [None, Some(0), Some(5000), Some(1 << 40)][len / 3 % 4];
        let options = CreateOptions { expected_len, ..blocks_of(block) };
        let mut writer = client.create(&path, &options).unwrap();
        data.chunks(300_001).for_each(|part| writer.write_all(part).unwrap());
        writer.close().unwrap();

        assert_holds(&client, &path, &data);
        let blocks = client.locate(&path).unwrap();
        assert_eq!(blocks.len(), len.div_ceil(block));
        assert!(blocks.iter().all(|block| block.nodes.len() == 3), "{blocks:?}");
    }
}

#[test]
fn seeks_and_positional_reads_give_the_same_bytes() {
    let cluster = Cluster::start(1);
    let client = connect(&cluster);
    // The first file has more blocks than one call locates, and its blocks end within a cell.
    for (block, len) in [(5001, 1_500_000), (3 * MIB, 8 * MIB + 17)] {
        let (path, data) = (format!("/{block}"), random_bytes(1, len));
        client.write(&path, &data, &blocks_of(block)).unwrap();
        let (mut reader, mut rng) = (client.open(&path).unwrap(), fastrand::Rng::with_seed(2));
        let mut position = 0;
        for _ in 0..300 {
            position = match rng.u8(..4) {
                0 => rng.usize(..len + 100),
                1 => position + rng.usize(..200_000),
                2 => position.saturating_sub(rng.usize(..5000)),
                _ => position,
            };
            let most = 1 << rng.u32(..21);
            let mut out = vec![0; rng.usize(..most)];
            let expected = &data[position.min(len)..(position + out.len()).min(len)];

            let count = reader.read_at(position as u64, &mut out).unwrap();
            assert!(out[..count] == *expected, "read_at {position}");
            let piece = reader.piece_at(position as u64, out.len()).unwrap();
            assert_eq!(piece.is_empty(), expected.is_empty());
            assert!(piece.chunks().flatten().eq(&expected[..piece.len()]), "piece_at {position}");

            let mut streamed = Vec::new();
            reader.seek(SeekFrom::Start(position as u64)).unwrap();
            position += (&mut reader).take(out.len() as u64).read_to_end(&mut streamed).unwrap();
            assert!(streamed == expected, "read up to {position}");
        }
        assert_eq!(reader.read_at(u64::MAX, &mut [0; 9]), Ok(0));
        assert!(reader.seek(SeekFrom::End(-(len as i64) - 1)).is_err());

        let mut rest = Vec::new();
        reader.seek(SeekFrom::Start(7)).unwrap();
        while let Some(piece) = reader.next_piece().unwrap() {
            piece.append_to(&mut rest);
        }
        assert!(rest == data[7..]);
    }
}

#[test]
fn flushed_bytes_are_visible_while_the_file_is_open() {
    let cluster = Cluster::start(3);
    let (client, other) = (connect(&cluster), connect(&cluster));
    let data = random_bytes(3, 3 * MIB);
    let mut writer = client.create("/log", &blocks_of(MIB)).unwrap();
    writer.hflush().unwrap();
    let (mut follower, mut followed) = (other.open("/log").unwrap(), Vec::new());
    assert_eq!(follower.attributes().len, 0);

    let ends = [1, 2, 511, 512, 4096, 4097, 9000, PACKET, MIB, MIB + 1, 3 * MIB - 5];
    for (step, end) in ends.into_iter().enumerate() {
        writer.write_all(&data[followed.len()..end]).unwrap();
        if step % 3 == 0 { writer.hsync() } else { writer.hflush() }.unwrap();
        assert_holds(&other, "/log", &data[..end]);
        assert_eq!(follower.refresh(), Ok(end as u64));
        follower.read_to_end(&mut followed).unwrap();
    }
    assert!(other.stat("/log").unwrap().attributes.is_open);
    other.rename("/log", "/moved", false).unwrap();
    writer.write_all(&data[followed.len()..]).unwrap();
    writer.close().unwrap();
    follower.refresh().unwrap();
    follower.read_to_end(&mut followed).unwrap();
    assert!(followed == data);
    assert_holds(&other, "/moved", &data);
}

#[test]
fn appends_truncates_and_concats_follow_a_model() {
    let cluster = Cluster::start(3);
    let (client, block) = (connect(&cluster), 64 * KIB);
    let (mut model, mut rng) = (Vec::new(), fastrand::Rng::with_seed(4));
    client.create_empty("/file", &blocks_of(block)).unwrap();
    for step in 0..80 {
        let to_edge = block - model.len() % block;
        let lens = [0, 1, 4096, to_edge, rng.usize(..5000), rng.usize(..3 * block)];
        let data = random_bytes(step, lens[rng.usize(..lens.len())]);
        match rng.u8(..8) {
            0..=4 => {
                let mut writer = client.append("/file").unwrap();
                writer.write_all(&data).unwrap();
                if rng.bool() {
                    writer.hflush().unwrap();
                }
                writer.close().unwrap();
                model.extend(data);
            }
            5 if !data.is_empty() => {
                client.write("/part", &data, &blocks_of(block)).unwrap();
                client.concat("/file", &["/part"]).unwrap();
                assert_eq!(client.stat("/part").unwrap_err().kind, ErrorKind::NotFound);
                model.extend(data);
            }
            _ => {
                model.truncate(model.len().saturating_sub(data.len()));
                client.truncate("/file", model.len() as u64).unwrap();
            }
        }
        assert_holds(&client, "/file", &model);
    }
}

#[test]
fn a_recovered_lease_keeps_flushed_bytes_and_fences_the_writer() {
    let cluster = Cluster::start(3);
    let (client, other) = (connect(&cluster), connect(&cluster));
    let mut writer = client.create("/wal", &CreateOptions::default()).unwrap();
    writer.write_all(b"flushed,").unwrap();
    writer.hflush().unwrap();
    assert_eq!(other.append("/wal").unwrap_err().kind, ErrorKind::Busy);

    other.recover_lease("/wal").unwrap();
    let mut heir = other.append("/wal").unwrap();
    writer.write_all(b"too late").unwrap();
    assert_eq!(writer.hflush().unwrap_err().kind, ErrorKind::LeaseLost);
    assert_eq!(writer.close().unwrap_err().kind, ErrorKind::LeaseLost);
    heir.write_all(b"continued").unwrap();
    heir.close().unwrap();
    assert_holds(&client, "/wal", b"flushed,continued");
}

#[test]
fn a_writer_that_is_fenced_before_its_first_flush_cannot_flush() {
    let cluster = Cluster::start(1);
    let client = connect(&cluster);
    let mut writer = client.create("/wal", &CreateOptions::default()).unwrap();
    connect(&cluster).recover_lease("/wal").unwrap();
    writer.write_all(b"too late").unwrap();
    assert_eq!(writer.hflush().unwrap_err().kind, ErrorKind::LeaseLost);
    assert_holds(&client, "/wal", b"");
}

#[test]
fn a_lease_outlives_its_limit_only_while_the_client_runs() {
    let cluster = Cluster::with(Setup {
        namenode: |config| config.lease_soft_limit = Duration::from_secs(3),
        ..Setup::default()
    });
    let other = connect(&cluster);
    let mut living = other.create("/living", &CreateOptions::default()).unwrap();
    living.write_all(b"kept").unwrap();

    // Nothing drives this runtime after the flush, so its client is as good as frozen.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _frozen = runtime.block_on(async {
        let client = ringfs_client::Client::connect(&cluster.url()).await.unwrap();
        let mut writer = client.create("/frozen", &CreateOptions::default()).await.unwrap();
        writer.write_all(b"flushed").await.unwrap();
        writer.hflush().await.unwrap();
        writer
    });

    let heir = connect(&cluster);
    eventually("the lease is taken over", || {
        heir.append("/frozen").and_then(|it| it.close()).is_ok()
    });
    assert_holds(&heir, "/frozen", b"flushed");
    assert_eq!(heir.append("/living").unwrap_err().kind, ErrorKind::Busy);
    living.close().unwrap();
    assert_holds(&heir, "/living", b"kept");
}

#[test]
fn a_dropped_writer_and_a_closed_client_release_their_files() {
    let cluster = Cluster::start(1);
    let (client, other) = (connect(&cluster), connect(&cluster));
    let [dropped, _held] = ["/dropped", "/held"].map(|path| {
        let mut writer = client.create(path, &CreateOptions::default()).unwrap();
        writer.write_all(b"flushed").unwrap();
        writer.flush().unwrap();
        writer
    });
    let is_open = |path| other.stat(path).unwrap().attributes.is_open;

    drop(dropped);
    eventually("the dropped file is closed", || !is_open("/dropped"));
    assert!(is_open("/held"));
    client.close().unwrap();
    eventually("the held file is closed", || !is_open("/held"));
    assert!(client.mkdir("/late").unwrap_err().message.contains("closed"));
    assert_holds(&other, "/dropped", b"flushed");
    assert_holds(&other, "/held", b"flushed");
}

#[test]
fn namespace_calls_give_their_results_and_their_errors() {
    let cluster = Cluster::start(1);
    let (client, options) = (connect(&cluster), CreateOptions::default());
    let path = "/a b/%2F+=/数据";
    client.write(path, b"old", &options).unwrap();
    assert_eq!(client.write(path, b"new", &options).unwrap_err().kind, ErrorKind::AlreadyExists);
    client.write(path, b"newer", &CreateOptions { overwrite: true, ..options }).unwrap();
    assert_holds(&client, path, b"newer");

    let changes = Changes { owner: Some("ada".into()), mode: Some(0o600), ..Changes::default() };
    client.set_attributes(path, changes).unwrap();
    let [entry] = &client.list("/a b/%2F+=").unwrap()[..] else { panic!("not one entry") };
    assert_eq!((&*entry.name, &*entry.owner, entry.attributes.mode), ("数据", "ada", 0o600));
    let summary = client.summarize("/a b").unwrap();
    assert_eq!((summary.files, summary.directories, summary.bytes), (1, 2, 5));
    assert_eq!(client.report().unwrap().totals.files, 1);
    client.checkpoint().unwrap();

    assert_eq!(client.open("/a b").unwrap_err().kind, ErrorKind::IsADirectory);
    assert_eq!(client.stat("relative").unwrap_err().kind, ErrorKind::InvalidPath);
    assert_eq!(client.mkdir("/no/parent").unwrap_err().kind, ErrorKind::NotFound);
    assert_eq!(client.create("/f", &blocks_of(1)).unwrap_err().kind, ErrorKind::InvalidArgument);
    assert_eq!(client.delete("/a b", false).unwrap_err().kind, ErrorKind::NotEmpty);
    client.delete("/a b", true).unwrap();
    assert_eq!(client.list_pages("/").count(), 0);
    assert_eq!(client.list_pages("/a b").filter(Result::is_err).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_share_a_client_and_a_reader() {
    let cluster = Cluster::start(2);
    let client = ringfs_client::Client::connect(&cluster.url()).await.unwrap();
    let names: Vec<_> = (0..MAX_LIST_PAGE + 10).map(|number| format!("{number:05}")).collect();
    let tasks = names.chunks(64).map(|names| {
        let (client, names) = (client.clone(), names.to_vec());
        tokio::spawn(async move {
            for name in names {
                let path = format!("/many/{name}");
                client.write(&path, name.as_bytes(), &CreateOptions::default()).await.unwrap();
                assert_eq!(client.read(&path).await.unwrap(), name.as_bytes());
            }
        })
    });
    try_join_all(tasks).await.unwrap();
    assert!(client.list("/many").await.unwrap().iter().map(|entry| &entry.name).eq(&names));

    let data = random_bytes(5, 4 * MIB);
    client.write("/large", &data, &blocks_of(100_000)).await.unwrap();
    let reader = std::sync::Arc::new(client.open("/large").await.unwrap());
    let tasks = (0..32).map(|part| {
        let reader = reader.clone();
        tokio::spawn(async move {
            let mut out = vec![0; 128 * KIB];
            reader.read_at(part * out.len() as u64, &mut out).await.unwrap();
            out
        })
    });
    assert!(try_join_all(tasks).await.unwrap().concat() == data);
}

#[tokio::test]
async fn a_cancelled_write_fails_the_writer() {
    let cluster = Cluster::start(1);
    let client = ringfs_client::Client::connect(&cluster.url()).await.unwrap();
    let mut writer = client.create("/file", &CreateOptions::default()).await.unwrap();
    let data = vec![0; 4 * MIB];
    assert_eq!(futures_util::FutureExt::now_or_never(writer.write_all(&data)), None);
    assert!(writer.close().await.unwrap_err().message.contains("cancelled"));
}
