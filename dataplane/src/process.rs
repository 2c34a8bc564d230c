//! The start and the stop of a DataNode.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use ringfs_core::Result;
use ringfs_core::config::{ByteSize, DataNodeConfig};
use ringfs_core::limits::MAX_SHARDS;
use ringfs_server::folder::{At, Lock};
use ringfs_server::net;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::agent::Agent;
use crate::devices::{self, Devices};
use crate::identity::Identity;
use crate::local::{self, Sockets};
use crate::node::Node;
use crate::pacer::Pacer;
use crate::replicas::memory::default_budget;
use crate::shard::{Handle, Setup};

/// Runs a DataNode. Gives `Ok` on SIGTERM or SIGINT.
pub fn run(config: DataNodeConfig) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let stop = ringfs_server::stop_signal()?;
    std::fs::create_dir_all(&config.dir).at(&config.dir)?;
    let _lock = Lock::take(&config.dir)?;
    let listener = net::bind(config.bind)?;
    let identity = Identity::open(&config.dir)?;

    let allowed = sched_getaffinity(None).map_err(std::io::Error::from)?;
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let cores = thread::available_parallelism()?.get().min(MAX_SHARDS.into());
    let count = config.shards.unwrap_or(cores as u16);
    let Devices { mut working, absent } = devices::open(&config, &identity, count)?;
    let pacer = Pacer::new(config.repair_bandwidth.0, count, Instant::now());
    let node = Arc::new(Node::new(identity, absent, pacer, local::Shared::new()?));
    let sockets = Sockets::bind(&config, listener.local_addr()?.port(), &node.local)?;
    let cache_memory = config.cache_memory.map_or_else(default_budget, |size| size.0);
    let peers = Arc::new(OnceLock::new());
    let start = |number: u16| {
        Handle::start(Setup {
            number,
            count,
            // Only with a shard on every core do pinned shards leave no core idle.
            cpu: (cpus.len() == count.into()).then(|| cpus[usize::from(number)]),
            memory: config.shard_memory.0 as usize,
            cache_memory: (cache_memory / u64::from(count)) as usize,
            scrub_period: config.scrub_period,
            node: node.clone(),
            stores: working
                .iter_mut()
                .map(|(disk, shards)| (disk.clone(), shards.remove(0)))
                .collect(),
            peers: peers.clone(),
            agent: runtime.handle().clone(),
        })
    };
    let shards = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    peers.get_or_init(|| shards.clone());

    let address = config.advertise.clone().unwrap_or(listener.local_addr()?.to_string());
    let (id, tier) = (node.identity.node(), ByteSize(cache_memory));
    tracing::info!("DataNode {id} on {address}, with {count} shards and a memory tier of {tier}");
    let agent = Arc::new(Agent { config, address, node, shards });
    runtime.block_on(agent.run(listener, sockets, stop))
}
