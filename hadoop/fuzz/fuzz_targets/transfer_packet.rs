#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ringfs_hadoop_fuzz::transfer_packet(bytes));
