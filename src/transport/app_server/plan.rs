//! A turn's options, sorted into what a server, a thread and the turn itself are told.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::usage::TurnBudget;
use super::wire;
use crate::error::{Error, ErrorKind, Result};
use crate::input::{MAX_TOOL_NAME_BYTES, absolute, is_tool_name};
use crate::names::camel_case;
use crate::options::{CodexOptions, Handler, SandboxMode, ThreadOptions, Tool, TurnOptions};
use crate::protocol::{ApprovalRequest, Decision, HistoryId, Question};
use crate::schema::OutputSchema;
use crate::secrets::{Secrets, shorten};
use crate::transport::cli::{API_KEY, Config, ConfigFlags, Environment, Settings, is_checkout};

/// The config entries that are known to apply to one thread only. Any other goes on the server's
/// command line, so that threads which differ in it do not share a server.
const THREAD_CONFIG: [&str; 21] = [
    "approval_policy",
    "compact_prompt",
    "developer_instructions",
    "instructions",
    "mcp_servers",
    "model",
    "model_auto_compact_token_limit",
    "model_context_window",
    "model_instructions_file",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_verbosity",
    "personality",
    "project_doc_max_bytes",
    "sandbox_mode",
    "sandbox_workspace_write",
    "service_tier",
    "shell_environment_policy",
    "tool_output_token_limit",
    "tools",
    "web_search",
];

/// What all attempts of a turn have in common.
pub(crate) struct Plan {
    pub(super) server: Arc<ServerSettings>,
    pub(super) thread: Arc<ThreadSettings>,
    pub(super) output_schema: Option<Box<RawValue>>,
    pub(super) cyber_access_program: Option<String>,
    pub(super) on_approval: Option<Handler<ApprovalRequest, Decision>>,
    pub(super) on_question: Option<Handler<Question, Option<String>>>,
    pub(super) tools: Vec<Arc<Tool>>,
    pub(super) budget: TurnBudget,
    pub(super) secrets: Secrets,
    pub(super) task_ended: Option<watch::Receiver<()>>,
    skip_git_repo_check: bool,
}

/// Threads share a server only if these are equal.
pub(super) struct ServerSettings {
    arguments: Vec<String>,
    pub(super) env: Environment,
    /// A provider or the commands take the key from its variable, so the server has to see it.
    keeps_key_variable: bool,
    pub(super) api_key: Option<String>,
    /// They are those of the turn that has started the server.
    pub(super) secrets: Secrets,
}

/// Threads that differ only in the secrets of their own config can share a server.
impl PartialEq for ServerSettings {
    fn eq(&self, other: &Self) -> bool {
        self.arguments == other.arguments
            && self.env == other.env
            && self.keeps_key_variable == other.keeps_key_variable
            && self.api_key == other.api_key
    }
}

/// A loaded thread takes another turn only if these are equal.
#[derive(PartialEq)]
pub(super) struct ThreadSettings {
    pub(super) config: Value,
    pub(super) model: Option<String>,
    pub(super) sandbox_mode: Option<SandboxMode>,
    pub(super) working_directory: String,
    pub(super) additional_directories: Vec<String>,
    pub(super) thread_source: Option<String>,
    pub(super) is_ephemeral: bool,
    pub(super) has_approval_handler: bool,
    pub(super) takes_questions: bool,
    pub(super) fork_at: Option<HistoryId>,
    pub(super) tools: Vec<Value>,
}

impl Plan {
    pub(in crate::transport) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        turn: &TurnOptions,
    ) -> Result<Self> {
        let flags = ConfigFlags::default();
        let mut settings = Settings::read(client, thread, &flags, Config::default())?;
        if thread.keep_background_processes {
            settings.check_can_keep_processes(thread.sandbox_mode, &flags)?;
        }
        settings.protect(thread, &THREAD_CONFIG)?;
        settings.leave_outages_to(turn)?;
        let thread_config = settings.config.split_off(&THREAD_CONFIG);
        Ok(Self {
            secrets: settings.secrets.clone(),
            server: Arc::new(ServerSettings::new(settings)?),
            thread: Arc::new(ThreadSettings::new(thread, json!(thread_config))?),
            output_schema: turn.output_schema.as_deref().map(on_one_line).transpose()?,
            cyber_access_program: turn
                .cyber_access_program
                .as_ref()
                .map(|program| camel_case(program.as_str())),
            on_approval: thread.on_approval.clone(),
            on_question: thread.on_question.clone(),
            tools: thread.tools.clone(),
            budget: TurnBudget::new(turn.token_limit),
            task_ended: turn.task_ended.clone(),
            skip_git_repo_check: thread.skip_git_repo_check,
        })
    }

    /// Makes the checks that `exec` makes and a server does not, and fails as `exec` does.
    pub(super) fn check_working_directory(&self) -> Result<()> {
        let directory = Path::new(&self.thread.working_directory);
        let message = match directory.canonicalize() {
            Ok(real) if real.is_dir() => {
                if self.skip_git_repo_check || real.ancestors().any(is_checkout) {
                    return Ok(());
                }
                "Not inside a trusted directory and --skip-git-repo-check was not specified.".into()
            }
            _ => format!("the working directory {directory:?} is not a folder"),
        };
        Err(Error::new(ErrorKind::Exit, message))
    }
}

impl ServerSettings {
    fn new(settings: Settings) -> Result<Self> {
        let Settings {
            mut env,
            mut config,
            variables,
            secrets,
            ..
        } = settings;
        // With a goal, which the model can set itself, turns would start that nobody has asked for.
        config.set("features.goals", &false.into())?;
        // Otherwise a thread stays locked for a minute after it has been let go.
        config.set("thread_unload_delay_secs", &0.into())?;
        let api_key = env
            .get(API_KEY)
            .map(|key| key.to_string_lossy().into_owned());
        if api_key.is_some() {
            // Otherwise the login would replace the user's own in `auth.json`.
            config.set("cli_auth_credentials_store", &"ephemeral".into())?;
        }
        // Colours would split the phrases by which refusals are found in the logs.
        env.set("NO_COLOR", "1");
        Ok(Self {
            arguments: config.into_arguments(),
            keeps_key_variable: variables.is_needed_in_environment(API_KEY),
            api_key,
            secrets,
            env,
        })
    }

    pub(super) fn apply(&self, command: &mut Command) {
        self.env.apply(command);
        if !self.keeps_key_variable {
            command.env_remove(API_KEY);
        }
        command.arg("app-server");
        command.args(&self.arguments);
    }
}

impl ThreadSettings {
    fn new(options: &ThreadOptions, config: Value) -> Result<Self> {
        let as_text = |path: &Path| Ok(wire::path(&absolute(path)?)?.to_owned());
        let working_directory = options.working_directory.as_deref();
        let additional_directories = options.additional_directories.iter();
        Ok(Self {
            config,
            model: options.model.clone(),
            sandbox_mode: options.sandbox_mode,
            working_directory: as_text(working_directory.unwrap_or(Path::new(".")))?,
            additional_directories: additional_directories
                .map(|path| as_text(path))
                .collect::<Result<_>>()?,
            thread_source: options.thread_source.clone(),
            is_ephemeral: options.ephemeral,
            has_approval_handler: options.on_approval.is_some(),
            takes_questions: options.on_question.is_some(),
            fork_at: options.fork_at.clone(),
            tools: describe_tools(&options.tools)?,
        })
    }
}

/// Which of these the CLI has depends on its version, its config and the model.
fn is_reserved(name: &str) -> bool {
    const BUILT_IN_TOOLS: [&str; 21] = [
        "apply_patch",
        "clock__curr_time",
        "exec",
        "exec_command",
        "list_agent_models",
        "list_mcp_resource_templates",
        "list_mcp_resources",
        "mcp",
        "read_mcp_resource",
        "request_user_input",
        "request_user_input_async",
        "send_message_to_user_async",
        "shell",
        "shell_command",
        "tool_search",
        "update_plan",
        "view_image",
        "wait",
        "web__run",
        "web_search",
        "write_stdin",
    ];
    BUILT_IN_TOOLS.contains(&name) || name.starts_with("mcp__")
}

fn describe_tools(tools: &[Arc<Tool>]) -> Result<Vec<Value>> {
    let mut names = HashSet::new();
    let mut descriptions = Vec::new();
    for tool in tools {
        let name = shorten(&tool.name, MAX_TOOL_NAME_BYTES);
        if !is_tool_name(&tool.name) {
            return Err(Error::invalid_input(format!(
                "the tool name {name:?} must have 1 to {MAX_TOOL_NAME_BYTES} ASCII letters, \
                 digits, `_` and `-`"
            )));
        }
        if is_reserved(&name) {
            return Err(Error::invalid_input(format!(
                "codex has a tool of its own by the name {name:?}, and would call that instead"
            )));
        }
        if !names.insert(&tool.name) {
            return Err(Error::invalid_input(format!(
                "two tools are named {name:?}"
            )));
        }
        if !tool.schema.is_object() || tool.schema.get("type").is_some_and(|kind| kind != "object")
        {
            let message = format!("the schema of the tool {name:?} must describe a JSON object");
            return Err(Error::new(ErrorKind::InvalidSchema, message));
        }
        descriptions.push(json!({
            "type": "function",
            "name": name,
            "description": tool.description,
            "inputSchema": tool.schema,
        }));
    }
    Ok(descriptions)
}

/// The schema goes as text, which keeps the order of its fields. Inside a JSON string a line break
/// is escaped, so any that is left is only white space.
fn on_one_line(schema: &OutputSchema) -> Result<Box<RawValue>> {
    RawValue::from_string(schema.to_string().replace(['\n', '\r'], " ")).map_err(|cause| {
        Error::new(
            ErrorKind::InvalidSchema,
            format!("cannot send the output schema: {cause}"),
        )
    })
}
