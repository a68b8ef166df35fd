//! Lists that are made of files: a folder of prompts, or the matches of a glob.

use std::path::Path;
use std::{fs, path};

use anyhow::{Context, Result, ensure};
use glob::MatchOptions;

use super::builder::ListBuilder;
use super::row::Columns;
use super::text::read_prompt_file;
use crate::journal;
use crate::tasks::git::tracked_paths;

/// Each `.md` file is a prompt, and is named after its file.
pub(super) fn read_folder(folder: &Path, list: &mut ListBuilder<'_>) -> Result<()> {
    let names = ["name", "path", "prompt"].map(String::from);
    list.check_columns(&names)?;

    let mut paths = Vec::new();
    let cannot_read = || format!("cannot read {}", folder.display());
    for entry in fs::read_dir(folder).with_context(cannot_read)? {
        let entry = entry.with_context(cannot_read)?;
        let path = entry.path();
        // Editors and archivers leave hidden files such as `._a.md`.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden
            && path
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("md"))
        {
            paths.push(path);
        }
    }
    ensure!(
        !paths.is_empty(),
        "{} is a folder with no .md file in it",
        folder.display()
    );
    paths.sort();

    for path in paths {
        let name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let shown = path.to_string_lossy().into_owned();
        let row = read_prompt_file(&path).and_then(|prompt| {
            list.count_bytes(&prompt);
            let cells = [name, shown.clone(), prompt];
            list.row_of_cells(names.clone().into_iter().zip(cells).collect())
        });
        list.add_file(&shown, row)?;
    }
    Ok(())
}

/// A match inside `working_directory` is given as seen from there, so that it holds in a worktree.
pub(super) fn read_glob(
    pattern: &str,
    working_directory: &Path,
    list: &mut ListBuilder<'_>,
) -> Result<()> {
    list.check_columns(&["path".to_owned()])?;
    let as_in_a_shell = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let working_directory = path::absolute(working_directory)?;
    let mut tracked = None;
    if list.has_worktrees() {
        tracked = tracked_paths(&working_directory).ok();
    }
    let mut has_match = false;
    let mut untracked = 0;
    for path in
        glob::glob_with(pattern, as_in_a_shell).with_context(|| format!("bad glob {pattern:?}"))?
    {
        let path = path?;
        // A state folder has the worktrees of an earlier run, with copies of all files.
        if path
            .ancestors()
            .any(|folder| folder.file_name().is_some() && folder.join(journal::DATABASE).exists())
        {
            continue;
        }
        let absolute = path::absolute(&path)?;
        let seen = match absolute.strip_prefix(&working_directory) {
            Ok(inside) if inside.as_os_str().is_empty() => Path::new("."),
            Ok(inside) => inside,
            Err(_) => &absolute,
        };
        let is_inside = seen.is_relative() && seen != Path::new(".");
        if is_inside && tracked.as_ref().is_some_and(|paths| !paths.contains(seen)) {
            untracked += 1;
            continue;
        }
        has_match = true;
        let text = seen.to_str().context("its name is not UTF-8");
        let row =
            text.and_then(|text| list.row_of_cells(Columns::from([("path".into(), text.into())])));
        list.add_file(&path.to_string_lossy(), row)?;
    }
    if untracked > 0 {
        tracing::warn!(
            "ListReader::each skips the matches that Git does not track, as no worktree has them: {untracked}"
        );
    }
    let hint = if pattern.contains('{') {
        " (braces are not expanded)"
    } else {
        ""
    };
    ensure!(has_match, "no file matches {pattern:?}{hint}");
    Ok(())
}
