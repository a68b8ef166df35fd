//! Tasks that are added to a run, and kept for later ones.
//!
//! What is kept is each task's row, with its name and prompts settled. Every run applies its own
//! flags to that, as it does to its list. So the flags, which may hold secrets, are not stored.

use std::path::{self, Path};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::builder::{ListBuilder, Templates};
use super::row::Row;
use super::template::Template;
use super::{ListReader, name_of, read_path};
use crate::secrets::{Secrets, secret_entries};
use crate::tasks::spec::Task;

/// As much of a run's reader as it takes to read more rows for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct StoredReader {
    prompt: Option<String>,
    name: Option<String>,
    branch: Option<String>,
    /// Of these two, only the placeholders are kept.
    setup: Option<String>,
    check: Option<String>,
    has_worktree: bool,
}

impl StoredReader {
    pub(crate) fn of(reader: &ListReader, secrets: &Secrets) -> Result<Self> {
        let templates = Templates::parse(reader)?;
        let placeholders = |template: Template| {
            let columns: String = template
                .columns()
                .map(|name| format!(" {{{name}}}"))
                .collect();
            format!("true{columns}")
        };
        Ok(Self {
            // Without the template, an added row has to bring a prompt of its own.
            prompt: reader.prompt.clone().filter(|it| !secrets.are_in(it)),
            name: reader.name.clone(),
            branch: reader.branch.clone(),
            setup: templates.setup.map(placeholders),
            check: templates.check.map(placeholders),
            has_worktree: reader.has_worktree,
        })
    }

    pub(crate) fn to_reader(&self) -> ListReader {
        let stored = self.clone();
        ListReader {
            prompt: stored.prompt,
            name: stored.name,
            branch: stored.branch,
            setup: stored.setup,
            check: stored.check,
            has_worktree: stored.has_worktree,
            ..ListReader::default()
        }
    }
}

impl ListReader {
    /// Checks a list as [`read`](Self::read) does, and returns the name and the row of each task.
    pub(crate) fn read_rows(
        &self,
        path: &Path,
        earlier_rows: usize,
    ) -> Result<Vec<(String, String)>> {
        let templates = Templates::parse(self)?;
        let source = name_of(path);
        let mut list = ListBuilder::new(self, &templates, &source);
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
    pub(crate) fn task_of_row(&self, row: &str) -> Result<Task> {
        let mut templates = Templates::parse(self)?;
        templates.name = None;
        ListBuilder::new(self, &templates, "an added task").task_of(serde_json::from_str(row)?)
    }
}

pub(super) struct Addition {
    /// How many tasks have been added before.
    pub(super) earlier_rows: usize,
    rows: Vec<(String, String)>,
}

impl Addition {
    /// What is kept depends on no file, and on no current folder.
    pub(super) fn keep(&mut self, mut row: Row, task: &Task, templates: &Templates) -> Result<()> {
        let keys = &mut row.keys;
        for (key, entries) in [("env", &keys.env), ("config", &keys.config)] {
            let entries = entries.as_ref().unwrap_or(&Value::Null);
            if let Some(secret) = secret_entries(key, entries).first() {
                let name = secret.name();
                bail!(
                    "the {key} value of {name:?} looks like a secret, and an added task is stored: \
                     put it in the environment of `run`, or the task in its list"
                );
            }
        }
        keys.name = Some(task.name.clone());
        keys.prompt = None;
        keys.prompt_file = None;
        keys.prompts = Some(
            task.inputs
                .iter()
                .map(|input| input.prompt().to_owned())
                .collect(),
        );
        for path in keys
            .images
            .iter_mut()
            .flatten()
            .chain(&mut keys.working_directory)
        {
            *path = path::absolute(&path)?;
        }
        row.columns.retain(|name, _| templates.use_column(name));
        self.rows
            .push((task.name.clone(), serde_json::to_string(&row)?));
        Ok(())
    }
}
