//! What a state folder keeps of a run's templates.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::defaults::{Defaults, Templates};
use super::reader::ListReader;
use super::template::Template;
use crate::secrets::Secrets;

/// As much of a run's reader as it takes to read more rows for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default, deny_unknown_fields)]
pub(crate) struct StoredReader {
    pub(crate) prompt: Option<String>,
    name: Option<String>,
    branch: Option<String>,
    commit_message: Option<String>,
    /// Of these two, only the placeholders are kept. The first has those of the guards too, and the second
    /// those of the condition.
    setup: Option<String>,
    check: Option<String>,
    has_worktree: bool,
}

impl StoredReader {
    pub(crate) fn of(reader: &ListReader, secrets: &Secrets) -> Result<Self> {
        let defaults = &reader.defaults;
        let templates = Templates::parse(defaults)?;
        let placeholders = |templates: Vec<&Template>| {
            let columns = templates.iter().flat_map(|template| template.columns());
            let columns: String = columns.map(|name| format!(" {{{name}}}")).collect();
            (!templates.is_empty()).then(|| format!("true{columns}"))
        };
        Ok(Self {
            // Without the template, an added row has to bring a prompt of its own.
            prompt: defaults.prompt.clone().filter(|it| !secrets.are_in(it)),
            name: defaults.name.clone(),
            branch: defaults.branch.clone(),
            commit_message: defaults
                .commit_message
                .as_ref()
                .map(|it| secrets.redacted(it)),
            setup: placeholders(
                templates
                    .setup
                    .iter()
                    .chain(templates.for_commits())
                    .collect(),
            ),
            check: placeholders(templates.check.iter().chain(&templates.condition).collect()),
            has_worktree: defaults.has_worktree,
        })
    }

    pub(crate) fn to_reader(&self) -> ListReader {
        let stored = self.clone();
        let defaults = Defaults {
            prompt: stored.prompt,
            name: stored.name,
            branch: stored.branch,
            commit_message: stored.commit_message,
            setup: stored.setup,
            check: stored.check,
            has_worktree: stored.has_worktree,
            ..Defaults::default()
        };
        ListReader { defaults }
    }
}
