//! `ringfs` under another name. Cargo rebuilds only a package's own programs for its tests, so
//! with this one they never run a stale build.

fn main() -> std::process::ExitCode {
    ringfs_cli::main()
}
