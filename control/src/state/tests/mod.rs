//! Tests through the API that the driver uses.

mod auto;
mod cache;
mod cluster;
mod compare;
mod datanode;
mod hadoop_queries;
mod hadoop_writers;
mod image;
mod inspect;
mod leases;
mod memory;
mod model;
mod namespace;
mod orders;
mod permissions;
mod placement;
mod random;
mod repair;
mod replicas;
mod restore;
mod retries;
mod roster;
mod sessions;
mod tiers;
mod turmoil;
