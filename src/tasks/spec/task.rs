//! One task, and the methods that build it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::answers::{Answers, fill_in};
use super::branch_name::make_valid;
use super::keys::Keys;
use super::values::{SandboxName, SchemaText, Timeout};
use crate::options::Overrides;
use crate::schema::OutputSchema;
use crate::secrets::Secrets;
use crate::{Input, SandboxMode, ThreadOptions};

const DEFAULT_CHECK_ROUNDS: u32 = 3;
const DEFAULT_CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Prompts to run in order on one thread, and what is to become of the work.
///
/// It serializes with the keys of a task list, but with only the names in `env` and `config`, whose
/// values may be secrets. `Debug` leaves those out too.
#[derive(Clone, Debug)]
#[must_use]
pub struct Task {
    pub(crate) name: String,
    /// Where it stands in its list.
    pub(crate) line: Option<usize>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) overrides: Overrides,
    pub(crate) keys: Keys,
    /// They replace the run's.
    pub(crate) thread: Option<Arc<ThreadOptions>>,
    pub(crate) role: Role,
}

/// A run has some of its own work done in the form of tasks. Those have no branch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Listed,
    /// It repairs a task that the user has given these prompts.
    Repair {
        users_prompts: Vec<String>,
    },
    /// It has a landing's check, or a task's condition as its check, and takes no turn.
    Trial,
}

impl Task {
    /// The name must be unique in its list. A state folder knows the task by it.
    pub fn new(name: impl Into<String>, input: impl Into<Input>) -> Self {
        Self {
            name: name.into(),
            line: None,
            inputs: vec![input.into()],
            overrides: Overrides::default(),
            keys: Keys::default(),
            thread: None,
            role: Role::Listed,
        }
    }

    /// The task's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds a turn on the same thread.
    pub fn then(mut self, input: impl Into<Input>) -> Self {
        self.inputs.push(input.into());
        self
    }

    /// Replaces all of the run's [thread options](crate::tasks::RunOptions::thread), as to give the task its own
    /// group, instructions or tools. The task's other settings apply on top. A cluster refuses it.
    pub fn thread(mut self, options: ThreadOptions) -> Self {
        self.thread = Some(Arc::new(options));
        self
    }

    /// Replaces the run's. With a worktree, the agent works in the same place there.
    pub fn working_directory(mut self, path: impl Into<PathBuf>) -> Self {
        self.keys.working_directory = Some(path.into());
        self
    }

    /// Replaces the run's.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.keys.model = Some(model.into());
        self
    }

    /// Replaces the run's limit on each turn, which is also that of the set-up.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.keys.timeout = Some(Timeout(timeout));
        self
    }

    /// A JSON Schema for the last answer. The task fails unless the answer fits.
    pub fn output_schema(mut self, schema: Value) -> Self {
        let text = OutputSchema::from_value(schema).to_string();
        self.keys.output_schema = Some(SchemaText(text.into()));
        self
    }

    /// Replaces the run's, for the agent and the check.
    pub fn sandbox_mode(mut self, mode: SandboxMode) -> Self {
        self.keys.sandbox = Some(SandboxName(mode));
        self
    }

    /// Sets a variable for the CLI, the agent's commands, the set-up and the check.
    pub fn env(mut self, key: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.overrides.env.push((key.into(), value.into()));
        self
    }

    /// Overrides an entry of the CLI's config, as [`ThreadOptions::config`](crate::ThreadOptions::config) does.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.overrides.config.push((key.into(), value.into()));
        self
    }

    /// Runs the task in a Git worktree of its own, and commits what the agent leaves to a branch.
    pub fn worktree(mut self, has_worktree: bool) -> Self {
        self.keys.worktree = Some(has_worktree);
        self
    }

    /// Where its worktree starts, in place of the run's [base](crate::tasks::RunOptions::base). It is resolved
    /// once, and a state folder keeps the commit. A cluster refuses it.
    pub fn base(mut self, reference: impl Into<String>) -> Self {
        self.keys.base = Some(reference.into());
        self
    }

    /// The message of its commits, with `{name}` for its name and `{summary}` for the agent's last answer.
    /// `{{` and `}}` are braces.
    pub fn commit_message(mut self, template: impl Into<String>) -> Self {
        self.keys.commit_message = Some(template.into());
        self
    }

    /// The worktree's branch, in place of `codex/` and the task's name. What Git would refuse in it
    /// is replaced.
    pub fn branch(mut self, name: impl Into<String>) -> Self {
        self.keys.branch = Some(name.into());
        self
    }

    /// A shell command that prepares the worktree. **It has no sandbox**, so it runs on the base,
    /// before any agent has been there. Tasks with the same set-up take turns at one worktree.
    pub fn setup(mut self, command: impl Into<String>) -> Self {
        self.keys.setup = Some(command.into());
        self
    }

    /// A shell command that must succeed after the last prompt. It runs in the task's sandbox. If it
    /// fails, the agent gets the end of its output and another try.
    pub fn check(mut self, command: impl Into<String>) -> Self {
        self.keys.check = Some(command.into());
        self
    }

    /// A shell command that says whether the task needs any work. It runs before the first turn, in the task's sandbox,
    /// on the files that the task would start from. With the exit code 0 the task runs, and with 1 it is
    /// [not needed](crate::tasks::TaskStatus::NotNeeded). Any other code fails the task.
    pub fn only_if(mut self, command: impl Into<String>) -> Self {
        self.keys.r#if = Some(command.into());
        self
    }

    /// How often the check may run in all. The default is 3.
    pub fn check_rounds(mut self, rounds: u32) -> Self {
        self.keys.check_rounds = Some(rounds);
        self
    }

    /// After this long, a run of the check is killed and has failed. The default is 30 minutes.
    pub fn check_timeout(mut self, timeout: Duration) -> Self {
        self.keys.check_timeout = Some(Timeout(timeout));
        self
    }

    /// Counts a worktree in which no file has changed as a failed check.
    pub fn require_change(mut self, is_required: bool) -> Self {
        self.keys.require_change = Some(is_required);
        self
    }

    /// Fails a round in which a file that matches the glob has changed. It may be given more than once.
    ///
    /// A glob is relative to the working directory, and takes in all below a folder that it matches. One
    /// with no `/` matches at any depth.
    pub fn protect(mut self, glob: impl Into<String>) -> Self {
        self.keys.protect.get_or_insert_default().push(glob.into());
        self
    }

    /// Fails a round in which a file has changed that matches none of these globs. Here a plain name
    /// stands for one file or folder only.
    pub fn scope(mut self, glob: impl Into<String>) -> Self {
        self.keys.scope.get_or_insert_default().push(glob.into());
        self
    }

    /// Lets the agent change a script that the check runs, or delete a test, if that matches the glob.
    pub fn unprotect(mut self, glob: impl Into<String>) -> Self {
        self.keys
            .unprotect
            .get_or_insert_default()
            .push(glob.into());
        self
    }

    /// A shell command, such as a formatter, that runs in the task's sandbox before each commit.
    pub fn fix(mut self, command: impl Into<String>) -> Self {
        self.keys.fix = Some(command.into());
        self
    }

    /// Keeps the untracked folders that match the glob, such as `target`, for the checks and the later
    /// tasks in the same worktree. They are never committed.
    pub fn cache(mut self, glob: impl Into<String>) -> Self {
        self.keys.cache.get_or_insert_default().push(glob.into());
        self
    }

    /// Has the set-up run again before the check, in the sandbox, if a file that matches the glob has
    /// changed. That is so for lock files and for the dependencies of manifests in any case.
    pub fn setup_input(mut self, glob: impl Into<String>) -> Self {
        self.keys
            .setup_input
            .get_or_insert_default()
            .push(glob.into());
        self
    }

    /// The largest file that may be committed, in MiB. The default is 50.
    pub fn max_file_mib(mut self, mib: u64) -> Self {
        self.keys.max_file_mib = Some(mib);
        self
    }

    /// How many files one commit may add. The default is 10,000.
    pub fn max_new_files(mut self, count: usize) -> Self {
        self.keys.max_new_files = Some(count);
        self
    }

    /// Starts the task once these have completed. A worktree starts from their merged branches.
    pub fn after(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keys
            .after
            .get_or_insert_default()
            .extend(names.into_iter().map(Into::into));
        self
    }

    /// Fills the final answers of the tasks that it comes [after](Self::after) into its prompts.
    /// `{answer:NAME}` stands for one, and `{answers}` for all of them, each under its task's name.
    ///
    /// The answers are taken when the task begins, and again only if it is redone.
    pub fn use_answers(mut self, uses_answers: bool) -> Self {
        self.keys.use_answers = Some(uses_answers);
        self
    }

    /// Among the tasks that are ready, a higher one starts first, and equals start in the list's
    /// order. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.keys.priority = Some(priority);
        self
    }

    /// Makes up to 64 independent tries at once, each in a worktree, and keeps the first whose check
    /// passes.
    pub fn candidates(mut self, count: usize) -> Self {
        self.keys.candidates = Some(count);
        self
    }
}

impl Task {
    pub(crate) fn has_worktree(&self) -> bool {
        self.keys.worktree.unwrap_or(false)
    }

    pub(crate) fn is_repair(&self) -> bool {
        matches!(self.role, Role::Repair { .. })
    }

    pub(crate) fn requires_change(&self) -> bool {
        self.keys.require_change.unwrap_or(false)
    }

    pub(crate) fn uses_answers(&self) -> bool {
        self.keys.use_answers.unwrap_or(false)
    }

    /// The task with those answers in its prompts, which are plain text from then on.
    pub(crate) fn with_answers(&self, answers: &Answers) -> Self {
        let fill = |input: &Input| input.with_prompt(fill_in(input.prompt(), answers));
        Self {
            inputs: self.inputs.iter().map(fill).collect(),
            keys: Keys {
                use_answers: None,
                ..self.keys.clone()
            },
            ..self.clone()
        }
    }

    pub(crate) fn max_rounds(&self) -> u32 {
        self.keys.check_rounds.unwrap_or(DEFAULT_CHECK_ROUNDS)
    }

    pub(crate) fn check_time_limit(&self) -> Duration {
        let timeout = self.keys.check_timeout;
        timeout.map_or(DEFAULT_CHECK_TIMEOUT, |timeout| timeout.0)
    }

    pub(crate) fn own_timeout(&self) -> Option<Duration> {
        self.keys.timeout.map(|timeout| timeout.0)
    }

    pub(crate) fn own_sandbox_mode(&self) -> Option<SandboxMode> {
        self.keys.sandbox.map(|name| name.0)
    }

    pub(crate) fn schema_text(&self) -> Option<&Arc<str>> {
        self.keys.output_schema.as_ref().map(|schema| &schema.0)
    }

    pub(crate) fn candidate_count(&self) -> usize {
        self.keys.candidates.unwrap_or(1)
    }

    /// The names of the tasks that it comes after.
    pub(crate) fn dependencies(&self) -> &[String] {
        self.keys.after.as_deref().unwrap_or_default()
    }

    /// How a message about it begins.
    pub(crate) fn in_words(&self) -> String {
        match self.line {
            Some(line) => format!("line {line}: the task {:?}", self.name),
            None => format!("the task {:?}", self.name),
        }
    }

    /// The valid name of its branch, if it has a worktree.
    pub(crate) fn branch_name(&self) -> Option<String> {
        if !self.has_worktree() || self.role != Role::Listed {
            return None;
        }
        let default = || format!("codex/{}", self.name);
        Some(make_valid(
            &self.keys.branch.clone().unwrap_or_else(default),
        ))
    }

    /// Whether one of these stands in its prompts or its commands.
    pub(crate) fn mentions(&self, secrets: &Secrets) -> bool {
        let keys = &self.keys;
        let commands = [
            &keys.r#if,
            &keys.setup,
            &keys.check,
            &keys.fix,
            &keys.commit_message,
        ]
        .into_iter()
        .flatten()
        .map(String::as_str);
        let mut texts = self.inputs.iter().map(Input::prompt).chain(commands);
        texts.any(|text| secrets.are_in(text))
    }

    pub(crate) fn has_overrides(&self) -> bool {
        self.thread.is_some() || !self.overrides.env.is_empty() || !self.overrides.config.is_empty()
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.keys.check.is_some() || self.requires_change()
    }

    /// The journal's names for its conversations.
    pub(crate) fn thread_names(&self) -> Vec<String> {
        thread_names(&self.name, self.candidate_count())
    }

    pub(crate) fn parsed_schema(&self) -> Result<Option<OutputSchema>> {
        match self.schema_text() {
            Some(text) => Ok(Some(OutputSchema::from_text(Arc::clone(text))?)),
            None => Ok(None),
        }
    }
}

pub(crate) fn thread_names(task_name: &str, candidates: usize) -> Vec<String> {
    if candidates <= 1 {
        return vec![task_name.to_owned()];
    }
    let name = |number| format!("{task_name} (candidate {number})");
    (1..=candidates).map(name).collect()
}
