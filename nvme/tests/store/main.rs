//! Tests of the block store through its public interface.

mod crashes;
mod damage;
mod disks;
mod proofs;
mod rig;
mod space;
