fn main() -> std::process::ExitCode {
    hotfuse_cli::main()
}
