//! Config overrides as the `key=toml` entries that the CLI takes.

use serde_json::Value;
use toml::Table;

use super::text::check_text;
use crate::error::{Error, Result};
use crate::options::Overrides;
use crate::secrets::shorten;

/// How much of a key an error quotes.
const KEY_CHARS: usize = 100;
/// Each part of a key nests a table, and tables are copied and dropped by recursion.
const MAX_KEY_PARTS: usize = 64;

/// Later entries win.
#[derive(Default)]
pub(in crate::transport) struct Config {
    arguments: Vec<String>,
    /// What the CLI makes of the entries.
    table: Table,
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
            let (key, value) = split_entry(entry)?;
            self.push(key, value)?;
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
        // 0.177 calls this flag deprecated. It is used nowhere else.
        let argument = format!("--config={key}={value}");
        check_text(argument.as_ref(), || {
            format!("the config value of {:?}", shorten(key, KEY_CHARS))
        })?;
        self.arguments.push(argument);
        self.record(key, value);
        Ok(())
    }

    /// Sets the entry at `path` in the table `root`. The names may hold any character.
    pub(in crate::transport) fn set_text(
        &mut self,
        root: &str,
        path: &[&str],
        text: &str,
    ) -> Result<()> {
        if path.iter().all(|name| is_bare(name)) {
            return self.set(&format!("{root}.{}", path.join(".")), &text.into());
        }
        // Only a whole table can carry such a name. It replaces the earlier entries under `root`,
        // so it has to repeat them.
        let earlier = self.table.get(root).and_then(toml::Value::as_table);
        let mut table = earlier.cloned().unwrap_or_default();
        insert(&mut table, path, text.into());
        self.push(root, &toml::Value::Table(table).to_string())
    }

    /// Takes account of an entry that reaches the CLI among the user's extra arguments.
    pub(in crate::transport) fn record_extra(&mut self, entry: &str) -> Result<()> {
        let (key, value) = split_entry(entry)?;
        self.record(key, value);
        Ok(())
    }

    fn record(&mut self, key: &str, value: &str) {
        let value = value.trim();
        // The CLI takes what is not TOML as text, without any quotes around it.
        let value = value
            .parse()
            .unwrap_or_else(|_| toml::Value::from(value.trim_matches(['"', '\''])));
        let path: Vec<_> = key.trim().split('.').collect();
        insert(&mut self.table, &path, value);
    }

    pub(in crate::transport) fn table(&self) -> &Table {
        &self.table
    }

    pub(in crate::transport) fn into_arguments(self) -> Vec<String> {
        self.arguments
    }

    /// Takes out the entries under these top-level keys.
    #[cfg(feature = "app-server")]
    pub(in crate::transport) fn split_off(&mut self, roots: &[&str]) -> Table {
        self.arguments.retain(|argument| {
            let entry = argument.trim_start_matches("--config=").trim_start();
            let root = entry.split(['.', '=']).next().unwrap_or_default();
            !roots.contains(&root.trim_end())
        });
        roots
            .iter()
            .filter_map(|&root| self.table.remove_entry(root))
            .collect()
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
