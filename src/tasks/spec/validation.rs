//! The rules that a task has to keep on its own, whatever else is in its list.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jsonschema::Validator;
use serde_json::Value;

use super::answers::check_placeholders;
use super::globs::check_glob;
use super::task::Task;
use super::values::SchemaText;
use crate::Input;

pub(crate) const MAX_CANDIDATES: usize = 64;
/// Linux takes no argument of 128 KiB.
const MAX_COMMAND_BYTES: usize = 100_000;

impl Task {
    /// What checks the last answer against the output schema, if there is one.
    pub(crate) fn validator(&self) -> Result<Option<Validator>> {
        self.schema_text()
            .map(|text| validator_for(text))
            .transpose()
    }

    pub(crate) fn validate(&self, schemas: &mut CheckedSchemas) -> Result<()> {
        ensure!(!self.name.trim().is_empty(), "the name is blank");
        for input in &self.inputs {
            input.check()?;
        }
        if self.uses_answers() {
            check_placeholders(self.inputs.iter().map(Input::prompt), self.dependencies())?;
        }
        let of_own_thread = self
            .thread
            .as_ref()
            .and_then(|it| it.working_directory.as_ref());
        if let Some(directory) = self.keys.working_directory.as_ref().or(of_own_thread) {
            check_directory(directory)?;
        }
        if let Some(schema) = self.schema_text() {
            schemas.check(schema).context("bad output-schema")?;
        }
        for (key, text) in [
            ("model", &self.keys.model),
            ("base", &self.keys.base),
            ("branch", &self.keys.branch),
            ("commit-message", &self.keys.commit_message),
            ("if", &self.keys.r#if),
            ("setup", &self.keys.setup),
            ("check", &self.keys.check),
            ("fix", &self.keys.fix),
        ] {
            let Some(text) = text else { continue };
            ensure!(
                !text.trim().is_empty() && !text.contains('\0'),
                "the {key} is blank or holds a NUL"
            );
            ensure!(
                text.len() <= MAX_COMMAND_BYTES,
                "the {key} is longer than {MAX_COMMAND_BYTES} bytes"
            );
        }
        ensure!(self.max_rounds() > 0, "check-rounds must be 1 or more");
        ensure!(
            !self.check_time_limit().is_zero(),
            "the check-timeout must be above zero"
        );
        ensure!(
            (1..=MAX_CANDIDATES).contains(&self.candidate_count()),
            "candidates must be from 1 to {MAX_CANDIDATES}"
        );

        let keys = &self.keys;
        let globs = [
            ("protect", &keys.protect),
            ("scope", &keys.scope),
            ("unprotect", &keys.unprotect),
            ("cache", &keys.cache),
            ("setup-input", &keys.setup_input),
        ];
        for (key, globs) in globs {
            for glob in globs.iter().flatten() {
                check_glob(glob).with_context(|| format!("the {key} glob {glob:?}"))?;
            }
        }
        let globs = globs.map(|(key, globs)| (key, globs.iter().flatten().next().is_some()));

        // In a shared folder, a set-up would run what other agents wrote, and a change could be theirs.
        for (key, is_used) in [
            ("base", self.keys.base.is_some()),
            ("branch", self.keys.branch.is_some()),
            ("commit-message", self.keys.commit_message.is_some()),
            ("setup", self.keys.setup.is_some()),
            ("require-change", self.requires_change()),
            ("candidates", self.candidate_count() > 1),
            ("fix", keys.fix.is_some()),
        ]
        .into_iter()
        .chain(globs)
        {
            ensure!(
                self.has_worktree() || !is_used,
                "`{key}` needs a worktree: set Task::worktree, or the key `worktree`"
            );
        }
        Ok(())
    }
}

pub(crate) fn check_directory(path: &Path) -> Result<()> {
    ensure!(
        path.is_dir(),
        "the working directory {path:?} is not a folder"
    );
    Ok(())
}

fn validator_for(schema: &str) -> Result<Validator> {
    let schema: Value = serde_json::from_str(schema).map_err(|cause| {
        anyhow!(
            cause
                .to_string()
                .replace(" at line 1 column", " at its column")
        )
    })?;
    ensure!(schema.is_object(), "it must be a JSON object");
    jsonschema::validator_for(&schema).map_err(|cause| anyhow!("{cause}"))
}

/// The valid schemas of a list. Many tasks often have the same one, which is then compiled once and
/// stored once.
#[derive(Default)]
pub(crate) struct CheckedSchemas(HashSet<Arc<str>>);

impl CheckedSchemas {
    fn check(&mut self, text: &Arc<str>) -> Result<()> {
        if !self.0.contains(text) {
            validator_for(text)?;
            self.0.insert(Arc::clone(text));
        }
        Ok(())
    }

    /// Replaces the text with the copy that all tasks hold.
    pub(crate) fn share(&self, schema: &mut SchemaText) {
        if let Some(shared) = self.0.get(&schema.0) {
            schema.0 = Arc::clone(shared);
        }
    }
}
