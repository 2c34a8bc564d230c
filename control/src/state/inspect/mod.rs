//! An operator's queries about files. Each call does a bounded slice of the work.

mod check;
mod open_files;
