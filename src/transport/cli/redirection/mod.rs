//! Keeps inherited variables from leading a worktree's commands to the user's checkout, or to a build
//! folder that other worktrees share. A check would then judge other files than the commit's.

mod cargo;
mod places;
mod python;

use std::collections::BTreeMap;
use std::path::{Component, Path};

use super::variables::Variables;
use crate::options::ThreadOptions;
use crate::secrets::is_secret;
use places::Places;

/// These name the user's settings, tools and temp files, wherever those are, and never a project's code.
const KEPT_NAMES: [&str; 9] = [
    "CARGO_HOME",
    "HOME",
    "PWD",
    "RUSTUP_HOME",
    "SHELL",
    "TEMP",
    "TMP",
    "TMPDIR",
    "_",
];
const KEPT_PREFIXES: [&str; 5] = ["CODEX_", "GIT_", "SSH_", "SSL_", "XDG_"];
const KEPT_SUFFIXES: [&str; 2] = ["_CA_BUNDLE", "_CA_CERTS"];

/// A tool builds in the folder that one of these names. Without it, it builds inside the project.
const BUILD_FOLDERS: [&str; 4] = [
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "CARGO_TARGET_DIR",
    "UV_PROJECT_ENVIRONMENT",
];

/// The CLI starts a command's sandbox with that command's variables, and these say where the sandbox's own
/// program and its libraries are found. So for an agent's commands they must not lead to a worktree.
const HEEDED_OUTSIDE_SANDBOX: [&str; 4] = ["DYLD_", "GCONV_PATH", "LD_", "PATH"];
/// An empty `PATH` would stand for the working directory.
const LEAST_PATH: &str = "/usr/bin:/bin";

/// What changes for the commands of one thread. It is empty unless the thread works in a worktree.
#[derive(Default)]
pub(in crate::transport) struct Redirection {
    /// These are the same for all worktrees of a checkout, so the CLI itself can go without them.
    pub(in crate::transport) dropped: Vec<String>,
    /// These inherited variables get new values. The CLI keeps the old ones: it has no sandbox, so it
    /// must not look for programs where an agent can write, and other worktrees may share it.
    pub(in crate::transport) changed: BTreeMap<String, String>,
    /// For those of `changed` that are heeded outside the sandbox, the values without the worktree.
    pub(in crate::transport) without_worktree: BTreeMap<String, String>,
    /// These overrule a tool's own config.
    pub(in crate::transport) added: BTreeMap<String, String>,
}

impl Redirection {
    /// It blocks.
    pub(in crate::transport) fn of(thread: &ThreadOptions, variables: &Variables) -> Self {
        let mut redirection = Self::default();
        let Some(copy) = &thread.copy_of_checkout else {
            return redirection;
        };
        let places = Places::new(copy, variables.values.get("HOME"));
        let environments = python::environments_that_import_checkout(&variables.values, &places);

        for (name, value) in &variables.values {
            if is_kept(name) || variables.given.contains(name) {
                continue;
            }
            let leads_to_environment = |entry: &&str| {
                let mut environments = environments.iter();
                environments.any(|it| Path::new(entry).starts_with(it))
            };
            let entries = value.split(':').filter(|it| !leads_to_environment(it));
            let mut entries = Vec::from_iter(entries);
            let new_value = Vec::from_iter(entries.iter().map(|it| places.redirect(it))).join(":");
            if new_value == *value {
                if BUILD_FOLDERS.contains(&name.as_str()) && is_shared(value) {
                    redirection.dropped.push(name.clone());
                }
            } else if entries.is_empty() && name != "PATH" {
                redirection.dropped.push(name.clone());
            } else if !is_secret(name, value) {
                redirection.changed.insert(name.clone(), new_value);
                if HEEDED_OUTSIDE_SANDBOX.iter().any(|it| name.starts_with(it)) {
                    entries.retain(|entry| places.redirect(entry) == *entry);
                    if entries.is_empty() && name == "PATH" {
                        entries.push(LEAST_PATH);
                    }
                    redirection
                        .without_worktree
                        .insert(name.clone(), entries.join(":"));
                }
            }
        }

        let mut remaining = variables.values.clone();
        remaining.retain(|name, _| !redirection.dropped.contains(name));
        redirection.added = cargo::own_build_folders(copy, thread.directory(), &remaining);
        redirection
    }
}

fn is_kept(name: &str) -> bool {
    KEPT_NAMES.contains(&name)
        || KEPT_PREFIXES.iter().any(|it| name.starts_with(it))
        || KEPT_SUFFIXES.iter().any(|it| name.ends_with(it))
}

/// Whether that build folder may be the same one for several worktrees.
fn is_shared(folder: &str) -> bool {
    let mut parts = Path::new(folder).components();
    // Cargo fills these templates in, and all but the first differ by worktree.
    let is_absolute = Path::new(folder).is_absolute() || folder.starts_with("{cargo-cache-home}");
    (is_absolute || parts.any(|part| part == Component::ParentDir))
        && !folder.contains("{workspace-path-hash}")
}
