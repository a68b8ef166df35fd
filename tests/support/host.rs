//! Runs a test again as a process of its own, for what affects or measures a whole process.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROLE: &str = "TEST_HOST_FOLDER";

/// In the second process, the folder that the first gave it.
pub fn folder() -> Option<PathBuf> {
    env::var_os(ROLE).map(PathBuf::from)
}

/// `test` is the test's full name. The process gets `folder/tmp` as its temp folder.
pub fn command(test: &str, folder: &Path) -> Command {
    std::fs::create_dir_all(folder.join("tmp")).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([test, "--exact", "--nocapture"])
        .env(ROLE, folder)
        .env("TMPDIR", folder.join("tmp"));
    command
}

pub fn alone(test: &str, body: impl FnOnce()) {
    if folder().is_some() {
        return body();
    }
    let output = command(test, tempfile::tempdir().unwrap().path())
        .output()
        .unwrap();
    let (stdout, stderr) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}\n{stderr}"
    );
}

/// The library's folders in a temp folder.
pub fn turn_folders(temp: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(temp).unwrap().map(|entry| entry.unwrap());
    let ours = entries.filter(|entry| {
        entry
            .file_name()
            .to_string_lossy()
            .starts_with("codex-supervisor-")
    });
    ours.map(|entry| entry.path()).collect()
}
