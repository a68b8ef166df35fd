//! The templates and defaults that hold for a whole list.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::row::{PROMPT_KEYS, is_key, key_like};
use super::template::Template;
use crate::secrets::shorten;

/// How much of the columns' names an error quotes.
const COLUMNS_CHARS: usize = 500;

/// What a [`ListReader`](crate::tasks::ListReader) has been told. The texts are templates.
#[derive(Clone, Debug, Default)]
pub(super) struct Defaults {
    pub(super) prompt: Option<String>,
    pub(super) name: Option<String>,
    pub(super) branch: Option<String>,
    pub(super) setup: Option<String>,
    pub(super) check: Option<String>,
    pub(super) condition: Option<String>,
    pub(super) fix: Option<String>,
    pub(super) commit_message: Option<String>,
    pub(super) protect: Vec<String>,
    pub(super) scope: Vec<String>,
    pub(super) unprotect: Vec<String>,
    /// These two are plain globs, and no templates.
    pub(super) cache: Vec<String>,
    pub(super) setup_input: Vec<String>,
    pub(super) max_file_mib: Option<u64>,
    pub(super) max_new_files: Option<usize>,
    pub(super) has_worktree: bool,
    pub(super) requires_change: bool,
    pub(super) check_rounds: Option<u32>,
    pub(super) check_timeout: Option<Duration>,
}

impl Defaults {
    /// The first setting that is given and that only a task with a worktree can use.
    pub(super) fn first_for_worktrees(&self) -> Option<&'static str> {
        let settings = [
            ("ListReader::branch", self.branch.is_some()),
            ("ListReader::setup", self.setup.is_some()),
            ("ListReader::require_change", self.requires_change),
            ("ListReader::fix", self.fix.is_some()),
            ("ListReader::commit_message", self.commit_message.is_some()),
            ("ListReader::protect", !self.protect.is_empty()),
            ("ListReader::scope", !self.scope.is_empty()),
            ("ListReader::unprotect", !self.unprotect.is_empty()),
            ("ListReader::cache", !self.cache.is_empty()),
            ("ListReader::setup_input", !self.setup_input.is_empty()),
        ];
        settings
            .into_iter()
            .find(|(_, is_given)| *is_given)
            .map(|(name, _)| name)
    }
}

pub(super) struct Templates {
    pub(super) prompt: Option<Template>,
    pub(super) name: Option<Template>,
    pub(super) branch: Option<Template>,
    pub(super) setup: Option<Template>,
    pub(super) check: Option<Template>,
    pub(super) condition: Option<Template>,
    pub(super) fix: Option<Template>,
    pub(super) commit_message: Option<Template>,
    pub(super) protect: Vec<Template>,
    pub(super) scope: Vec<Template>,
    pub(super) unprotect: Vec<Template>,
}

impl Templates {
    pub(super) fn parse(defaults: &Defaults) -> Result<Self> {
        let text = |setting, source: &Option<String>| {
            source
                .as_ref()
                .map(|it| Template::text(setting, it))
                .transpose()
        };
        let shell = |setting, source: &Option<String>| {
            source
                .as_ref()
                .map(|it| Template::shell(setting, it))
                .transpose()
        };
        let globs = |setting, sources: &[String]| {
            let parse = |source: &String| Template::glob(setting, source);
            sources.iter().map(parse).collect::<Result<_>>()
        };
        let message = defaults.commit_message.as_ref();
        let message = message.map(|it| Template::commit_message("ListReader::commit_message", it));
        Ok(Self {
            commit_message: message.transpose()?,
            prompt: text("ListReader::prompt", &defaults.prompt)?,
            name: text("ListReader::name", &defaults.name)?,
            branch: text("ListReader::branch", &defaults.branch)?,
            setup: shell("ListReader::setup", &defaults.setup)?,
            check: shell("ListReader::check", &defaults.check)?,
            condition: shell("ListReader::only_if", &defaults.condition)?,
            fix: shell("ListReader::fix", &defaults.fix)?,
            protect: globs("ListReader::protect", &defaults.protect)?,
            scope: globs("ListReader::scope", &defaults.scope)?,
            unprotect: globs("ListReader::unprotect", &defaults.unprotect)?,
        })
    }

    fn all(&self) -> impl Iterator<Item = &Template> {
        [
            &self.name,
            &self.prompt,
            &self.branch,
            &self.setup,
            &self.check,
            &self.condition,
            &self.commit_message,
        ]
        .into_iter()
        .flatten()
        .chain(self.for_commits())
    }

    /// The templates of the keys that say what a commit may have.
    pub(super) fn for_commits(&self) -> impl Iterator<Item = &Template> {
        self.fix
            .iter()
            .chain(&self.protect)
            .chain(&self.scope)
            .chain(&self.unprotect)
    }

    pub(super) fn are_used(&self) -> bool {
        self.all().next().is_some()
    }

    pub(super) fn use_column(&self, name: &str) -> bool {
        self.all()
            .flat_map(Template::columns)
            .any(|column| column == name)
    }

    /// A column that a template speaks of is the task's subject. If it is called `model`, it does not
    /// mean the agent's.
    pub(super) fn is_only_data(&self, name: &str) -> bool {
        let is_always_key = match name {
            "name" | "working-directory" => true,
            // The check may mention the prompt, and only the prompt's template can stand in for it.
            "prompt" => !self
                .prompt
                .iter()
                .flat_map(Template::columns)
                .any(|column| column == name),
            _ => false,
        };
        !is_always_key && self.use_column(name)
    }

    /// Why a column may not do what its name suggests.
    pub(super) fn doubt_about(&self, column: &str) -> Option<String> {
        if is_key(column) {
            let is_surprising = column != "prompt" && self.is_only_data(column);
            return is_surprising.then(|| {
                format!("a template uses the column `{column}`, so it is data and sets no key")
            });
        }
        if self.use_column(column) {
            return None;
        }
        let key = key_like(column)?;
        Some(format!(
            "the column `{column}` is not used: did you mean `{key}`?"
        ))
    }

    /// Each placeholder that has no meaning unless there is such a column, with its template.
    pub(super) fn needed_columns(&self) -> impl Iterator<Item = (&Template, &str)> {
        let uses = self
            .all()
            .flat_map(|template| template.columns().map(move |name| (template, name)));
        uses.filter(|&(template, name)| {
            // Without such a column, `{name}` is the task's name.
            let is_tasks_name = name == "name" && template.setting != "ListReader::name";
            !is_tasks_name && !template.can_leave(name)
        })
    }

    /// Whether a header, or an object, with these names could be the list's.
    pub(super) fn are_served_by(&self, has_column: impl Fn(&str) -> bool) -> bool {
        let has_prompts = self.prompt.is_some() || PROMPT_KEYS.iter().any(|key| has_column(key));
        has_prompts && self.needed_columns().all(|(_, name)| has_column(name))
    }

    /// It fails for a placeholder that is none of these columns.
    pub(super) fn check_columns(&self, columns: &[String]) -> Result<()> {
        match self
            .needed_columns()
            .find(|(_, name)| !columns.iter().any(|column| column == name))
        {
            Some((template, name)) => Err(unknown_column(template, name, columns.iter())),
            None => Ok(()),
        }
    }

    /// Whether a placeholder such as `{fields.summary}` leads into the object with that name.
    pub(super) fn look_into(&self, name: &str) -> bool {
        let mut columns = self.all().flat_map(Template::columns);
        columns.any(|column| {
            column
                .strip_prefix(name)
                .is_some_and(|rest| rest.starts_with('.'))
        })
    }
}

pub(super) fn unknown_column<'a>(
    template: &Template,
    name: &str,
    columns: impl Iterator<Item = &'a String>,
) -> anyhow::Error {
    let columns: Vec<_> = columns
        .filter(|name| !name.is_empty())
        .map(String::as_str)
        .collect();
    anyhow!(
        "{} has {{{name}}}, but the columns are: {} (write `{{{{` and `}}}}` for braces)",
        template.setting,
        shorten(&columns.join(", "), COLUMNS_CHARS)
    )
}
