//! Gives a worktree its own build folder where Cargo's config names a shared one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::Table;

use super::is_shared;
use crate::options::CopyOfCheckout;
use crate::transport::cli::home::read_file;
use crate::transport::cli::layers::value_at;

/// Each key under `build`, and the variables that overrule it.
const KEYS: [(&str, &[&str]); 2] = [
    (
        "target-dir",
        &["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"],
    ),
    ("build-dir", &["CARGO_BUILD_BUILD_DIR"]),
];

/// The variables to set for a thread that works in that directory. It blocks.
///
/// The project's files are read in the checkout, so the result is the same whatever an agent has done.
pub(super) fn own_build_folders(
    copy: &CopyOfCheckout,
    directory: &Path,
    variables: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let subfolder = directory.strip_prefix(&copy.copy).unwrap_or(Path::new(""));
    let in_project = subfolder
        .ancestors()
        .map(|it| copy.checkout.join(it).join(".cargo"));
    let projects_configs = Vec::from_iter(in_project.filter_map(|it| config_in(&it)));
    let above = copy.copy.ancestors().skip(1).map(|it| it.join(".cargo"));
    let users_configs = above.chain(cargo_home(variables));
    let users_configs = Vec::from_iter(users_configs.filter_map(|it| config_in(&it)));

    let mut added = BTreeMap::new();
    for (key, names) in KEYS {
        let is_shared = match first_value(&projects_configs, key) {
            Some(folder) => is_shared(folder),
            // A relative path starts beside the config, which is outside the worktree.
            None => first_value(&users_configs, key).is_some_and(|it| !it.contains("{workspace-")),
        };
        if is_shared && !names.iter().any(|name| variables.contains_key(*name)) {
            let has_manifest =
                |folder: &&Path| copy.checkout.join(folder).join("Cargo.toml").exists();
            let workspace = subfolder.ancestors().filter(has_manifest).last();
            let target = copy
                .copy
                .join(workspace.unwrap_or(subfolder))
                .join("target");
            added.insert(names[0].to_owned(), target.to_string_lossy().into_owned());
        }
    }
    added
}

fn cargo_home(variables: &BTreeMap<String, String>) -> Option<PathBuf> {
    let by_default = || Some(Path::new(variables.get("HOME")?).join(".cargo"));
    variables
        .get("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(by_default)
}

fn config_in(folder: &Path) -> Option<Table> {
    let mut names = ["config", "config.toml"].into_iter();
    names
        .find_map(|name| read_file(&folder.join(name)))?
        .parse()
        .ok()
}

fn first_value<'a>(configs: &'a [Table], key: &str) -> Option<&'a str> {
    configs
        .iter()
        .find_map(|config| value_at(config, &["build", key])?.as_str())
}
