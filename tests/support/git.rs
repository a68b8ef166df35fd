//! Real Git repositories, out of the reach of the user's own config.

use std::fs;
use std::path::Path;
use std::process::Command;

pub const NO_USER_CONFIG: [(&str, &str); 2] = [
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
];

/// Runs a shell command that must succeed, and returns its output without the last newline.
#[track_caller]
pub fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .envs(NO_USER_CONFIG);
    for role in ["AUTHOR", "COMMITTER"] {
        command
            .env(format!("GIT_{role}_NAME"), "user")
            .env(format!("GIT_{role}_EMAIL"), "user@localhost");
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout)
        .unwrap()
        .trim_end()
        .to_owned()
}

/// Its one commit, on `main`, has `a.txt`, `sub/b.txt` and a `.gitignore` with `/build`.
pub fn create_repository(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let files = "mkdir sub; echo a >a.txt; echo b >sub/b.txt; echo /build >.gitignore";
    sh(
        folder,
        &format!("git init -q -b main; {files}; git add .; git commit -qm first"),
    );
}
