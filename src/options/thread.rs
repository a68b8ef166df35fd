use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::overrides::{Hidden, Overrides};
use super::turn::TurnOptions;
use super::values::{ApprovalPolicy, ReasoningEffort, SandboxMode, WebSearchMode};
#[cfg(feature = "app-server")]
use super::{handler::Handler, tool::Tool};
use crate::group::NamedGroup;
#[cfg(feature = "app-server")]
use crate::protocol::{ApprovalRequest, Decision, Question};
use crate::protocol::{HistoryId, Usage};

/// Settings for a [`Thread`](crate::Thread). All are sent on every turn, because the CLI forgets
/// some on resume.
///
/// Relative paths start at the host's working directory. `Debug` shows no key, extra argument, or
/// config or env value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ThreadOptions {
    pub(crate) model: Option<String>,
    pub(crate) instructions: Option<Hidden>,
    pub(crate) sandbox_mode: Option<SandboxMode>,
    pub(crate) working_directory: Option<PathBuf>,
    pub(crate) additional_directories: Vec<PathBuf>,
    pub(crate) skip_git_repo_check: bool,
    pub(crate) model_reasoning_effort: Option<ReasoningEffort>,
    pub(crate) network_access_enabled: Option<bool>,
    pub(crate) web_search_mode: Option<WebSearchMode>,
    pub(crate) approval_policy: Option<ApprovalPolicy>,
    pub(crate) thread_source: Option<String>,
    pub(crate) profile: Option<String>,
    pub(crate) ephemeral: bool,
    pub(crate) oss: bool,
    pub(crate) ignore_user_config: bool,
    pub(crate) extra_args: Vec<Hidden<OsString>>,
    pub(crate) api_key: Option<Hidden>,
    pub(crate) overrides: Overrides,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) group: Option<Arc<NamedGroup>>,
    pub(crate) queue_turns: usize,
    pub(crate) keep_background_processes: bool,
    pub(crate) prior_usage: Option<PriorUsage>,
    pub(crate) copy_of_checkout: Option<Arc<CopyOfCheckout>>,
    #[cfg(feature = "app-server")]
    pub(crate) on_approval: Option<Handler<ApprovalRequest, Decision>>,
    #[cfg(feature = "app-server")]
    pub(crate) on_question: Option<Handler<Question, Option<String>>>,
    #[cfg(feature = "app-server")]
    pub(crate) tools: Vec<Arc<Tool>>,
    /// The last turn that a fork takes from its source, if not the latest.
    pub(crate) fork_at: Option<HistoryId>,
}

/// The total that a resumed or forked thread starts from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PriorUsage {
    pub(crate) total: Usage,
    /// False if an earlier turn is known to have spent more without reporting it.
    pub(crate) is_current: bool,
}

/// A worktree that is to be trusted as the user's own checkout is.
#[derive(Debug)]
pub(crate) struct CopyOfCheckout {
    pub(crate) checkout: PathBuf,
    pub(crate) copy: PathBuf,
    /// The CLI gives any worktree the trust of the repository's first checkout by itself.
    pub(crate) is_first_checkout: bool,
}

impl CopyOfCheckout {
    /// The place in the copy for a trusted folder of the checkout, if the CLI has to be told of it.
    pub(crate) fn place_that_needs_trust(&self, folder: &Path) -> Option<PathBuf> {
        let subfolder = folder.strip_prefix(&self.checkout).ok()?;
        if self.is_first_checkout && folder == self.checkout {
            return None;
        }
        Some(self.copy.iter().chain(subfolder).collect())
    }
}

impl ThreadOptions {
    /// Leaves everything to the CLI's own config.
    pub fn new() -> Self {
        Self::default()
    }

    /// These options, with what a turn's own replace.
    pub(crate) fn for_turn(&self, turn: &TurnOptions) -> Cow<'_, Self> {
        let mut options = Cow::Borrowed(self);
        if let Some(model) = &turn.model {
            options.to_mut().model = Some(model.clone());
        }
        if let Some(effort) = &turn.model_reasoning_effort {
            options.to_mut().model_reasoning_effort = Some(effort.clone());
        }
        options
    }

    /// The model.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// The agent's role and standing orders, which outrank its prompts. This sets the config entry
    /// `developer_instructions`.
    ///
    /// On an app-server, they replace those that a resumed or forked thread has had. The `exec` transport
    /// cannot change them, so there a turn with other instructions than its thread's fails as
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.instructions = Some(Hidden(text.into()));
        self
    }

    /// What the agent's commands may touch. If unset, a resumed thread may keep the mode that it
    /// last had. A fork gets what a new thread would.
    pub fn sandbox_mode(mut self, mode: SandboxMode) -> Self {
        self.sandbox_mode = Some(mode);
        self
    }

    /// Where the agent works.
    pub fn working_directory(mut self, path: impl Into<PathBuf>) -> Self {
        self.working_directory = Some(path.into());
        self
    }

    pub(crate) fn directory(&self) -> &Path {
        self.working_directory.as_deref().unwrap_or(Path::new("."))
    }

    /// Adds folders that the agent may write to, besides the working directory.
    pub fn additional_directories(
        mut self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        self.additional_directories
            .extend(paths.into_iter().map(Into::into));
        self
    }

    /// Whether the working directory may be outside a Git repository.
    pub fn skip_git_repo_check(mut self, skip: bool) -> Self {
        self.skip_git_repo_check = skip;
        self
    }

    /// How hard the model thinks.
    pub fn model_reasoning_effort(mut self, effort: impl Into<ReasoningEffort>) -> Self {
        self.model_reasoning_effort = Some(effort.into());
        self
    }

    /// Whether commands may use the network under [`SandboxMode::WorkspaceWrite`].
    pub fn network_access_enabled(mut self, enabled: bool) -> Self {
        self.network_access_enabled = Some(enabled);
        self
    }

    /// Whether the model may search the web.
    pub fn web_search_mode(mut self, mode: impl Into<WebSearchMode>) -> Self {
        self.web_search_mode = Some(mode.into());
        self
    }

    /// When the agent asks for approval.
    pub fn approval_policy(mut self, policy: impl Into<ApprovalPolicy>) -> Self {
        self.approval_policy = Some(policy.into());
        self
    }

    /// How the CLI classifies the thread when it creates it.
    pub fn thread_source(mut self, source: impl Into<String>) -> Self {
        self.thread_source = Some(source.into());
        self
    }

    /// The CLI's profile: `<name>.config.toml` in its home, on top of `config.toml`. For 0.132 it
    /// is the table `profiles.<name>` of `config.toml`. Later CLIs ignore a profile that does not
    /// exist.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    pub(crate) fn is_ephemeral(&self) -> bool {
        self.ephemeral
            || self
                .extra_args
                .iter()
                .any(|argument| argument.0 == "--ephemeral")
    }

    /// Whether the CLI keeps no record of the conversation. It then cannot be resumed, so the
    /// thread refuses a second turn, and a retry starts afresh with the original prompt.
    pub fn ephemeral(mut self, ephemeral: bool) -> Self {
        self.ephemeral = ephemeral;
        self
    }

    /// Whether the model comes from a local server. The config entry `oss_provider` must say which
    /// kind, such as `ollama` or `lmstudio`.
    pub fn oss(mut self, oss: bool) -> Self {
        self.oss = oss;
        self
    }

    /// Whether the CLI leaves the user's `config.toml` and profiles unread. It still uses the
    /// user's login.
    pub fn ignore_user_config(mut self, ignore: bool) -> Self {
        self.ignore_user_config = ignore;
        self
    }

    /// Adds arguments for `codex exec`, for flags that have no setter here. Where there is a
    /// setter, use it: the thread knows that it is [`ephemeral`](Self::ephemeral) only by that.
    ///
    /// They are passed as they are, before this crate's own arguments. `--` and a word that is no
    /// flag's value are refused, because the CLI would take them for a prompt or a subcommand.
    pub fn extra_args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        for argument in args {
            self.extra_args.push(Hidden(argument.into()));
        }
        self
    }

    /// As [`CodexOptions::config`](crate::CodexOptions::config), which it overrides.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.overrides.config.push((key.into(), value.into()));
        self
    }

    /// As [`CodexOptions::env`](crate::CodexOptions::env), which it overrides.
    pub fn env(mut self, key: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.overrides.env.push((key.into(), value.into()));
        self
    }

    /// As [`CodexOptions::pass_env`](crate::CodexOptions::pass_env), for this thread.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.overrides.pass_env.push(name.into());
        self
    }

    /// The API key for this thread. It wins over the client's, and so does a `CODEX_API_KEY` that
    /// is set by this thread's [`env`](Self::env).
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.api_key = Some(Hidden(key.into()));
        self
    }

    /// Your own name for the thread, shown in deliveries, snapshots and spans. The CLI never sees
    /// it.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into().into());
        self
    }

    /// How many turns may wait, in order, behind the current one. The default is none:
    /// a second turn fails at once as [`Busy`](crate::ErrorKind::Busy).
    pub fn queue_turns(mut self, turns: usize) -> Self {
        self.queue_turns = turns;
        self
    }

    /// Whether processes that a *successful* turn leaves running, such as a dev server, are spared.
    /// They are then yours: neither a shutdown nor the host's death ends them.
    ///
    /// On Linux it needs [`DangerFullAccess`](SandboxMode::DangerFullAccess), because a sandbox ends
    /// them with the turn. Under any other mode, turns are refused.
    pub fn keep_background_processes(mut self, keep: bool) -> Self {
        self.keep_background_processes = keep;
        self
    }

    /// The total that a resumed or forked thread starts from: the last
    /// [`Turn::thread_usage`](crate::Turn::thread_usage) seen. It is used only where the `Codex`
    /// does not know it.
    pub fn prior_usage(mut self, usage: Usage) -> Self {
        self.prior_usage = Some(PriorUsage {
            total: usage,
            is_current: true,
        });
        self
    }
}
