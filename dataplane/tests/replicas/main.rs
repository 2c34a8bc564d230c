//! Tests of one shard's replicas, on simulated devices.

mod devices;
mod fetch;
mod memory;
mod orders;
mod rig;
mod tiers;
