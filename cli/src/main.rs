fn main() -> std::process::ExitCode {
    ringfs_cli::main()
}
