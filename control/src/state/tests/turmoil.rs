//! Repair and moves under random faults, with orders and reports that are lost, late and repeated.

use fastrand::Rng;
use ringfs_core::tiers::{Class, Policy};
use ringfs_core::{BlockId, NodeId};
use ringfs_rpc::name::ReportCorrupt;
use ringfs_rpc::roster::{Balance, Duty};

use super::cluster::{BLOCK, Cluster, admin, reloaded};
use super::orders::DELAY_MS;
use super::tiers::{EVERY, ROOMY};
use crate::state::Action;

const FILES: usize = 6;
const RACKS: &str = "aaabbc";

/// The undamaged replicas, on nodes that are up or not.
fn copies(cluster: &Cluster, block: BlockId) -> usize {
    let nodes = cluster.nodes.values();
    nodes.filter(|it| it.replicas.contains_key(&block) && !it.rot.contains_key(&block)).count()
}

struct Run {
    cluster: Cluster,
    rng: Rng,
    blocks: Vec<BlockId>,
    unreported: Vec<(NodeId, BlockId)>,
}

impl Run {
    fn disturb(&mut self) {
        let Self { cluster, rng, .. } = self;
        let (node, file) = (NodeId(rng.u64(1..=RACKS.len() as u64)), rng.usize(..FILES));
        let block = self.blocks[file];
        match rng.u32(..14) {
            0 => cluster.node(node).is_up = false,
            1 | 2 => cluster.node(node).is_up = true,
            3 => cluster.fail_over(),
            4 => cluster.follower = reloaded(&cluster.follower),
            5 | 6 => cluster.set_replication(&format!("/{file}"), rng.u8(1..=4)),
            7 => {
                let until_ms = cluster.now.wall_ms + rng.u64(..DELAY_MS);
                let duties =
                    [Duty::Serve, Duty::Serve, Duty::Drain, Duty::Maintenance { until_ms }];
                cluster.assign(node, rng.choice(duties).unwrap());
            }
            8 => {
                let stamp = cluster.leader.stored.blocks.get(block).stamp;
                cluster.leader.report_corrupt(&ReportCorrupt { block, stamp, node });
            }
            // No scheme survives the rot of a replica that has just vouched as the last.
            9 if cluster.nodes[&node].replicas.contains_key(&block)
                && copies(cluster, block) > 1
                && !cluster.nodes[&node].pledges.contains_key(&block) =>
            {
                cluster.node(node).rot.insert(block, 1 << rng.u32(..2));
            }
            10 | 11 => {
                let policies = Policy::ALL.iter().filter(|&&it| it != Policy::LazyPersist);
                let policy = policies.copied().nth(rng.usize(..Policy::ALL.len()));
                cluster.set_policy(&rng.choice([format!("/{file}"), "/".into()]).unwrap(), policy);
            }
            _ => {
                let call = Balance { threshold_percent: 0 };
                cluster.leader.balance(&admin(), &call, cluster.now).unwrap();
            }
        }
    }

    fn deliver(&mut self) {
        let Self { cluster, rng, .. } = self;
        let Some(at) = rng.choice(0..cluster.orders.len()) else { return };
        let order = cluster.orders.remove(at).unwrap();
        if rng.u32(..20) > 0 {
            self.unreported.extend(cluster.execute(&order, rng.u32(..20) > 0));
        }
        if rng.u32(..4) < if matches!(order, Action::Discard { .. }) { 3 } else { 1 } {
            cluster.orders.push_back(order);
        }
    }

    fn step(&mut self) {
        match self.rng.u32(..20) {
            0..3 => self.disturb(),
            3..6 => self.cluster.pass(self.rng.choice([100, 1000, 3000, 5000, 130_000]).unwrap()),
            6..10 => {
                if let Some(at) = self.rng.choice(0..self.unreported.len()) {
                    let (node, block) = self.unreported.swap_remove(at);
                    self.cluster.announce(node, block);
                }
            }
            _ => self.deliver(),
        }
        self.cluster.plan();
    }

    /// Ends the faults, and has the scrubbers find what is left.
    fn heal(&mut self) {
        for node in (1..=RACKS.len() as u64).map(NodeId) {
            self.cluster.reconnect(node);
            self.cluster.assign(node, Duty::Serve);
            self.blocks.iter().for_each(|&block| self.cluster.announce(node, block));
        }
        self.cluster.run(DELAY_MS);
    }
}

#[test]
fn no_block_loses_its_last_copy_and_all_end_whole() {
    let seeds =
        if std::env::var_os("RINGFS_FULL").is_some_and(|it| it == "1") { 3000 } else { 100 };
    for seed in 0..seeds {
        let tight = [(Class::Ssd, 3 * BLOCK), (Class::Hdd, ROOMY)];
        let mixed = [EVERY, &tight, &[(Class::Archive, ROOMY)], &[(Class::Nvme, ROOMY)]];
        let mut cluster = Cluster::tiered(RACKS, if seed % 2 == 0 { &[] } else { &mixed });
        cluster.nodes.iter_mut().for_each(|(id, node)| node.free_bytes = (5 + id.0) * BLOCK);
        let blocks = (0..FILES).map(|file| cluster.put(&format!("/{file}"), &[BLOCK])[0].id);
        let (blocks, rng) = (blocks.collect(), Rng::with_seed(seed));
        let mut run = Run { cluster, rng, blocks, unreported: Vec::new() };
        for _ in 0..1500 {
            run.step();
            assert!(run.blocks.iter().all(|&block| copies(&run.cluster, block) > 0), "seed {seed}");
        }
        run.heal();
        let Run { mut cluster, blocks, .. } = run;
        assert_eq!(cluster.progress("/")[1], 0, "seed {seed}");
        (0..FILES).for_each(|file| drop(cluster.classes(&format!("/{file}"))));
        for id in blocks {
            let (intact, wanted) =
                (cluster.intact(id), cluster.leader.stored.blocks.get(id).replication());
            let stored = cluster.nodes.values().filter(|it| it.replicas.contains_key(&id)).count();
            assert_eq!([intact.len(), stored], [wanted.into(); 2], "seed {seed}");
            for state in [&cluster.leader, &cluster.follower] {
                let block = state.stored.blocks.get(id);
                let hints = state.stored.blocks.hints(id, block).into_iter();
                let mut hinted: Vec<_> = hints.map(|it| state.nodes[it.node()].known.id).collect();
                hinted.sort();
                assert_eq!(
                    (hinted, state.is_misplaced(id, block)),
                    (intact.clone(), false),
                    "seed {seed}"
                );
            }
        }
        assert_eq!((cluster.report().corrupt_replicas, cluster.run(20_000)), (0, 0), "seed {seed}");
    }
}
