fn main() -> std::process::ExitCode {
    rust_runtimes::rten().main()
}
