//! Tests of one shard's replicas, on simulated devices.

mod devices;
mod fetch;
mod orders;
mod rig;
