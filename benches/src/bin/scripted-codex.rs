//! The library's fake CLI, for the soak.

fn main() -> std::process::ExitCode {
    codex_supervisor::testing::fake_main()
}
