fn main() -> std::process::ExitCode {
    epifeed::internal::run_command(std::env::args_os(), None).into()
}
