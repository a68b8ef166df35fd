//! Shell commands of the host's own: a set-up with no sandbox, and a check in the agent's.

mod flags;
mod sandbox;
mod writable;

use std::path::Path;
use std::process::Command;

use super::cli::{Environment, Redirection, Settings};
use crate::error::Result;
use crate::options::{CodexOptions, ThreadOptions};
use crate::process::command_without_terminal;
use crate::secrets::Secrets;

pub(crate) use sandbox::{Sandbox, SandboxSyntax};
pub(crate) use writable::writable_folders;

const SHELL: &str = "/bin/sh";

/// The shell waits for its stdin to be closed, which is after it has been marked. All its output goes
/// to one pipe, which keeps the order.
const PRELUDE: &str = "read -r _; exec </dev/null 2>&1; ";

/// Runs the user's own code, with all the variables that the CLI would have but for the model's keys.
pub(crate) struct Shell {
    env: Environment,
    model_keys: Vec<String>,
    pub(crate) secrets: Secrets,
}

impl Shell {
    /// It blocks.
    pub(crate) fn new(client: &CodexOptions, thread: &ThreadOptions) -> Result<Self> {
        let mut settings = Settings::read_with_extra_args(client, thread)?;
        let redirection = Redirection::of(thread, &settings.variables);
        settings.env.drop_inherited(redirection.dropped);
        for (name, value) in redirection.changed.iter().chain(&redirection.added) {
            settings.env.set(name, value);
        }
        let model_keys = settings.variables.withheld_keys();
        Ok(Self {
            model_keys: model_keys.map(str::to_owned).collect(),
            env: settings.env,
            secrets: settings.secrets,
        })
    }

    pub(crate) fn command(&self, script: &str, directory: &Path) -> Command {
        let mut command = command_without_terminal(Path::new(SHELL));
        add_script(&mut command, script, directory);
        self.env.apply(&mut command);
        for name in &self.model_keys {
            command.env_remove(name);
        }
        command
    }
}

fn add_script(command: &mut Command, script: &str, directory: &Path) {
    command.arg("-c").arg(format!("{PRELUDE}{script}"));
    command.current_dir(directory);
}
