//! Tests of whole clusters of real processes. They share one binary, which is linked once.

mod harness;
