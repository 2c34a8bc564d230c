//! Tests of the block store through its public interface.

mod crashes;
mod disks;
mod rig;
mod space;
