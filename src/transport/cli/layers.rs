//! The tables from which the CLI builds its config.
//!
//! To ask the CLI takes a process, which is too much for each turn. So its files are read here in
//! the same order. One that cannot be read or parsed counts as empty, because the CLI will say what
//! is wrong with it.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::home::read_file;
use super::project::Project;

const SYSTEM_CONFIG: &str = "/etc/codex/config.toml";
/// An administrator's settings, which win over the command line.
pub(super) const MANAGED_CONFIG: &str = "/etc/codex/managed_config.toml";

/// The flags of the CLI that bear on which files it reads and which provider it uses.
#[derive(Default)]
pub(in crate::transport) struct ConfigFlags<'a> {
    pub(in crate::transport) profile: Option<&'a str>,
    pub(in crate::transport) local_provider: Option<&'a str>,
    pub(in crate::transport) oss: bool,
    pub(in crate::transport) ignore_user_config: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::transport) enum Origin {
    /// The system's or the user's file, or a profile's.
    Machine,
    Project,
    CommandLine,
    Managed,
}

/// Later layers win.
#[derive(Default)]
pub(in crate::transport) struct Layers(Vec<(Origin, Table)>);

impl Layers {
    pub(super) fn read(
        flags: &ConfigFlags<'_>,
        home: Option<&Path>,
        command_line: &Table,
        working_directory: &Path,
    ) -> Self {
        let mut layers = Self::default();
        layers.add_file(Origin::Machine, Path::new(SYSTEM_CONFIG));
        if let Some(home) = home
            && !flags.ignore_user_config
        {
            layers.add_file(Origin::Machine, &home.join("config.toml"));
            if let Some(name) = flags.profile {
                layers.add_file(Origin::Machine, &home.join(format!("{name}.config.toml")));
            }
        }
        layers.add(Origin::CommandLine, command_line.clone());
        layers.add_file(Origin::Managed, Path::new(MANAGED_CONFIG));

        for folder in layers.project_folders(working_directory) {
            layers.add_file(Origin::Project, &folder.join("config.toml"));
        }
        layers
    }

    /// The `.codex` folders that the CLI heeds in that directory.
    pub(in crate::transport) fn project_folders(&self, working_directory: &Path) -> Vec<PathBuf> {
        // Without any trusted project, there is no need to look at the working directory.
        if self.setting(&["projects"]).is_none() {
            return Vec::new();
        }
        Project::containing(working_directory).config_folders(|folder| self.trust_level(folder))
    }

    pub(in crate::transport) fn add(&mut self, origin: Origin, table: Table) {
        let place = self.0.partition_point(|(earlier, _)| *earlier <= origin);
        self.0.insert(place, (origin, table));
    }

    fn add_file(&mut self, origin: Origin, path: &Path) {
        if let Some(Ok(mut table)) = read_file(path).map(|text| text.parse()) {
            resolve_writable_roots(&mut table, path.parent().unwrap_or(path));
            self.add(origin, table);
        }
    }

    pub(super) fn tables(&self) -> impl DoubleEndedIterator<Item = &Table> {
        self.0.iter().map(|(_, table)| table)
    }

    pub(super) fn tables_from(
        &self,
        is_wanted: impl Fn(Origin) -> bool,
    ) -> impl DoubleEndedIterator<Item = &Table> {
        let wanted = self.0.iter().filter(move |(origin, _)| is_wanted(*origin));
        wanted.map(|(_, table)| table)
    }

    /// The entry in effect at this path.
    pub(in crate::transport) fn setting(&self, path: &[&str]) -> Option<&Value> {
        self.tables().rev().find_map(|table| value_at(table, path))
    }

    /// The entries of the table at this path, from all layers. Later ones win.
    pub(in crate::transport) fn entries<'a>(
        &'a self,
        path: &[&str],
    ) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let tables = self
            .tables()
            .filter_map(|it| value_at(it, path)?.as_table());
        tables.flatten()
    }

    /// Whether the user has marked that very folder as `trusted` or as `untrusted`.
    pub(in crate::transport) fn trust_level(&self, folder: &Path) -> Option<&str> {
        self.setting(&["projects", folder.to_str()?, "trust_level"])?
            .as_str()
    }
}

pub(super) fn value_at<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (&first, rest) = path.split_first()?;
    let mut value = table.get(first)?;
    for name in rest {
        value = value.get(name)?;
    }
    Some(value)
}

/// A relative path in a file starts at that file's folder.
fn resolve_writable_roots(table: &mut Table, folder: &Path) {
    let sandbox = table.get_mut("sandbox_workspace_write");
    let roots = sandbox.and_then(|it| it.get_mut("writable_roots")?.as_array_mut());
    for root in roots.into_iter().flatten() {
        if let Value::String(path) = root
            && !path.starts_with('~')
        {
            let absolute: PathBuf = folder.join(&path);
            *path = absolute.to_string_lossy().into_owned();
        }
    }
}
