//! Config overrides as the `key=toml` entries that the CLI takes.

use std::mem;

use serde_json::{Value, json};
use toml::Table;

use super::layers::value_at;
use super::text::check_text;
use crate::error::{Error, Result};
use crate::options::Overrides;
use crate::secrets::{secret_entries, shorten};

/// How much of a key an error quotes.
const KEY_CHARS: usize = 100;
/// Each part of a key nests a table, and tables are copied and dropped by recursion.
const MAX_KEY_PARTS: usize = 64;

/// Later entries win.
#[derive(Default)]
pub(in crate::transport) struct Config {
    /// Each has a dotted key and the text of its value.
    entries: Vec<(String, String)>,
    /// What the CLI makes of the entries.
    table: Table,
}

/// A secret that has been taken out of the entries.
pub(super) struct TakenSecret {
    pub(super) path: Vec<String>,
    pub(super) text: String,
}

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
            self.push_entry(entry)?;
        }
        Ok(())
    }

    pub(in crate::transport) fn set(&mut self, key: &str, value: &Value) -> Result<()> {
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
        check_text(argument(key, value).as_ref(), || {
            format!("the config value of {:?}", shorten(key, KEY_CHARS))
        })?;
        self.entries.push((key.to_owned(), value.to_owned()));
        self.record(key, value);
        Ok(())
    }

    /// Sets the entry at `path`, whose names may hold any character but for the first.
    pub(in crate::transport) fn set_at(&mut self, path: &[&str], value: toml::Value) -> Result<()> {
        let bare_names = path.iter().take_while(|name| is_bare(name)).count();
        let (key, rest) = path.split_at(bare_names);
        if rest.is_empty() {
            return self.push(&key.join("."), &value.to_string());
        }
        // Only a whole table can carry such a name. It replaces the earlier entries under its key,
        // so it has to repeat them.
        let earlier = value_at(&self.table, key).and_then(toml::Value::as_table);
        let mut table = earlier.cloned().unwrap_or_default();
        insert(&mut table, rest, value);
        self.push(&key.join("."), &toml::Value::Table(table).to_string())
    }

    /// Takes whatever is at `path` out of all entries.
    pub(in crate::transport) fn remove(&mut self, path: &[&str]) {
        remove(&mut self.table, path);
        for (key, text) in mem::take(&mut self.entries) {
            let key_path = path_of(&key);
            if key_path.starts_with(path) {
                continue;
            }
            if let Some(rest) = path.strip_prefix(&key_path[..])
                && let toml::Value::Table(mut table) = parse(&text)
            {
                remove(&mut table, rest);
                self.entries
                    .push((key, toml::Value::Table(table).to_string()));
            } else {
                self.entries.push((key, text));
            }
        }
    }

    /// Takes out every secret, but for those under these top-level keys. One that a later entry has
    /// replaced is not returned.
    pub(super) fn take_secrets(&mut self, except_roots: &[&str]) -> Result<Vec<TakenSecret>> {
        let mut secrets = Vec::new();
        for (key, value) in &self.table {
            if except_roots.contains(&key.as_str()) {
                continue;
            }
            for entry in secret_entries(key, &json!(value)) {
                secrets.push(TakenSecret {
                    path: entry.path.iter().map(|name| name.to_string()).collect(),
                    text: entry.text.to_owned(),
                });
            }
        }
        for secret in &secrets {
            self.remove(&Vec::from_iter(secret.path.iter().map(String::as_str)));
        }
        self.leave_out_replaced_secrets(except_roots)?;
        Ok(secrets)
    }

    fn leave_out_replaced_secrets(&mut self, except_roots: &[&str]) -> Result<()> {
        for (key, text) in self.entries.clone() {
            for entry in secret_entries(&key, &json!(parse(&text))) {
                if except_roots.contains(&entry.path[0]) {
                    continue;
                }
                let replacement = value_at(&self.table, &entry.path).cloned();
                self.remove(&entry.path);
                if let Some(value) = replacement {
                    self.set_at(&entry.path, value)?;
                }
            }
        }
        Ok(())
    }

    /// Adds an entry that is written as `key=toml`.
    pub(in crate::transport) fn push_entry(&mut self, entry: &str) -> Result<()> {
        let (key, value) = split_entry(entry)?;
        self.push(key, value)
    }

    /// Takes account of such an entry that reaches the CLI in another way.
    pub(super) fn record_entry(&mut self, entry: &str) -> Result<()> {
        let (key, value) = split_entry(entry)?;
        self.record(key, value);
        Ok(())
    }

    pub(super) fn has_secret(entry: &str) -> bool {
        let (key, value) = entry.split_once('=').unwrap_or_default();
        !secret_entries(key, &json!(parse(value))).is_empty()
    }

    fn record(&mut self, key: &str, value: &str) {
        insert(&mut self.table, &path_of(key), parse(value));
    }

    pub(in crate::transport) fn table(&self) -> &Table {
        &self.table
    }

    pub(in crate::transport) fn into_arguments(self) -> Vec<String> {
        let entries = self.entries.iter();
        entries.map(|(key, value)| argument(key, value)).collect()
    }

    /// Takes out the entries under these top-level keys.
    #[cfg(feature = "app-server")]
    pub(in crate::transport) fn split_off(&mut self, roots: &[&str]) -> Table {
        self.entries
            .retain(|(key, _)| !roots.contains(&path_of(key)[0].trim_end()));
        roots
            .iter()
            .filter_map(|&root| self.table.remove_entry(root))
            .collect()
    }
}

fn argument(key: &str, value: &str) -> String {
    // 0.177 calls this flag deprecated. It is used nowhere else.
    format!("--config={key}={value}")
}

fn path_of(key: &str) -> Vec<&str> {
    key.trim().split('.').collect()
}

/// The CLI takes what is not TOML as text, without any quotes around it.
fn parse(value: &str) -> toml::Value {
    let value = value.trim();
    let as_text = |_| toml::Value::from(value.trim_matches(['"', '\'']));
    value.parse().unwrap_or_else(as_text)
}

fn remove(table: &mut Table, path: &[&str]) {
    match path {
        [] => {}
        [name] => drop(table.remove(*name)),
        [name, rest @ ..] => {
            if let Some(toml::Value::Table(child)) = table.get_mut(*name) {
                remove(child, rest);
            }
        }
    }
}

/// Replaces the entry at `path`, and whatever on the way to it is not a table.
fn insert(table: &mut Table, path: &[&str], value: toml::Value) {
    let Some((&name, rest)) = path.split_first() else {
        return;
    };
    if rest.is_empty() {
        table.insert(name.to_owned(), value);
        return;
    }
    let mut child = match table.remove(name) {
        Some(toml::Value::Table(child)) => child,
        _ => Table::new(),
    };
    insert(&mut child, rest, value);
    table.insert(name.to_owned(), child.into());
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

fn check_key(key: &str) -> Result<()> {
    if key.split('.').count() > MAX_KEY_PARTS {
        return Err(Error::invalid_input(format!(
            "the config key {:?} has more than {MAX_KEY_PARTS} parts",
            shorten(key, KEY_CHARS)
        )));
    }
    // The CLI splits a key at every dot and takes quotes as part of a name, so it would set another
    // entry than the one that was meant.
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
