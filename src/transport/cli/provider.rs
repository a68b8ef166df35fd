//! The model providers that the CLI will know: which one it uses, and where their keys are.
//!
//! The CLI cannot be asked, so its config is read here in the same order. A file that cannot be
//! read or parsed counts as empty, because the CLI will say what is wrong with it. A project's own
//! config is not read, since the CLI takes no provider from there.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use toml::{Table, Value};

use super::config::Config;
use super::env::Environment;
use crate::error::{Error, Result};

const SYSTEM_CONFIG: &str = "/etc/codex/config.toml";
/// An administrator's settings, which win over the command line.
const MANAGED_CONFIG: &str = "/etc/codex/managed_config.toml";

/// Without `HOME` this takes a look into the user database, which is too slow for every turn.
static USER_HOME: LazyLock<Option<PathBuf>> = LazyLock::new(env::home_dir);

/// A header may be filled from one of these. They are no secrets, and commands need them.
const ORDINARY_VARIABLES: [&str; 10] = [
    "HOME", "HOSTNAME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "USER",
];

/// The flags that bear on which providers the CLI knows and uses.
#[derive(Default)]
pub(in crate::transport) struct ProviderFlags<'a> {
    pub(in crate::transport) profile: Option<&'a str>,
    pub(in crate::transport) local_provider: Option<&'a str>,
    pub(in crate::transport) oss: bool,
    pub(in crate::transport) ignore_user_config: bool,
}

pub(in crate::transport) struct Providers {
    /// The tables from which the CLI builds its config. Later ones win.
    layers: Vec<Table>,
    /// The layer that our own entries cannot override.
    managed: Table,
    /// The id of the provider in use, unless that is left to the CLI's default.
    selected: Option<String>,
    home: Option<PathBuf>,
}

impl Providers {
    pub(super) fn read(flags: &ProviderFlags<'_>, config: &Config, env: &Environment) -> Self {
        let home = codex_home(env);
        let mut layers = vec![read_table(Path::new(SYSTEM_CONFIG))];
        if let Some(home) = &home
            && !flags.ignore_user_config
        {
            layers.push(read_table(&home.join("config.toml")));
            if let Some(name) = flags.profile {
                layers.push(read_table(&home.join(format!("{name}.config.toml"))));
            }
        }
        layers.push(config.table().clone());
        let managed = read_table(Path::new(MANAGED_CONFIG));
        layers.push(managed.clone());

        let selected = selected_provider(&layers, flags).map(str::to_owned);
        Self {
            layers,
            managed,
            selected,
            home,
        }
    }

    /// Sends the selected provider's requests to `url`. Only the default provider heeds
    /// `openai_base_url`, so any other would keep its own address without a word.
    pub(super) fn redirect(
        &self,
        url: &str,
        config: &mut Config,
        env: &mut Environment,
    ) -> Result<()> {
        match self.selected.as_deref() {
            None | Some("openai") => self.check_not_managed(&["openai_base_url"], url),
            Some("ollama" | "lmstudio") => {
                env.set("CODEX_OSS_BASE_URL", url);
                Ok(())
            }
            Some(id) => {
                self.check_not_managed(&["model_providers", id, "base_url"], url)?;
                config.set_text("model_providers", &[id, "base_url"], url)
            }
        }
    }

    fn check_not_managed(&self, path: &[&str], url: &str) -> Result<()> {
        match text_at(&self.managed, path) {
            Some(managed_url) if managed_url != url => Err(Error::invalid_input(format!(
                "base_url would be ignored, because {MANAGED_CONFIG} sets {}: leave base_url unset",
                path.join(".")
            ))),
            _ => Ok(()),
        }
    }

    /// The config entry in effect at this path, as far as the files outside the project say.
    #[cfg(feature = "tasks")]
    pub(in crate::transport) fn setting(&self, path: &[&str]) -> Option<&Value> {
        self.layers
            .iter()
            .rev()
            .find_map(|layer| value_at(layer, path))
    }

    /// The variables that hold a key or a header of any provider, whether it is in use or not.
    pub(in crate::transport) fn key_variables(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for provider in self.definitions() {
            names.extend(provider.get("env_key").and_then(Value::as_str));
            if let Some(Value::Table(headers)) = provider.get("env_http_headers") {
                names.extend(headers.values().filter_map(Value::as_str));
            }
        }
        names.retain(|name| can_name_variable(name) && !ORDINARY_VARIABLES.contains(name));
        names
    }

    /// The providers' keys themselves, which a service may quote in an error.
    pub(in crate::transport) fn keys(&self, env: &Environment) -> Box<[String]> {
        let mut values = Vec::new();
        for name in self.key_variables() {
            if let Some(value) = env.get(name) {
                values.push(value.to_string_lossy().into_owned());
            }
            values.extend(self.dotenv_value(name));
        }
        for provider in self.definitions() {
            if let Some(Value::String(token)) = provider.get("experimental_bearer_token") {
                values.push(token.clone());
            }
        }
        // In a header such as `Bearer abc`, the key is the last word, and may be quoted alone.
        values
            .iter()
            .filter_map(|value| value.split_whitespace().next_back())
            .map(str::to_owned)
            .collect()
    }

    fn definitions(&self) -> impl Iterator<Item = &Value> {
        self.layers
            .iter()
            .filter_map(|layer| layer.get("model_providers")?.as_table())
            .flat_map(Table::values)
    }

    /// The value of a plain `NAME=value` line in the `.env` file that the CLI loads from its home.
    fn dotenv_value(&self, name: &str) -> Option<String> {
        let text = read_file(&self.home.as_ref()?.join(".env"))?;
        text.lines().rev().find_map(|line| {
            let (left, right) = line.split_once('=')?;
            // The name may follow `export`, and the value may precede a comment.
            if left.split_whitespace().next_back()? != name {
                return None;
            }
            let value = right.split(" #").next()?;
            Some(value.trim().trim_matches(['"', '\'']).to_owned())
        })
    }
}

fn selected_provider<'a>(layers: &'a [Table], flags: &ProviderFlags<'a>) -> Option<&'a str> {
    if flags.oss && flags.local_provider.is_some() {
        return flags.local_provider;
    }
    let setting = |path: &[&str]| layers.iter().rev().find_map(|layer| text_at(layer, path));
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

fn value_at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (&first, rest) = path.split_first()?;
    let mut value = table.get(first)?;
    for name in rest {
        value = value.get(name)?;
    }
    Some(value)
}

fn can_name_variable(name: &str) -> bool {
    !name.is_empty() && !name.contains(['=', '\0'])
}

/// The CLI's home, by the environment that the CLI will have.
pub(in crate::transport) fn codex_home(child_env: &Environment) -> Option<PathBuf> {
    if let Some(home) = child_env.get("CODEX_HOME") {
        return Some(home.into());
    }
    match child_env.get("HOME") {
        Some(home) => Some(Path::new(&home).join(".codex")),
        None => Some(USER_HOME.as_ref()?.join(".codex")),
    }
}

fn read_table(path: &Path) -> Table {
    read_file(path)
        .and_then(|text| text.parse().ok())
        .unwrap_or_default()
}

fn read_file(path: &Path) -> Option<String> {
    // Opening a FIFO would block.
    if !path.is_file() {
        return None;
    }
    fs::read_to_string(path).ok()
}
