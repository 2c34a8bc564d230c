//! Tests through the API that the driver uses.

mod cluster;
mod compare;
mod hadoop_queries;
mod hadoop_writers;
mod image;
mod leases;
mod memory;
mod model;
mod namespace;
mod permissions;
mod placement;
mod random;
mod replicas;
mod retries;
mod sessions;
