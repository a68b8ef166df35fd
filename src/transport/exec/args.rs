//! The command line.
//!
//! Every value is joined to its flag with `=`, and an id follows `--`, so that no text can become a
//! flag. The user's extra arguments come first, where a flag of ours always follows them: so none
//! can take `resume` or an id for its value.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use super::unreported::BlindSpots;
use crate::error::{Error, Result};
use crate::input::absolute;
use crate::options::{CodexOptions, PriorUsage, ThreadOptions, TurnOptions};
use crate::schema::OutputSchema;
use crate::secrets::Secrets;
use crate::transport::attempt::ThreadTarget;
use crate::transport::cli::{
    Environment, ExtraArgs, INSTRUCTIONS, Settings, check_text, codex_home,
};
use crate::transport::saved_instructions::{Told, told};

/// What all attempts of a turn have in common.
pub(crate) struct Invocation {
    extra_args: Vec<OsString>,
    flags: Vec<OsString>,
    /// This flag is only for an attempt that creates the thread.
    thread_source: Option<OsString>,
    env: Environment,
    /// Those that the options name. A change in the user's own config is no reason to refuse a turn.
    instructions: Option<String>,
    pub(super) secrets: Secrets,
    pub(super) blind_spots: BlindSpots,
    pub(super) output_schema: Option<Arc<OutputSchema>>,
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
        if thread.fork_at.is_some() {
            return Err(Error::needs_app_server("a fork at a turn"));
        }
        let extra = ExtraArgs::of(thread)?;
        let (extra_args, config) = extra.arguments_and_config()?;
        let config_flags = extra.config_flags(thread);
        let mut settings = Settings::read(client, thread, &config_flags, config)?;
        settings.check_profile(&config_flags)?;
        if thread.keep_background_processes {
            settings.check_can_keep_processes(extra.sandbox_mode(thread), &config_flags)?;
        }
        settings.protect(thread, &[])?;
        settings.leave_outages_to(turn)?;
        let blind_spots = BlindSpots::new(&settings, &extra, thread.is_ephemeral());

        let instructions = settings.config.table().get(INSTRUCTIONS);
        let instructions = instructions.and_then(|it| it.as_str()).map(str::to_owned);

        let mut flags = Vec::new();
        for argument in settings.config.into_arguments() {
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
        if let Some(name) = &thread.profile {
            flags.push(checked_flag("--profile", name)?);
        }
        if thread.ephemeral {
            flags.push("--ephemeral".into());
        }
        if thread.oss {
            flags.push("--oss".into());
        }
        if thread.ignore_user_config {
            flags.push("--ignore-user-config".into());
        }
        if let Some(program) = &turn.cyber_access_program {
            flags.push(checked_flag("--cyber-access-program", program.as_str())?);
        }
        let thread_source = match &thread.thread_source {
            Some(source) => Some(checked_flag("--thread-source", source)?),
            None => None,
        };

        Ok(Self {
            extra_args,
            flags,
            thread_source,
            instructions: instructions.filter(|text| !text.trim().is_empty()),
            blind_spots,
            secrets: settings.secrets,
            env: settings.env,
            output_schema: turn.output_schema.clone(),
            working_directory: thread.working_directory.clone(),
            prior_usage: thread.prior_usage,
        })
    }

    /// The CLI would go on with the instructions that a saved thread has, and say nothing. It blocks.
    pub(super) fn check_instructions(&self, target: &ThreadTarget) -> Result<()> {
        if let ThreadTarget::Resume(id) | ThreadTarget::Fork(id) = target
            && let Some(instructions) = &self.instructions
            && let Some(home) = codex_home(&self.env)
            && told(&home.join("sessions"), id, instructions) == Some(Told::Others)
        {
            return Err(Error::invalid_input(
                "the thread has other instructions, and the exec transport cannot change them: \
                 use Transport::AppServer or SharedAppServer, or start a new thread",
            ));
        }
        Ok(())
    }

    pub(super) fn apply(&self, command: &mut Command, target: &ThreadTarget, files: &Files) {
        self.env.apply(command);
        command.arg("exec");
        command.args(&self.extra_args);
        command.arg("--experimental-json");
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

fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    [OsStr::new(name), value.as_ref()].join(OsStr::new("="))
}

/// A flag whose value is the user's, and so may be one that argv cannot hold.
fn checked_flag(name: &str, value: impl AsRef<OsStr>) -> Result<OsString> {
    let argument = flag(name, value);
    check_text(&argument, || format!("the value for {name}"))?;
    Ok(argument)
}
