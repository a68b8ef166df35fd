//! The command line.
//!
//! Every value is joined to its flag with `=`, and an id follows `--`, so that no text can become a
//! flag.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;

use super::config::Config;
use super::env::{API_KEY, Environment};
use crate::error::{Error, Result};
use crate::input::absolute;
use crate::options::{CodexOptions, PriorUsage, ThreadOptions, TurnOptions};
use crate::secrets::Secrets;
use crate::transport::attempt::ThreadTarget;

/// Linux's limit on one argument or variable, less the NUL that ends it.
const MAX_TEXT_BYTES: usize = 128 * 1024 - 1;

/// What all attempts of a turn have in common.
pub(crate) struct Invocation {
    flags: Vec<OsString>,
    /// This flag is only for an attempt that creates the thread.
    thread_source: Option<OsString>,
    env: Environment,
    pub(super) output_schema: Option<Arc<Value>>,
    pub(super) working_directory: Option<PathBuf>,
    pub(super) prior_usage: Option<PriorUsage>,
}

/// The files that one attempt's command line names.
#[derive(Default)]
pub(super) struct Files {
    pub(super) schema: Option<PathBuf>,
    pub(super) images: Vec<PathBuf>,
}

impl Invocation {
    pub(in crate::transport) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        turn: &TurnOptions,
    ) -> Result<Self> {
        let env = Environment::new(client, thread)?;
        let mut flags = Vec::new();
        for argument in config(client, thread, &env)?.into_arguments() {
            flags.push(argument.into());
        }
        if let Some(model) = &thread.model {
            flags.push(checked_flag("--model", model)?);
        }
        if let Some(mode) = thread.sandbox_mode {
            flags.push(flag("--sandbox", mode.as_str()));
        }
        if let Some(directory) = &thread.working_directory {
            flags.push(checked_flag("--cd", absolute(directory)?)?);
        }
        for directory in &thread.additional_directories {
            flags.push(checked_flag("--add-dir", absolute(directory)?)?);
        }
        if thread.skip_git_repo_check {
            flags.push("--skip-git-repo-check".into());
        }
        if let Some(program) = &turn.cyber_access_program {
            flags.push(checked_flag("--cyber-access-program", program.as_str())?);
        }
        let thread_source = match &thread.thread_source {
            Some(source) => Some(checked_flag("--thread-source", source)?),
            None => None,
        };

        Ok(Self {
            flags,
            thread_source,
            env,
            output_schema: turn.output_schema.clone(),
            working_directory: thread.working_directory.clone(),
            prior_usage: thread.prior_usage,
        })
    }

    pub(super) fn secrets(&self) -> Secrets {
        self.env.secrets()
    }

    pub(super) fn apply(&self, command: &mut Command, target: &ThreadTarget, files: &Files) {
        self.env.apply(command);
        command.args(["exec", "--experimental-json"]);
        command.args(&self.flags);
        if let Some(schema) = &files.schema {
            command.arg(flag("--output-schema", schema));
        }
        for image in &files.images {
            command.arg(flag("--image", image));
        }
        match target {
            ThreadTarget::New => {
                command.args(&self.thread_source);
            }
            ThreadTarget::Resume(id) => {
                command.args(["resume", "--", id.as_str()]);
            }
            ThreadTarget::Fork(id) => {
                command.args(&self.thread_source);
                // Without the `-`, a fork ignores stdin and runs no turn.
                command.args(["fork", "--", id.as_str(), "-"]);
            }
        }
    }
}

fn config(client: &CodexOptions, thread: &ThreadOptions, env: &Environment) -> Result<Config> {
    let mut config = Config::default();
    config.extend(&client.overrides)?;
    config.extend(&thread.overrides)?;
    if let Some(url) = &client.base_url {
        config.set("openai_base_url", &url.0.as_str().into())?;
    }
    if let Some(effort) = &thread.model_reasoning_effort {
        config.set("model_reasoning_effort", &effort.as_str().into())?;
    }
    if let Some(is_enabled) = thread.network_access_enabled {
        config.set("sandbox_workspace_write.network_access", &is_enabled.into())?;
    }
    if let Some(mode) = &thread.web_search_mode {
        config.set("web_search", &mode.as_str().into())?;
    }
    if let Some(policy) = &thread.approval_policy {
        config.set("approval_policy", &policy.as_str().into())?;
    }
    // Otherwise the agent's commands can read the key, in every sandbox mode.
    if env.get(API_KEY).is_some() {
        config.set("shell_environment_policy.set.CODEX_API_KEY", &"".into())?;
    }
    Ok(config)
}

fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    [OsStr::new(name), value.as_ref()].join(OsStr::new("="))
}

/// A flag whose value is the user's, and so may be one that argv cannot hold.
fn checked_flag(name: &str, value: impl AsRef<OsStr>) -> Result<OsString> {
    let argument = flag(name, value);
    check_text(&argument, || format!("the value for {name}"))?;
    Ok(argument)
}

/// Refuses an argument or a `name=value` of the environment that the kernel would not pass on. The
/// error says what `describe` returns and never quotes the text, which may hold a secret.
pub(super) fn check_text(text: &OsStr, describe: impl FnOnce() -> String) -> Result<()> {
    let problem = if text.as_encoded_bytes().contains(&0) {
        "holds a NUL"
    } else if cfg!(target_os = "linux") && text.len() > MAX_TEXT_BYTES {
        "is too long: Linux allows 128 KiB for one argument or variable, so put the text in a file"
    } else {
        return Ok(());
    };
    Err(Error::invalid_input(format!("{} {problem}", describe())))
}
