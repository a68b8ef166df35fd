//! Finds a changed file for whose sake the set-up would make something else of a commit than of the base.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::install_inputs::{install_the_same, is_install_input};
use super::scripts_of_check::{files_behind, scripts_of, words_of};
use crate::Result;
use crate::tasks::git::{Change, ObjectId, Repository};
use crate::tasks::spec::{Globs, join_within};
use crate::tasks::work::candidate::Candidate;
use crate::tasks::workspace::Worktree;

/// A package manager runs these scripts of a `package.json` when it installs.
const INSTALL_SCRIPTS: [&str; 2] = ["install", "prepare"];

pub(super) async fn changed_input(
    candidate: &Candidate<'_>,
    worktree: &Worktree,
    change: &Change,
) -> Result<Option<String>> {
    let (site, keys) = (candidate.site()?, &candidate.job.task.keys);
    let (repository, base) = (&site.repository, &change.base);
    let files = repository.files_changed(base, &change.commit).await?;
    if files.is_empty() {
        return Ok(None);
    }
    let globs = Globs::new(&keys.setup_input, &site.subfolder);
    let setup = keys.setup.as_deref().unwrap_or_default();
    let named = files_named_by(setup, &site.subfolder, repository, base).await?;
    let traces = worktree.traces_of_setup(&files).await?;

    for file in files {
        let path = Path::new(&file);
        let counts = if globs.matches(path) {
            true
        } else if is_install_input(&file) {
            let old = repository.read_file(base, path).await?;
            let new = repository.read_file(&change.commit, path).await?;
            !install_the_same(&file, &old.unwrap_or_default(), &new.unwrap_or_default())
        } else {
            named.contains(path) || traces.written.contains(path)
        };
        if counts {
            return Ok(Some(file));
        }
    }
    for (original, copies) in &traces.copies {
        let is_installed = !is_install_input(&original.to_string_lossy())
            && repository
                .read_file(base, original)
                .await?
                .is_some_and(|text| is_text_of_any(&text, copies));
        if is_installed {
            let package = original
                .parent()
                .filter(|_| original.ends_with("__init__.py"));
            return Ok(Some(package.unwrap_or(original).display().to_string()));
        }
    }
    Ok(None)
}

fn is_text_of_any(text: &[u8], files: &[PathBuf]) -> bool {
    let has_length = |file: &&PathBuf| {
        file.symlink_metadata()
            .is_ok_and(|it| it.is_file() && it.len() == text.len() as u64)
    };
    files
        .iter()
        .filter(has_length)
        .any(|file| fs::read(file).is_ok_and(|it| it == text))
}

/// The files that the set-up's command names or runs, also by way of a `package.json` or a list of requirements.
async fn files_named_by(
    setup: &str,
    subfolder: &Path,
    repository: &Repository,
    base: &ObjectId,
) -> Result<BTreeSet<PathBuf>> {
    let mut named: BTreeSet<_> = words_of(setup)
        .filter_map(|word| join_within(subfolder, &word))
        .collect();
    for script in scripts_of(setup, subfolder) {
        if let Some(name) = &script.package_script {
            let manifest = repository.read_file(base, &script.file).await?;
            let manifest: Value =
                serde_json::from_slice(&manifest.unwrap_or_default()).unwrap_or_default();
            for name in [name.as_str()].into_iter().chain(INSTALL_SCRIPTS) {
                named.extend(files_behind(name, &manifest, &script.file));
            }
        }
        named.insert(script.file);
    }

    let is_list = |path: &PathBuf| path.extension().is_some_and(|it| it == "txt" || it == "in");
    let mut unread: Vec<_> = named.iter().filter(|it| is_list(it)).cloned().collect();
    while let Some(list) = unread.pop() {
        let text = repository.read_file(base, &list).await?.unwrap_or_default();
        for inner in lists_named_in(&String::from_utf8_lossy(&text), &list) {
            unread.extend(named.insert(inner.clone()).then_some(inner));
        }
    }
    Ok(named)
}

/// The other lists that a list of pip's requirements takes in.
fn lists_named_in(text: &str, list: &Path) -> Vec<PathBuf> {
    let name_in = |line: &str| {
        let flags = ["--requirement", "--constraint", "-r", "-c"];
        let rest = flags
            .iter()
            .find_map(|flag| line.trim().strip_prefix(flag))?;
        join_within(
            list.parent()?,
            rest.trim_start_matches('=').split_whitespace().next()?,
        )
    };
    text.lines().filter_map(name_in).collect()
}
