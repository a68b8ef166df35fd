//! Makes tasks of rows, with the templates and defaults that hold for the whole list.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::added::Addition;
use super::defaults::{Defaults, Templates, unknown_column};
use super::key_columns::KeyColumns;
use super::row::{Columns, Row, take_overrides};
use super::template::Template;
use super::text::{MAX_BYTES, check_row_count, read_prompt_file};
use crate::Input;
use crate::tasks::error::Problems;
use crate::tasks::spec::{CheckedSchemas, RowKeys, Task, Timeout};

pub(super) struct ListBuilder<'a> {
    defaults: &'a Defaults,
    pub(super) templates: &'a Templates,
    /// It names the list in errors.
    pub(super) source: &'a str,
    key_columns: KeyColumns,
    tasks: Vec<Task>,
    rows: usize,
    problems: Problems,
    places_by_name: HashMap<String, String>,
    // These two keep a warning from being given for every row.
    seen_columns: HashSet<String>,
    blank_columns: HashSet<String>,
    schemas: CheckedSchemas,
    /// Each task keeps its own copy of what a prompt file or a template gives.
    added_bytes: usize,
    has_used_prompt_template: bool,
    /// It is there if the rows are to be added to a run.
    pub(super) addition: Option<Addition>,
}

impl<'a> ListBuilder<'a> {
    pub(super) fn new(defaults: &'a Defaults, templates: &'a Templates, source: &'a str) -> Self {
        Self {
            defaults,
            templates,
            source,
            key_columns: KeyColumns::default(),
            tasks: Vec::new(),
            rows: 0,
            problems: Problems::default(),
            places_by_name: HashMap::new(),
            seen_columns: HashSet::new(),
            blank_columns: HashSet::new(),
            schemas: CheckedSchemas::default(),
            added_bytes: 0,
            has_used_prompt_template: false,
            addition: None,
        }
    }

    /// It fails only once there is no point in reading on.
    pub(super) fn add_line(&mut self, line: usize, row: Result<Row>) -> Result<()> {
        self.add(format!("line {line}"), Some(line), row)
    }

    /// As [`add_line`](Self::add_line), for a row that stands for a file.
    pub(super) fn add_file(&mut self, path: &str, row: Result<Row>) -> Result<()> {
        self.add(format!("the file {path:?}"), None, row)
    }

    pub(super) fn row_of_cells(&self, columns: Columns) -> Result<Row> {
        Row::from_cells(columns, |name| self.is_data(name))
    }

    /// Whether a column with a key's name sets no key in this list.
    pub(super) fn is_data(&self, column: &str) -> bool {
        self.key_columns.is_data(column, self.templates)
    }

    pub(super) fn set_key_columns(&mut self, columns: KeyColumns) {
        for note in columns.notes() {
            tracing::info!("{}: {note}", self.source);
        }
        self.key_columns = columns;
    }

    pub(super) fn check_columns(&self, columns: &[String]) -> Result<()> {
        // Added rows may have keys in place of some templates, so each is left to be checked by itself.
        if self.addition.is_some() {
            return Ok(());
        }
        self.templates
            .check_columns(columns)
            .context(self.source.to_owned())
    }

    pub(super) fn has_worktrees(&self) -> bool {
        self.defaults.has_worktree
    }

    pub(super) fn count_bytes(&mut self, text: &str) {
        self.added_bytes += text.len();
    }

    fn add(&mut self, place: String, line: Option<usize>, row: Result<Row>) -> Result<()> {
        self.rows += 1;
        check_row_count(self.rows, self.source)?;
        let source = self.source;
        match row.and_then(|row| self.take(row)) {
            Ok(mut task) => match self.places_by_name.insert(task.name.clone(), place.clone()) {
                Some(earlier) => self.problems.add(format!(
                    "{source}, {place}: the name {:?} is also on {earlier}",
                    task.name
                ))?,
                None => {
                    task.line = line;
                    self.tasks.push(task);
                }
            },
            Err(problem) => self
                .problems
                .add(format!("{source}, {place}: {problem:#}"))?,
        }
        if self.added_bytes > MAX_BYTES {
            self.problems.add(format!(
                "{source}, {place}: the prompt files and templates up to here are larger than {} \
                 MiB together: split the list",
                MAX_BYTES >> 20
            ))?;
            return self.problems.check();
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<Vec<Task>> {
        // The flags were given for the run's own list, so it is no mistake if added rows do not use them.
        let is_addition = self.addition.is_some();
        self.problems.check()?;
        ensure!(!self.tasks.is_empty(), "{} has no tasks", self.source);
        ensure!(
            self.has_used_prompt_template || self.templates.prompt.is_none() || is_addition,
            "ListReader::prompt would not be used, as every task has its own: to add to those, put {{prompt}} in it"
        );
        if let Some(setting) = self.defaults.first_for_worktrees() {
            ensure!(
                is_addition || self.tasks.iter().any(Task::has_worktree),
                "{setting} needs ListReader::worktree"
            );
        }
        Ok(std::mem::take(&mut self.tasks))
    }

    fn take(&mut self, row: Row) -> Result<Task> {
        let copy = self.addition.is_some().then(|| row.clone());
        let task = self.task_of(row)?;
        if let (Some(addition), Some(row)) = (&mut self.addition, copy) {
            addition.keep(row, &task, self.templates)?;
        }
        Ok(task)
    }

    /// Rows are counted, and not lines, so that blank ones make no difference.
    fn default_name(&self) -> String {
        match &self.addition {
            Some(addition) => format!("added-{}", addition.earlier_rows + self.rows),
            None => format!("task-{}", self.rows),
        }
    }

    pub(super) fn task_of(&mut self, row: Row) -> Result<Task> {
        let Row { columns, mut keys } = row;
        let templates = self.templates;
        for column in columns.keys() {
            if self.seen_columns.insert(column.clone())
                && let Some(doubt) = templates.doubt_about(column)
            {
                tracing::warn!("{}: {doubt}", self.source);
            }
        }
        let has_columns =
            |template: &Template| template.columns().all(|name| columns.contains_key(name));
        let name = match (&templates.name, keys.name.take()) {
            // An added row need not have the columns of the run's own list.
            (Some(template), Some(name)) if self.addition.is_some() && !has_columns(template) => {
                name
            }
            (Some(template), _) => self.expand(template, &columns, None)?,
            (None, Some(name)) => name,
            (None, None) => self.default_name(),
        };

        let mut prompts = self.prompts_of(&mut keys, &columns, &name)?.into_iter();
        let mut first = Input::from(prompts.next().unwrap_or_default());
        for image in keys.images.take().unwrap_or_default() {
            first = first.local_image(image);
        }
        let mut task = Task::new(name, first);
        task.inputs.extend(prompts.map(Input::from));

        task.overrides = take_overrides(&mut keys)?;
        task.keys = keys.into_kept();
        self.apply_defaults(&mut task, &columns)?;
        task.validate(&mut self.schemas)?;
        if let Some(schema) = &mut task.keys.output_schema {
            self.schemas.share(schema);
        }
        Ok(task)
    }

    /// Fills in the keys that the row has left out.
    fn apply_defaults(&mut self, task: &mut Task, columns: &Columns) -> Result<()> {
        let (defaults, templates) = (self.defaults, self.templates);
        let keys = &mut task.keys;
        let has_worktree = *keys.worktree.get_or_insert(defaults.has_worktree);
        keys.check_rounds = keys.check_rounds.or(defaults.check_rounds);
        keys.check_timeout = keys.check_timeout.or(defaults.check_timeout.map(Timeout));
        keys.require_change
            .get_or_insert(has_worktree && defaults.requires_change);
        for (key, template, applies) in [
            (&mut keys.branch, &templates.branch, has_worktree),
            (&mut keys.setup, &templates.setup, has_worktree),
            (&mut keys.check, &templates.check, true),
            (&mut keys.r#if, &templates.condition, true),
            (&mut keys.fix, &templates.fix, has_worktree),
            (
                &mut keys.commit_message,
                &templates.commit_message,
                has_worktree,
            ),
        ] {
            if let (None, Some(template), true) = (&key, template, applies) {
                *key = Some(self.expand(template, columns, Some(&task.name))?);
            }
        }
        if !has_worktree {
            return Ok(());
        }
        for (key, templates) in [
            (&mut keys.protect, &templates.protect),
            (&mut keys.scope, &templates.scope),
            (&mut keys.unprotect, &templates.unprotect),
        ] {
            if key.is_none() && !templates.is_empty() {
                let globs = templates
                    .iter()
                    .map(|it| self.expand(it, columns, Some(&task.name)));
                *key = Some(globs.collect::<Result<_>>()?);
            }
        }
        for (key, globs) in [
            (&mut keys.cache, &defaults.cache),
            (&mut keys.setup_input, &defaults.setup_input),
        ] {
            if key.is_none() && !globs.is_empty() {
                *key = Some(globs.clone());
            }
        }
        keys.max_file_mib = keys.max_file_mib.or(defaults.max_file_mib);
        keys.max_new_files = keys.max_new_files.or(defaults.max_new_files);
        Ok(())
    }

    fn prompts_of(
        &mut self,
        keys: &mut RowKeys,
        columns: &Columns,
        name: &str,
    ) -> Result<Vec<String>> {
        let own = (
            keys.prompt.take(),
            keys.prompts.take(),
            keys.prompt_file.take(),
        );
        let prompt = match (own, &self.templates.prompt) {
            ((Some(prompt), None, None), _) => prompt,
            ((None, Some(prompts), None), _) if !prompts.is_empty() => return Ok(prompts),
            ((None, None, Some(path)), _) => {
                let prompt = read_prompt_file(&path)
                    .with_context(|| format!("cannot use the prompt-file {path:?}"))?;
                self.count_bytes(&prompt);
                prompt
            }
            ((None, None, None), Some(template)) => {
                self.has_used_prompt_template = true;
                self.expand(template, columns, Some(name))?
            }
            _ => bail!(
                "a task needs either `prompt`, or `prompt-file`, or a list of `prompts` that is \
                 not empty"
            ),
        };
        Ok(vec![prompt])
    }

    fn expand(
        &mut self,
        template: &Template,
        columns: &Columns,
        task_name: Option<&str>,
    ) -> Result<String> {
        let value_of = |name: &str| match columns.get(name) {
            Some(value) => Some(value.as_str()),
            None if name == "name" => task_name,
            None => None,
        };
        // Such a row is often no task at all, but a total or a footnote.
        if let Some(task) = task_name
            && let Some(blank) = template.columns().find(|name| value_of(name) == Some(""))
            && self.blank_columns.insert(blank.to_owned())
        {
            tracing::warn!(
                "{}: {} has {{{blank}}}, which is blank for the task {task:?}",
                self.source,
                template.setting
            );
        }
        let mut expanded = template
            .expand(value_of)
            .map_err(|name| unknown_column(template, name, columns.keys()));
        if self.addition.is_some() {
            expanded = expanded.context("the templates of the latest run hold for it");
        }
        let expanded = expanded?;
        self.count_bytes(&expanded);
        Ok(expanded)
    }
}
