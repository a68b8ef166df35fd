//! A stand-in for the Codex CLI that plays scripts. See `codex_supervisor::testing`.

fn main() -> std::process::ExitCode {
    codex_supervisor::testing::fake_main()
}
