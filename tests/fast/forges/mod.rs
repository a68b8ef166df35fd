//! The forges that `publish` is tested against.

mod api_description;
pub(crate) mod gitea;
pub(crate) mod github;

use std::path::PathBuf;
use std::process::Command;

/// Runs one of the scripts that install something, and returns the path that it prints.
fn install(script: &str) -> PathBuf {
    let output = Command::new(format!("{}/scripts/{script}", env!("CARGO_MANIFEST_DIR")))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
