//! Tests through the API that the driver uses.

mod cluster;
mod image;
mod leases;
mod memory;
mod model;
mod namespace;
mod placement;
mod random;
mod replicas;
mod sessions;
