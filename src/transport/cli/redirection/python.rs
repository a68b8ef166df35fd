//! Finds the active Python environments that lie outside the user's checkout, but import code from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::places::Places;
use crate::transport::cli::home::read_file;

/// It blocks.
pub(super) fn environments_that_import_checkout<'a>(
    variables: &'a BTreeMap<String, String>,
    places: &Places<'_>,
) -> Vec<&'a Path> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter();
    let named = named.filter_map(|name| variables.get(name)).map(Path::new);
    let entries = variables
        .get("PATH")
        .into_iter()
        .flat_map(|it| it.split(':'));
    let on_path = entries.filter_map(|entry| Path::new(entry).parent());
    let folders = BTreeSet::from_iter(named.chain(on_path));
    let environments = folders.into_iter().filter(|it| is_environment(it));
    environments
        .filter(|it| places.in_copy(it).is_none() && imports_checkout(it, places))
        .collect()
}

fn is_environment(folder: &Path) -> bool {
    folder.is_absolute()
        && (folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists())
}

fn imports_checkout(environment: &Path, places: &Places<'_>) -> bool {
    let versions = entries_of(&environment.join("lib"));
    let versions = versions.filter(|it| name_of(it).starts_with("py"));
    let files = versions.flat_map(|version| entries_of(&version.join("site-packages")));
    let mut texts = files
        .filter(|it| is_of_editable_install(it))
        .filter_map(|it| read_file(&it));
    texts.any(|text| {
        // A path is a line by itself, or a string in Python code.
        let mut parts = text.split(['\n', '\'', '"']);
        parts.any(|part| places.in_copy(Path::new(part.trim())).is_some())
    })
}

fn is_of_editable_install(file: &Path) -> bool {
    let name = name_of(file);
    name.ends_with(".pth")
        || name.ends_with(".egg-link")
        || (name.contains("editable") && name.ends_with(".py"))
}

fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|it| it.to_str())
        .unwrap_or_default()
}

fn entries_of(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
