//! The `tensorproof` command.

fn main() -> std::process::ExitCode {
    tensorproof::main(std::env::args_os()).into()
}
