//! Config overrides as the `key=toml` entries that the CLI takes.

use std::ffi::OsString;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::options::Overrides;

/// Later entries win.
#[derive(Default)]
pub(super) struct Config(Vec<String>);

impl Config {
    pub(super) fn extend(&mut self, overrides: &Overrides) -> Result<()> {
        for (key, value) in &overrides.config {
            if key.split('.').any(|part| part.trim().is_empty()) || key.contains('=') {
                return Err(Error::invalid_input(format!(
                    "the config key {key:?} is not a dotted path"
                )));
            }
            self.set(key, value)?;
        }
        for entry in &overrides.raw_config {
            if entry
                .split_once('=')
                .is_none_or(|(key, _)| key.trim().is_empty())
            {
                return Err(Error::invalid_input(
                    "a config override must have the form key=value",
                ));
            }
            self.0.push(entry.clone());
        }
        Ok(())
    }

    pub(super) fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        match value {
            // The CLI splits a path at every dot, so a table with such keys has to go whole.
            Value::Object(table) if !table.is_empty() && table.keys().all(|name| is_bare(name)) => {
                table
                    .iter()
                    .try_for_each(|(name, value)| self.set(&format!("{key}.{name}"), value))
            }
            _ => {
                let toml = toml::Value::try_from(value).map_err(|_| {
                    Error::invalid_input(format!(
                        "the config value of {key:?} holds a null or too large a number"
                    ))
                })?;
                self.0.push(format!("{key}={toml}"));
                Ok(())
            }
        }
    }

    /// The only use of the flag, which 0.177 calls deprecated.
    pub(super) fn into_args(self) -> impl Iterator<Item = OsString> {
        self.0
            .into_iter()
            .map(|entry| format!("--config={entry}").into())
    }
}

fn is_bare(key: &str) -> bool {
    !key.is_empty()
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
