//! Config overrides as the `key=toml` entries that the CLI takes.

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
        // A table is set entry by entry, so that its siblings in the user's config stay. The CLI
        // splits a path at every dot, so a table with such keys has to go whole.
        if let Value::Object(table) = value
            && !table.is_empty()
            && table.keys().all(|name| is_bare(name))
        {
            for (name, value) in table {
                self.set(&format!("{key}.{name}"), value)?;
            }
            return Ok(());
        }
        let Ok(toml) = toml::Value::try_from(value) else {
            let message = format!("the config value of {key:?} holds a null or too large a number");
            return Err(Error::invalid_input(message));
        };
        self.0.push(format!("{key}={toml}"));
        Ok(())
    }

    pub(super) fn into_entries(self) -> Vec<String> {
        self.0
    }
}

fn is_bare(key: &str) -> bool {
    !key.is_empty()
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
