//! Finds the native program behind npm's launcher. It blocks.
//!
//! `codex` on PATH is usually a script for Node.js that only starts that program. To pass it by saves a third of a
//! turn's CPU time and memory.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::process::Executable;

const PACKAGE: &str = "@openai/codex";
const LAUNCHER: &str = "bin/codex.js";

#[derive(Deserialize)]
struct Manifest {
    name: String,
}

/// The program that this launcher would start, with the variables that it would set.
///
/// It is `None` for any other wrapper. It is also `None` for old versions, which keep their program in another place,
/// and whose launcher changes `PATH`.
pub(super) fn program_behind(launcher: &Path) -> Option<Executable> {
    let launcher = launcher
        .canonicalize()
        .ok()
        .filter(|path| path.ends_with(LAUNCHER))?;
    let package = launcher.parent()?.parent()?;
    let manifest: Manifest =
        serde_json::from_slice(&fs::read(package.join("package.json")).ok()?).ok()?;
    if manifest.name != PACKAGE {
        return None;
    }
    let (platform, target) = names_of_platform()?;
    let path = package_of_platform(package, platform)
        .join("vendor")
        .join(target)
        .join("bin/codex");
    Some(Executable {
        path: which::which(path).ok()?,
        variables: vec![
            ("CODEX_MANAGED_PACKAGE_ROOT", package.into()),
            (variable_of_manager(package), "1".into()),
        ],
    })
}

/// npm's name for this machine, and Rust's.
fn names_of_platform() -> Option<(&'static str, &'static str)> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Some(("linux-x64", "x86_64-unknown-linux-musl")),
        ("linux", "aarch64") => Some(("linux-arm64", "aarch64-unknown-linux-musl")),
        ("macos", "x86_64") => Some(("darwin-x64", "x86_64-apple-darwin")),
        ("macos", "aarch64") => Some(("darwin-arm64", "aarch64-apple-darwin")),
        _ => None,
    }
}

/// It is looked for as Node.js does. Without one, the launcher's own package has the program.
fn package_of_platform(package: &Path, platform: &str) -> PathBuf {
    let below = |folder: &Path| {
        folder
            .join("node_modules")
            .join(format!("{PACKAGE}-{platform}"))
    };
    let found = package
        .ancestors()
        .map(below)
        .find(|it| it.join("package.json").is_file());
    found.unwrap_or_else(|| package.to_owned())
}

/// The CLI goes by it when it says how to update.
fn variable_of_manager(package: &Path) -> &'static str {
    let has_folder = |name: &str| package.iter().any(|part| part == name);
    if has_folder(".bun") {
        "CODEX_MANAGED_BY_BUN"
    } else if has_folder(".pnpm") {
        "CODEX_MANAGED_BY_PNPM"
    } else {
        "CODEX_MANAGED_BY_NPM"
    }
}
