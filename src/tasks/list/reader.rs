//! The public face of lists, and the choice of a reader for each form.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::added::Addition;
use super::builder::ListBuilder;
use super::defaults::{Defaults, Templates};
use super::files::{read_folder, read_glob};
use super::json::{read_json_array, read_json_objects};
use super::lines::read_prompts;
use super::table::read_table;
use super::template::Template;
use super::text::{read_prompt_file, read_text};
use crate::tasks::error::{Error, Result};
use crate::tasks::spec::Task;

/// Makes [`Task`]s of a file, a folder or a glob. What is set here holds for each task that does
/// not set the same key itself.
///
/// A template has `{column}` for a row's value, and `{{` and `}}` for braces. `{name}` is the
/// task's name, unless there is such a column.
///
/// ```no_run
/// # use codex_supervisor::tasks::ListReader;
/// let tasks = ListReader::new()
///     .name("{id}")
///     .prompt("Move {path} to the new logger.")
///     .worktree(true)
///     .check("cargo test -p {id}")
///     .read("packages.csv")?;
/// # Ok::<(), codex_supervisor::tasks::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListReader {
    pub(super) defaults: Defaults,
}

impl ListReader {
    /// A reader with no templates.
    pub fn new() -> Self {
        Self::default()
    }

    /// A template for the prompt.
    pub fn prompt(mut self, template: impl Into<String>) -> Self {
        self.defaults.prompt = Some(template.into());
        self
    }

    /// As [`prompt`](Self::prompt), with the text of a file. It blocks.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the file cannot be read, is blank or is not UTF-8.
    pub fn prompt_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let template =
            read_prompt_file(path).with_context(|| format!("cannot use the prompt file {path:?}"));
        Ok(self.prompt(template.map_err(Error::refused)?))
    }

    /// A template for the name, which replaces a row's own. A row with neither is `task-N`.
    pub fn name(mut self, template: impl Into<String>) -> Self {
        self.defaults.name = Some(template.into());
        self
    }

    /// A template for [`Task::branch`].
    pub fn branch(mut self, template: impl Into<String>) -> Self {
        self.defaults.branch = Some(template.into());
        self
    }

    /// A template for [`Task::setup`]. Values are quoted for the shell, and `${VAR}` is left alone.
    pub fn setup(mut self, template: impl Into<String>) -> Self {
        self.defaults.setup = Some(template.into());
        self
    }

    /// A template for [`Task::check`]. Values are quoted for the shell, and `${VAR}` is left alone.
    pub fn check(mut self, template: impl Into<String>) -> Self {
        self.defaults.check = Some(template.into());
        self
    }

    /// A template for [`Task::only_if`]. Values are quoted for the shell.
    pub fn only_if(mut self, template: impl Into<String>) -> Self {
        self.defaults.condition = Some(template.into());
        self
    }

    /// A template for [`Task::fix`]. Values are quoted for the shell.
    pub fn fix(mut self, template: impl Into<String>) -> Self {
        self.defaults.fix = Some(template.into());
        self
    }

    /// A template for [`Task::commit_message`]. It can have columns too, and a column named `summary`
    /// leaves `{answer}` for the agent's.
    pub fn commit_message(mut self, template: impl Into<String>) -> Self {
        self.defaults.commit_message = Some(template.into());
        self
    }

    /// The check that it gives the tasks, unless that has a placeholder.
    pub(crate) fn plain_check(&self) -> Option<String> {
        let template = Template::shell("", self.defaults.check.as_ref()?).ok()?;
        template.expand(|_| None).ok()
    }

    pub(crate) fn has_check(&self) -> bool {
        self.defaults.check.is_some()
    }

    /// One more template for [`Task::protect`]. A value in it is no pattern.
    pub fn protect(mut self, template: impl Into<String>) -> Self {
        self.defaults.protect.push(template.into());
        self
    }

    /// One more template for [`Task::scope`]. A value in it is no pattern.
    pub fn scope(mut self, template: impl Into<String>) -> Self {
        self.defaults.scope.push(template.into());
        self
    }

    /// One more template for [`Task::unprotect`]. A value in it is no pattern.
    pub fn unprotect(mut self, template: impl Into<String>) -> Self {
        self.defaults.unprotect.push(template.into());
        self
    }

    /// See [`Task::cache`].
    pub fn cache(mut self, glob: impl Into<String>) -> Self {
        self.defaults.cache.push(glob.into());
        self
    }

    /// See [`Task::setup_input`].
    pub fn setup_input(mut self, glob: impl Into<String>) -> Self {
        self.defaults.setup_input.push(glob.into());
        self
    }

    /// See [`Task::max_file_mib`].
    pub fn max_file_mib(mut self, mib: u64) -> Self {
        self.defaults.max_file_mib = Some(mib);
        self
    }

    /// See [`Task::max_new_files`].
    pub fn max_new_files(mut self, count: usize) -> Self {
        self.defaults.max_new_files = Some(count);
        self
    }

    /// See [`Task::worktree`].
    pub fn worktree(mut self, has_worktree: bool) -> Self {
        self.defaults.has_worktree = has_worktree;
        self
    }

    /// See [`Task::require_change`].
    pub fn require_change(mut self, is_required: bool) -> Self {
        self.defaults.requires_change = is_required;
        self
    }

    /// See [`Task::check_rounds`].
    pub fn check_rounds(mut self, rounds: u32) -> Self {
        self.defaults.check_rounds = Some(rounds);
        self
    }

    /// See [`Task::check_timeout`].
    pub fn check_timeout(mut self, timeout: Duration) -> Self {
        self.defaults.check_timeout = Some(timeout);
        self
    }

    /// Reads JSON Lines or a JSON array, also one inside an object; a table in a `.csv` or `.tsv` file; one prompt a line in a
    /// `.txt` file, or on stdin for `-`; or a folder of `.md` files with one prompt each.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`], with up to 20 problems and their lines.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<Task>> {
        let path = path.as_ref();
        let source = name_of(path);
        self.build(&source, |list| read_path(path, &source, list))
    }

    /// Makes a task for each path that matches the glob, in order, with the column `path`. That is
    /// the path as an agent in `working_directory` would write it. With
    /// [worktrees](Self::worktree), matches that Git does not track are skipped.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`], also if nothing matches or there is no [`prompt`](Self::prompt).
    pub fn each(&self, glob: &str, working_directory: impl AsRef<Path>) -> Result<Vec<Task>> {
        self.build("ListReader::each", |list| {
            ensure!(
                self.defaults.prompt.is_some(),
                "ListReader::each needs ListReader::prompt, with {{path}} in it"
            );
            read_glob(glob, working_directory.as_ref(), list)
        })
    }

    fn build(
        &self,
        source: &str,
        add_rows: impl FnOnce(&mut ListBuilder<'_>) -> anyhow::Result<()>,
    ) -> Result<Vec<Task>> {
        let templates = Templates::parse(&self.defaults).map_err(Error::refused)?;
        let mut list = ListBuilder::new(&self.defaults, &templates, source);
        add_rows(&mut list).map_err(Error::refused)?;
        list.finish().map_err(Error::refused)
    }
}

impl ListReader {
    /// Checks a list as [`read`](Self::read) does, and returns the name and the row of each task.
    pub(crate) fn read_rows(
        &self,
        path: &Path,
        earlier_rows: usize,
    ) -> anyhow::Result<Vec<(String, String)>> {
        let templates = Templates::parse(&self.defaults)?;
        let source = name_of(path);
        let mut list = ListBuilder::new(&self.defaults, &templates, &source);
        list.addition = Some(Addition {
            earlier_rows,
            rows: Vec::new(),
        });
        read_path(path, &source, &mut list)?;
        list.finish()?;
        Ok(list
            .addition
            .map(|addition| addition.rows)
            .unwrap_or_default())
    }

    /// The task of a row from [`read_rows`](Self::read_rows).
    pub(crate) fn task_of_row(&self, row: &str) -> anyhow::Result<Task> {
        let mut templates = Templates::parse(&self.defaults)?;
        templates.name = None;
        ListBuilder::new(&self.defaults, &templates, "an added task")
            .task_of(serde_json::from_str(row)?)
    }
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") {
        return "stdin".to_owned();
    }
    path.display().to_string()
}

fn read_path(path: &Path, source: &str, list: &mut ListBuilder<'_>) -> anyhow::Result<()> {
    if path == Path::new("-") {
        let text = read_text(io::stdin()).context("cannot read stdin")?;
        // Plain prompts have no other column, so a template that needs one is meant for JSON.
        let needs_columns = !list.templates.are_served_by(|name| name == "prompt");
        return match text.trim_start().chars().next() {
            Some('[') if needs_columns => read_json_array(&text, &text, list),
            Some('{') if needs_columns => read_json_objects(&text, list),
            _ => read_prompts(&text, list),
        };
    }
    if path.is_dir() {
        return read_folder(path, list);
    }
    let cannot_read = || format!("cannot read {source}");
    let file = File::open(path).with_context(cannot_read)?;
    let text = read_text(file).with_context(cannot_read)?;
    let text = text.trim_start_matches('\u{feff}');

    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match (extension.to_str(), text.trim_start().chars().next()) {
        (Some("txt"), _) => read_prompts(text, list),
        (_, Some('{')) => read_json_objects(text, list),
        (Some("csv" | "tsv"), _) => read_table(text, source, list),
        (_, Some('[')) => read_json_array(text, text, list),
        _ => read_json_objects(text, list),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The tests are built with `preserve_order`, under which even a parsed schema keeps its order.
    // Only the spaces show that this one would keep it in any build.
    #[test]
    fn a_schema_is_sent_exactly_as_it_was_written() {
        let schema = r#"{ "type": "object",  "properties": {"b": {}, "a": {}} }"#;
        let line = format!(r#"{{"name": "t", "prompt": "p", "output-schema": {schema}}}"#);
        for reader in [ListReader::new(), ListReader::new().check("true")] {
            let tasks = reader.build("list", |list| read_json_objects(&line, list));
            let sent = tasks.unwrap()[0].parsed_schema().unwrap().unwrap();
            assert_eq!(sent.to_string(), schema);
        }
    }
}
