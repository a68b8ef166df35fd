//! Runs tests again as an ordinary user. Root may read any process and is held to no process limit,
//! so some faults do not show for it.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const NOBODY: u32 = 65534;
/// Names the folder with the copies of the programs, whose own folder may be closed to that user.
const COPIES: &str = "TEST_COPIES_FOLDER";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The path by which the present user can run a program of this package.
pub fn reachable(program: &str) -> PathBuf {
    match env::var_os(COPIES) {
        Some(copies) => Path::new(&copies).join(Path::new(program).file_name().unwrap()),
        None => program.into(),
    }
}

/// Runs this test program with these arguments as `nobody`, and panics unless some tests pass and
/// none fails. `programs` are those that they run.
pub fn rerun_as_nobody(arguments: &[&str], programs: &[&str]) {
    let copies = tempfile::tempdir().unwrap();
    let tests = env::current_exe().unwrap();
    fs::set_permissions(&copies, fs::Permissions::from_mode(0o755)).unwrap();
    // A child copies them, since a file that this process has open for writing cannot be executed.
    let copied = Command::new("install")
        .arg(&tests)
        .args(programs)
        .arg(copies.path())
        .status()
        .unwrap();
    assert!(copied.success());

    let output = Command::new(copies.path().join(tests.file_name().unwrap()))
        .args(arguments)
        .env(COPIES, copies.path())
        .current_dir(&copies)
        .uid(NOBODY)
        .gid(NOBODY)
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !stdout.contains("ok. 0 passed"),
        "{stdout}\n{stderr}"
    );
}
