//! The model providers that the CLI will know: which one it uses, and where their keys are.

use std::collections::BTreeSet;

use toml::{Table, Value};

use super::config::Config;
use super::env::{Environment, can_name_variable};
use super::layers::{ConfigFlags, Layers, MANAGED_CONFIG, Origin, value_at};
use crate::error::{Error, Result};

/// A header may be filled from one of these. They are no secrets, and commands need them.
const ORDINARY_VARIABLES: [&str; 10] = [
    "HOME", "HOSTNAME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "USER",
];

/// Sends the selected provider's requests to `url`. Only the default provider heeds
/// `openai_base_url`, so any other would keep its own address without a word.
pub(super) fn redirect(
    url: &str,
    layers: &Layers,
    flags: &ConfigFlags<'_>,
    config: &mut Config,
    env: &mut Environment,
) -> Result<()> {
    match selected_provider(layers, flags) {
        None | Some("openai") => check_not_managed(layers, &["openai_base_url"], url),
        Some("ollama" | "lmstudio") => {
            env.set("CODEX_OSS_BASE_URL", url);
            Ok(())
        }
        Some(id) => {
            check_not_managed(layers, &["model_providers", id, "base_url"], url)?;
            config.set_at(&["model_providers", id, "base_url"], url.into())
        }
    }
}

fn check_not_managed(layers: &Layers, path: &[&str], url: &str) -> Result<()> {
    let mut managed = layers.tables_from(|origin| origin == Origin::Managed);
    match managed.find_map(|table| text_at(table, path)) {
        Some(managed_url) if managed_url != url => Err(Error::invalid_input(format!(
            "base_url would be ignored, because {MANAGED_CONFIG} sets {}: leave base_url unset",
            path.join(".")
        ))),
        _ => Ok(()),
    }
}

/// The variables that hold a key or a header of any provider, whether it is in use or not.
pub(super) fn key_variables(layers: &Layers) -> BTreeSet<String> {
    let definitions = tables(layers).filter_map(|it| it.get("model_providers")?.as_table());
    let mut names = BTreeSet::new();
    for provider in definitions.flat_map(Table::values) {
        names.extend(provider.get("env_key").and_then(Value::as_str));
        if let Some(Value::Table(headers)) = provider.get("env_http_headers") {
            names.extend(headers.values().filter_map(Value::as_str));
        }
    }
    names.retain(|name| can_name_variable(name) && !ORDINARY_VARIABLES.contains(name));
    names.into_iter().map(str::to_owned).collect()
}

/// The CLI takes no provider from a project's own config.
fn tables(layers: &Layers) -> impl DoubleEndedIterator<Item = &Table> {
    layers.tables_from(|origin| origin != Origin::Project)
}

/// `None` if that is left to the CLI's default.
fn selected_provider<'a>(layers: &'a Layers, flags: &ConfigFlags<'a>) -> Option<&'a str> {
    if flags.oss && flags.local_provider.is_some() {
        return flags.local_provider;
    }
    let setting = |path: &[&str]| tables(layers).rev().find_map(|it| text_at(it, path));
    let key = if flags.oss {
        "oss_provider"
    } else {
        "model_provider"
    };
    // For 0.132, a profile is a table in the config, which wins even over the command line. Later
    // CLIs refuse to select such a table.
    if let Some(profile) = flags.profile.or_else(|| setting(&["profile"]))
        && let Some(id) = setting(&["profiles", profile, key])
    {
        return Some(id);
    }
    setting(&[key])
}

fn text_at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a str> {
    value_at(table, path)?.as_str()
}
