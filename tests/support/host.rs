//! Runs a test again as a process of its own, for what affects or measures a whole process.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const FOLDER_VARIABLE: &str = "TEST_HOST_FOLDER";

/// In the second process, the folder that the first gave it.
pub fn folder() -> Option<PathBuf> {
    env::var_os(FOLDER_VARIABLE).map(PathBuf::from)
}

/// `test` is the test's full name. The process gets `folder/tmp` as its temp folder.
pub fn command(test: &str, folder: &Path) -> Command {
    std::fs::create_dir_all(folder.join("tmp")).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([test, "--exact", "--nocapture"])
        .env(FOLDER_VARIABLE, folder)
        .env("TMPDIR", folder.join("tmp"));
    command
}

/// Runs `body` in a second process that runs only this test, and panics unless it passes there.
pub fn alone(test: &str, body: impl FnOnce()) {
    if folder().is_some() {
        body();
        return;
    }
    let temp = tempfile::tempdir().unwrap();
    let output = command(test, temp.path()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}\n{stderr}"
    );
}

/// The library's folders in a temp folder.
pub fn turn_folders(temp: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for entry in std::fs::read_dir(temp).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name();
        if name.to_string_lossy().starts_with("codex-supervisor-") {
            folders.push(entry.path());
        }
    }
    folders
}
