//! Config overrides as the `key=toml` entries that the CLI takes.

use serde_json::Value;

use super::args::check_text;
use crate::error::{Error, Result};
use crate::options::Overrides;
use crate::secrets::shorten;

/// How much of a key an error quotes.
const KEY_CHARS: usize = 100;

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
            check_key(key)?;
            self.set(key, value)?;
        }
        for entry in &overrides.raw_config {
            let (key, value) = split_entry(entry)?;
            self.push(key, value)?;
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
        self.push(key, &toml.to_string())
    }

    fn push(&mut self, key: &str, value: &str) -> Result<()> {
        // 0.177 calls this flag deprecated. It is used nowhere else.
        let argument = format!("--config={key}={value}");
        check_text(argument.as_ref(), || {
            format!("the config value of {:?}", shorten(key, KEY_CHARS))
        })?;
        self.0.push(argument);
        Ok(())
    }

    pub(super) fn into_arguments(self) -> Vec<String> {
        self.0
    }
}

fn split_entry(entry: &str) -> Result<(&str, &str)> {
    match entry.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            check_key(key)?;
            Ok((key, value))
        }
        _ => Err(Error::invalid_input(
            "a config override must have the form key=value",
        )),
    }
}

/// The CLI splits a key at every dot and takes quotes as part of a name, so it would set another
/// entry than the one that was meant.
fn check_key(key: &str) -> Result<()> {
    let is_quoted = |part: &str| part.trim_start().starts_with(['"', '\'']);
    if key.split('.').any(is_quoted) {
        return Err(Error::invalid_input(format!(
            "the config key `{}` has a quoted part, which codex would misread: move that part \
             into the value as a table, such as projects={{\"/a.b\"={{trust_level=\"trusted\"}}}}",
            shorten(key, KEY_CHARS)
        )));
    }
    Ok(())
}

fn is_bare(key: &str) -> bool {
    !key.is_empty()
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
