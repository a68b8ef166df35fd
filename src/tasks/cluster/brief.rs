//! What a worker is told of a task: its keys and the run's flags, merged into one.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::schema::OutputSchema;
use crate::tasks::git::{Author, ObjectId, Source};
use crate::tasks::options::{RunOptions, SentOverrides};
use crate::tasks::spec::{Keys, SandboxName, Task};
use crate::tasks::store::Commands;
use crate::{
    Error, Input, Result, RetryPolicy, SandboxMode, ThreadOptions, Transport, TurnOptions,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Brief {
    pub(super) terms: Terms,
    /// The working directory, from the repository's root.
    pub(super) subfolder: PathBuf,
    pub(super) commands: Commands,
    pub(super) retry_failed: bool,
    /// The worker is to run the latest repair in the task's record.
    pub(super) is_repair: bool,
    /// The branches that it comes after, as they are now.
    pub(super) sources: Vec<Source>,
    /// Where its own branch is, if it has made one and the user has not deleted that.
    pub(super) branch_tip: Option<ObjectId>,
    /// The commit at which the task had left that branch. The user may have added to it.
    pub(super) last_commit: Option<ObjectId>,
    /// What the run's other tasks have used of its budget.
    pub(super) tokens_of_others: u64,
    pub(super) queued_at_ms: u64,
    pub(super) author: Author,
}

/// All that stays the same for as long as the list and the flags do.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Terms {
    name: String,
    /// Each has a prompt, and the names of its images in the parcel.
    inputs: Vec<(String, Vec<String>)>,
    pub(super) keys: Keys,

    #[serde(with = "TransportName")]
    pub(super) transport: Transport,
    pub(super) sandbox: SandboxName,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_sandbox_a_default: bool,
    model: Option<String>,
    pub(super) overrides: SentOverrides,
    pub(super) profile: Option<String>,
    pub(super) oss: bool,
    pub(super) ignore_user_config: bool,
    ephemeral: bool,
    thread_source: Option<String>,

    timeout: Option<Duration>,
    stall_timeout: Option<Duration>,
    retry: Option<Retry>,
    keep_items: bool,
    turn_schema: Option<String>,
    cyber_access_program: Option<String>,
    token_limit: Option<u64>,
    task_budget: Option<u64>,
    pub(super) run_budget: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Transport")]
enum TransportName {
    Exec,
    AppServer,
    SharedAppServer,
}

#[derive(Serialize, Deserialize)]
struct Retry(#[serde(with = "RetryFields")] RetryPolicy);

#[derive(Serialize, Deserialize)]
#[serde(remote = "RetryPolicy")]
struct RetryFields {
    max_attempts: u32,
    initial_backoff: Duration,
    max_backoff: Duration,
    outage_limit: Option<Duration>,
    continuation_prompt: Cow<'static, str>,
}

impl Terms {
    pub(super) fn of(task: &Task, run: &RunOptions) -> Result<Self> {
        let thread = run.thread_options_for(task);
        let turn = &run.turn;
        let input_of = |(position, input): (usize, &Input)| {
            let images = images_of(position, input).map(|(name, _)| name);
            (input.prompt().to_owned(), images.collect())
        };
        Ok(Self {
            name: task.name.clone(),
            inputs: task.inputs.iter().enumerate().map(input_of).collect(),
            keys: Keys {
                // A worker has other folders, and holds the sandbox in effect against its own limit.
                working_directory: None,
                sandbox: None,
                // The run starts the tasks in order, and the brief has the work of those before.
                after: None,
                ..task.keys.clone()
            },

            transport: run.codex.transport,
            // A worker's own config must not decide, as it might give more than anyone has asked for.
            sandbox: SandboxName(thread.sandbox_mode.unwrap_or(SandboxMode::ReadOnly)),
            is_sandbox_a_default: thread.sandbox_mode.is_none(),
            overrides: SentOverrides::of(&run.codex, &thread)?,
            model: thread.model,
            profile: thread.profile,
            oss: thread.oss,
            ignore_user_config: thread.ignore_user_config,
            ephemeral: thread.ephemeral,
            thread_source: thread.thread_source,

            timeout: turn.timeout,
            stall_timeout: turn.stall_timeout,
            retry: turn.retry.clone().map(Retry),
            keep_items: turn.keep_items,
            turn_schema: turn.output_schema.as_ref().map(ToString::to_string),
            cyber_access_program: turn.cyber_access_program.as_ref().map(ToString::to_string),
            token_limit: turn.token_limit,
            task_budget: run.task_budget,
            run_budget: run.codex.token_budget,
        })
    }

    /// The names of the images in the parcel.
    pub(super) fn images(&self) -> impl Iterator<Item = &String> {
        self.inputs.iter().flat_map(|(_, images)| images)
    }

    /// The task, with its images in that folder.
    pub(super) fn task(&self, image_folder: &Path) -> Task {
        let input_of = |(prompt, images): &(String, Vec<String>)| {
            let mut input = Input::from(prompt.as_str());
            for name in images {
                input = input.local_image(image_folder.join(name));
            }
            input
        };
        Task {
            inputs: self.inputs.iter().map(input_of).collect(),
            keys: Keys {
                // No run sends these two, and they would get past the worker's limits.
                working_directory: None,
                sandbox: None,
                ..self.keys.clone()
            },
            ..Task::new(&self.name, "")
        }
    }

    /// The options for that task, but for the client's and the working directory.
    pub(super) fn run_options(&self) -> Result<RunOptions> {
        let mut thread = ThreadOptions {
            model: self.model.clone(),
            profile: self.profile.clone(),
            oss: self.oss,
            ignore_user_config: self.ignore_user_config,
            ephemeral: self.ephemeral,
            thread_source: self.thread_source.clone(),
            ..ThreadOptions::new()
                .sandbox_mode(self.sandbox.0)
                .extra_args(&self.overrides.extra_args)
        };
        thread
            .overrides
            .raw_config
            .clone_from(&self.overrides.config);
        thread
            .overrides
            .pass_env
            .clone_from(&self.overrides.pass_env);
        for (name, value) in &self.overrides.env {
            thread = thread.env(name, value);
        }

        let mut turn = TurnOptions {
            timeout: self.timeout,
            stall_timeout: self.stall_timeout,
            retry: self.retry.as_ref().map(|retry| retry.0.clone()),
            keep_items: self.keep_items,
            cyber_access_program: self.cyber_access_program.clone().map(Into::into),
            token_limit: self.token_limit,
            ..TurnOptions::new()
        };
        if let Some(text) = self.turn_schema.as_deref() {
            let schema = OutputSchema::from_text(text.into());
            turn =
                turn.with_schema(schema.map_err(|cause| Error::invalid_input(cause.to_string()))?);
        }
        Ok(RunOptions {
            task_budget: self.task_budget,
            is_sandbox_a_default: self.is_sandbox_a_default,
            ..RunOptions::new().thread(thread).turn(turn)
        })
    }
}

/// The name in a parcel and the path of each image of the task's input at that position.
pub(super) fn images_of(
    position: usize,
    input: &Input,
) -> impl Iterator<Item = (String, &PathBuf)> {
    input.images().iter().enumerate().map(move |(index, path)| {
        // The CLI may go by the extension.
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let extension = extension.replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
        (format!("image-{position}-{index}.{extension}"), path)
    })
}
