//! The policy `auto`, from the nodes' reports of heat to their moves.

use ringfs_core::BlockId;
use ringfs_core::tiers::Class::{self, Hdd, Ssd};
use ringfs_core::tiers::Policy;
use ringfs_rpc::node::{Heartbeat, Heat};

use super::cluster::{BLOCK, Cluster};
use super::tiers::ROOMY;

const FLASH: (Class, u64) = (Ssd, 12 * BLOCK);
const DISK: (Class, u64) = (Hdd, ROOMY);

/// Fifty files of one replica, of which the first are on flash.
fn filled(devices: &[&[(Class, u64)]]) -> (Cluster, Vec<BlockId>) {
    let mut cluster = Cluster::tiered(&"a".repeat(devices.len()), devices);
    cluster.set_policy("/", Policy::Auto);
    cluster.leader.settings.replication = 1;
    let put = |file| {
        cluster.run(1000);
        cluster.put(&format!("/{file}"), &[BLOCK])[0].id
    };
    let blocks = (0..50).map(put).collect();
    (cluster, blocks)
}

/// Reads each block so many times in one period, and gives the orders of that period.
fn read(cluster: &mut Cluster, blocks: &[BlockId], times: u32) -> usize {
    for (&id, node) in &cluster.nodes {
        let bytes = u64::from(times) * BLOCK;
        let heat = |&block| Heat { block, reads: times, bytes, memory_reads: 0, memory_bytes: 0 };
        let held = || blocks.iter().filter(|block| node.replicas.contains_key(block));
        for state in [&mut cluster.leader, &mut cluster.follower] {
            let status = Heartbeat { heat: held().map(heat).collect(), ..node.status() };
            state.heartbeat(id, status, cluster.now).unwrap();
        }
    }
    cluster.run(2000)
}

fn on_flash(cluster: &Cluster) -> Vec<usize> {
    (0..50).filter(|file| cluster.classes(&format!("/{file}")) == [Ssd]).collect()
}

#[test]
fn hot_blocks_displace_cold_ones_and_a_scan_does_not() {
    for devices in [&[&[FLASH, DISK][..]][..], &[&[FLASH], &[DISK]]] {
        let (mut cluster, blocks) = filled(devices);
        for (hot, times) in [(30..39, 2), (10..19, 20)] {
            let moves: usize =
                (0..20).map(|_| read(&mut cluster, &blocks[hot.clone()], times)).sum();
            assert!(moves > 0);
            let risen = on_flash(&cluster);
            assert!(hot.clone().all(|file| risen.contains(&file)), "{risen:?}");
            cluster.fail_over();
            assert_eq!(read(&mut cluster, &blocks[40..], 1) + cluster.run(30_000), 0);
            assert_eq!((on_flash(&cluster), cluster.progress("/")), (risen, [50, 0, 0, 0]));
            cluster.run(30 * 60_000);
        }
    }
}

#[test]
fn new_blocks_start_on_flash_and_the_oldest_sink_when_nobody_reads_them() {
    let (mut cluster, blocks) = filled(&[&[FLASH, DISK]]);
    assert_eq!(on_flash(&cluster), Vec::from_iter(0..9));
    for _ in 0..25 {
        read(&mut cluster, &blocks[..1], 1);
        cluster.run(60_000);
    }
    assert_eq!(on_flash(&cluster), [0, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_policy_that_names_flash_pushes_auto_out() {
    let (mut cluster, _) = filled(&[&[(Ssd, 40 * BLOCK), DISK]]);
    (35..50).for_each(|file| cluster.set_policy(&format!("/{file}"), Policy::AllSsd));
    cluster.run(60_000);
    assert_eq!(cluster.progress("/"), [50, 0, 0, 0]);
}
