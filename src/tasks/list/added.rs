//! Tasks that are added to a run, and kept for later ones.
//!
//! What is kept is each task's row, with its name and prompts settled. Every run applies its own
//! flags to that, as it does to its list. So the flags, which may hold secrets, are not stored.

use std::path::{self};

use anyhow::{Result, bail};
use serde_json::Value;

use super::defaults::Templates;
use super::row::Row;
use crate::secrets::secret_entries;
use crate::tasks::spec::Task;

pub(super) struct Addition {
    /// How many tasks have been added before.
    pub(super) earlier_rows: usize,
    pub(super) rows: Vec<(String, String)>,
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
                     put it in the environment of the run, or the task in its list"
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
