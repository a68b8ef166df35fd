//! Which of the CLI's variables reach the agent's commands. The config table
//! `shell_environment_policy` decides that, and this adds to what the user has put there.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::config::Config;
use super::layers::Layers;
use crate::error::Result;

const POLICY: &str = "shell_environment_policy";
/// What `inherit = "core"` lets through.
const CORE_VARIABLES: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR",
    "USER",
];
/// What `ignore_default_excludes = false` holds back.
const DEFAULT_EXCLUDES: [&str; 3] = ["*KEY*", "*SECRET*", "*TOKEN*"];
/// The variables by which a turn's processes are recognized.
const MARKS: &str = "CODEX_SUPERVISOR_*";

/// What is to hold for the agent's commands, whatever the user's policy says.
#[derive(Default)]
pub(super) struct CommandEnv {
    /// These variables of the CLI's arrive.
    pub(super) given: BTreeSet<String>,
    /// These have the value here. A secret is hidden by an empty one, which unlike an exclusion
    /// replaces nothing in a config that the host cannot see.
    pub(super) fixed: BTreeMap<String, String>,
}

impl CommandEnv {
    /// `present` has the names of all the CLI's variables.
    pub(super) fn add_to<'a>(
        &'a self,
        config: &mut Config,
        policy: &'a Policy,
        present: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        for (name, value) in &self.fixed {
            config.set_at(&[POLICY, "set", name], value.as_str().into())?;
        }
        let drops_given = self.given.iter().any(|name| !policy.inherits(name));
        if !drops_given && policy.include_only.is_empty() {
            return Ok(());
        }

        // A policy has no way to make an exception, so it is replaced by the list of all that passes.
        let mut names = BTreeSet::from([MARKS]);
        names.extend(present.filter(|name| policy.inherits(name)));
        let set = policy.set.iter().map(String::as_str);
        names.extend(set.filter(|name| policy.includes(name)));
        names.extend(self.given.iter().map(String::as_str));
        let with_values = self.fixed.iter().filter(|(_, value)| !value.is_empty());
        names.extend(with_values.map(|(name, _)| name.as_str()));

        config.remove(&[POLICY, "filters"]);
        config.set_at(&[POLICY, "inherit"], "all".into())?;
        config.set_at(&[POLICY, "ignore_default_excludes"], true.into())?;
        config.set_at(&[POLICY, "exclude"], Value::Array(Vec::new()))?;
        config.set_at(&[POLICY, "include_only"], Vec::from_iter(names).into())
    }
}

/// The policy that the layers come to.
#[derive(Default)]
pub(in crate::transport) struct Policy {
    inherit: Option<String>,
    has_default_excludes: bool,
    exclude: Vec<String>,
    include_only: Vec<String>,
    /// The names of the variables to which it gives a value.
    pub(super) set: BTreeSet<String>,
}

impl Policy {
    pub(in crate::transport) fn of(layers: &Layers) -> Self {
        Self::of_tables(layers.tables())
    }

    /// Whether an administrator's policy, which no entry of ours can change, drops the marks.
    #[cfg(feature = "app-server")]
    pub(in crate::transport) fn must_drop_marks(layers: &Layers) -> bool {
        let managed = layers.tables_from(|origin| origin == super::Origin::Managed);
        !Self::of_tables(managed).includes(MARKS)
    }

    /// The entries `exclude` and `include_only` of the same policy with room for a variable that it
    /// sets. `None` if it has room already.
    #[cfg(feature = "app-server")]
    pub(in crate::transport) fn lists_that_admit(
        mut self,
        name: &str,
    ) -> Option<(Vec<String>, Vec<String>)> {
        if self.includes(name) {
            return None;
        }
        self.include_only.push(name.to_owned());
        Some((self.exclude, self.include_only))
    }

    fn of_tables<'a>(layers: impl Iterator<Item = &'a Table>) -> Self {
        let mut policy = Self::default();
        let mut filters = Table::new();
        for table in layers.filter_map(|layer| layer.get(POLICY)?.as_table()) {
            policy.add_layer(table, &mut filters);
        }
        for (pattern, action) in filters {
            match action.as_str() {
                Some("include") => policy.include_only.push(pattern),
                _ => policy.exclude.push(pattern),
            }
        }
        policy
    }

    /// `filters` is the newer form of the two lists. A layer with one form discards the other.
    fn add_layer(&mut self, table: &Table, filters: &mut Table) {
        if let Some(Value::String(inherit)) = table.get("inherit") {
            self.inherit = Some(inherit.clone());
        }
        if let Some(Value::Boolean(ignores)) = table.get("ignore_default_excludes") {
            self.has_default_excludes = !ignores;
        }
        if let Some(Value::Table(set)) = table.get("set") {
            self.set.extend(set.keys().cloned());
        }
        if let Some(Value::Table(more)) = table.get("filters") {
            filters.extend(more.clone());
            self.exclude.clear();
            self.include_only.clear();
        }
        for (key, list) in [
            ("exclude", &mut self.exclude),
            ("include_only", &mut self.include_only),
        ] {
            if let Some(Value::Array(patterns)) = table.get(key) {
                let patterns = patterns.iter().filter_map(Value::as_str);
                *list = patterns.map(str::to_owned).collect();
                filters.clear();
            }
        }
    }

    /// Whether a variable of the CLI's reaches the commands.
    pub(super) fn inherits(&self, name: &str) -> bool {
        let is_inherited = match self.inherit.as_deref() {
            Some("none") => false,
            Some("core") => CORE_VARIABLES.contains(&name),
            _ => true,
        };
        let is_excluded = matches_any(&self.exclude, name)
            || (self.has_default_excludes && matches_any(&DEFAULT_EXCLUDES, name));
        is_inherited && !is_excluded && self.includes(name)
    }

    /// This filter comes last, so it also applies to what `set` adds.
    fn includes(&self, name: &str) -> bool {
        self.include_only.is_empty() || matches_any(&self.include_only, name)
    }
}

fn matches_any(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().any(|it| matches(it.as_ref(), name))
}

/// In a pattern, `*` stands for any text and `?` for any one letter. Case makes no difference.
fn matches(pattern: &str, name: &str) -> bool {
    let name = name.as_bytes();
    // Whether the pattern so far matches the start of the name, for each length of that start.
    let mut is_match = vec![false; name.len() + 1];
    is_match[0] = true;
    for symbol in pattern.bytes() {
        if symbol == b'*' {
            for length in 1..=name.len() {
                is_match[length] |= is_match[length - 1];
            }
            continue;
        }
        for length in (1..=name.len()).rev() {
            let fits = symbol == b'?' || symbol.eq_ignore_ascii_case(&name[length - 1]);
            is_match[length] = is_match[length - 1] && fits;
        }
        is_match[0] = false;
    }
    is_match[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_layer_discards_the_other_form_of_the_lists() {
        let passing = |layers: &[&str]| {
            let parse = |text| format!("[{POLICY}]\n{text}").parse().unwrap();
            let tables: Vec<Table> = layers.iter().map(parse).collect();
            let policy = Policy::of_tables(tables.iter());
            let names = ["PATH", "MY_TOKEN", "AWS_REGION"].into_iter();
            Vec::from_iter(names.filter(|name| policy.inherits(name))).join(" ")
        };
        let filter = "filters = {'aws_*' = 'exclude'}";
        for (layers, expected) in [
            (&[][..], "PATH MY_TOKEN AWS_REGION"),
            (&["inherit = 'core'"], "PATH"),
            (&["ignore_default_excludes = false"], "PATH AWS_REGION"),
            (&["include_only = ['p?th', '*_*ON']"], "PATH AWS_REGION"),
            (&["exclude = ['PATH']", filter], "PATH MY_TOKEN"),
            (&[filter, "exclude = ['PATH']"], "MY_TOKEN AWS_REGION"),
            (&[filter, "filters = {'*_*' = 'include'}"], "MY_TOKEN"),
        ] {
            assert_eq!(passing(layers), expected, "{layers:?}");
        }
    }
}
