//! The command line.
//!
//! Every value is joined to its flag with `=`, and an id follows `--`, so that no text can become a
//! flag.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::config::Config;
use super::env::{API_KEY, Environment};
use crate::error::{Error, Result};
use crate::input::absolute;
use crate::options::{CodexOptions, ThreadOptions, TurnOptions};
use crate::protocol::ThreadId;
use crate::secrets::Secrets;

/// The conversation that a process is to open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ThreadTarget {
    New,
    Resume(ThreadId),
    Fork(ThreadId),
}

impl ThreadTarget {
    pub(crate) fn check(&self) -> Result<()> {
        match self {
            // The CLI would start a new thread instead.
            Self::Resume(id) | Self::Fork(id)
                if id.as_str().trim().is_empty() || id.as_str().contains('\0') =>
            {
                Err(Error::invalid_input(
                    "the thread id is empty or holds a NUL",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// What all attempts of a turn have in common.
pub(crate) struct Invocation {
    flags: Vec<OsString>,
    thread_source: Option<OsString>,
    env: Environment,
}

impl Invocation {
    pub(crate) fn new(
        client: &CodexOptions,
        thread: &ThreadOptions,
        turn: &TurnOptions,
    ) -> Result<Self> {
        let env = Environment::new(client, thread)?;
        let mut flags: Vec<OsString> = config(client, thread, &env)?.into_args().collect();
        flags.extend(thread.model.as_ref().map(|model| flag("--model", model)));
        flags.extend(
            thread
                .sandbox_mode
                .map(|mode| flag("--sandbox", mode.as_str())),
        );
        if let Some(directory) = &thread.working_directory {
            flags.push(flag("--cd", absolute(directory)?));
        }
        for directory in &thread.additional_directories {
            flags.push(flag("--add-dir", absolute(directory)?));
        }
        flags.extend(
            thread
                .skip_git_repo_check
                .then(|| "--skip-git-repo-check".into()),
        );
        flags.extend(
            turn.cyber_access_program
                .as_ref()
                .map(|name| flag("--cyber-access-program", name.as_str())),
        );
        let thread_source = thread
            .thread_source
            .as_ref()
            .map(|source| flag("--thread-source", source));

        if let Some(bad) = flags
            .iter()
            .chain(&thread_source)
            .find(|flag| flag.as_encoded_bytes().contains(&0))
        {
            let name = bad
                .to_string_lossy()
                .split('=')
                .next()
                .unwrap_or_default()
                .to_owned();
            return Err(Error::invalid_input(format!(
                "the value for {name} holds a NUL"
            )));
        }
        Ok(Self {
            flags,
            thread_source,
            env,
        })
    }

    pub(crate) fn secrets(&self) -> Secrets {
        self.env.secrets()
    }

    pub(crate) fn command(
        &self,
        program: &Path,
        target: &ThreadTarget,
        schema: Option<&Path>,
        images: &[PathBuf],
    ) -> Command {
        let mut command = Command::new(program);
        self.env.apply(&mut command);
        command
            .args(["exec", "--experimental-json"])
            .args(&self.flags);
        command.args(schema.map(|path| flag("--output-schema", path)));
        command.args(images.iter().map(|path| flag("--image", path)));
        match target {
            ThreadTarget::New => command.args(&self.thread_source),
            ThreadTarget::Resume(id) => command.args(["resume", "--", id.as_str()]),
            // Without the `-`, a fork ignores stdin and runs no turn.
            ThreadTarget::Fork(id) => {
                command
                    .args(&self.thread_source)
                    .args(["fork", "--", id.as_str(), "-"])
            }
        };
        command
    }
}

fn config(client: &CodexOptions, thread: &ThreadOptions, env: &Environment) -> Result<Config> {
    let mut config = Config::default();
    config.extend(&client.overrides)?;
    config.extend(&thread.overrides)?;
    let named: [(&str, Option<Value>); 6] = [
        (
            "openai_base_url",
            client.base_url.as_ref().map(|url| url.0.as_str().into()),
        ),
        (
            "model_reasoning_effort",
            thread
                .model_reasoning_effort
                .as_ref()
                .map(|effort| effort.as_str().into()),
        ),
        (
            "sandbox_workspace_write.network_access",
            thread.network_access_enabled.map(Value::from),
        ),
        (
            "web_search",
            thread
                .web_search_mode
                .as_ref()
                .map(|mode| mode.as_str().into()),
        ),
        (
            "approval_policy",
            thread
                .approval_policy
                .as_ref()
                .map(|policy| policy.as_str().into()),
        ),
        // Otherwise the agent's commands can read the key, in every sandbox mode.
        (
            "shell_environment_policy.set.CODEX_API_KEY",
            env.get(API_KEY).map(|_| "".into()),
        ),
    ];
    for (key, value) in named {
        if let Some(value) = value {
            config.set(key, &value)?;
        }
    }
    Ok(config)
}

fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    [OsStr::new(name), value.as_ref()].join(OsStr::new("="))
}
