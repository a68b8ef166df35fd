//! The command line.
//!
//! Every value is joined to its flag with `=`, and an id follows `--`, so that no text can become a
//! flag. The user's extra arguments come first, where a flag of ours always follows them: so none
//! can take `resume` or an id for its value.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::input::absolute;
use crate::options::{CodexOptions, PriorUsage, ThreadOptions, TurnOptions};
use crate::schema::OutputSchema;
use crate::secrets::{Secrets, shorten};
use crate::transport::attempt::ThreadTarget;
use crate::transport::cli::{Config, Environment, ProviderFlags, Settings, check_text};

/// How much of a flag's name an error quotes.
const FLAG_CHARS: usize = 50;

/// The flags of `codex exec` that are known to take no value.
const SWITCHES: [&str; 15] = [
    "--approve-for-me",
    "--cloud",
    "--dangerously-bypass-approvals-and-sandbox",
    "--dangerously-bypass-hook-trust",
    "--ephemeral",
    "--experimental-json",
    "--ignore-rules",
    "--ignore-user-config",
    "--json",
    "--oss",
    "--skip-git-repo-check",
    "--strict-config",
    "--trust",
    "--worktree",
    "--yolo",
];

/// What all attempts of a turn have in common.
pub(crate) struct Invocation {
    extra_args: Vec<OsString>,
    flags: Vec<OsString>,
    /// This flag is only for an attempt that creates the thread.
    thread_source: Option<OsString>,
    env: Environment,
    provider_keys: Box<[String]>,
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
        let extra_args: Vec<_> = thread.extra_args.iter().map(|arg| arg.0.clone()).collect();
        let extra_flags = parse_extra_args(&extra_args)?;
        let Settings {
            env,
            config,
            providers,
        } = Settings::new(
            client,
            thread,
            &provider_flags(thread, &extra_flags),
            extra_config(&extra_flags)?,
        )?;

        let mut flags = Vec::new();
        for argument in config.into_arguments() {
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
            provider_keys: providers.keys(&env),
            env,
            output_schema: turn.output_schema.clone(),
            working_directory: thread.working_directory.clone(),
            prior_usage: thread.prior_usage,
        })
    }

    pub(super) fn secrets(&self) -> Secrets {
        self.env.secrets(&self.provider_keys)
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

fn extra_config(extra_flags: &[ExtraFlag]) -> Result<Config> {
    let mut config = Config::default();
    for flag in extra_flags {
        if let ("-c" | "--config", Some(entry)) = (flag.name.as_str(), &flag.value) {
            config.record_extra(entry)?;
        }
    }
    Ok(config)
}

fn provider_flags<'a>(
    thread: &'a ThreadOptions,
    extra_flags: &'a [ExtraFlag],
) -> ProviderFlags<'a> {
    let mut flags = ProviderFlags {
        profile: thread.profile.as_deref(),
        local_provider: None,
        oss: thread.oss,
        ignore_user_config: thread.ignore_user_config,
    };
    for flag in extra_flags {
        match flag.name.as_str() {
            "-p" | "--profile" | "--profile-v2" => flags.profile = flag.value.as_deref(),
            "--local-provider" => flags.local_provider = flag.value.as_deref(),
            "--oss" => flags.oss = true,
            "--ignore-user-config" => flags.ignore_user_config = true,
            _ => {}
        }
    }
    flags
}

/// A flag among the user's extra arguments.
struct ExtraFlag {
    name: String,
    value: Option<String>,
}

impl ExtraFlag {
    /// Reads `--name`, `--name=value`, `-n`, `-nvalue` or `-n=value`. Anything else is no flag.
    fn parse(argument: &str) -> Option<Self> {
        if !argument.starts_with('-') || argument == "-" || argument == "--" {
            return None;
        }
        let name_end = if argument.starts_with("--") {
            argument.find('=').unwrap_or(argument.len())
        } else {
            2
        };
        let (name, rest) = argument.split_at_checked(name_end)?;
        let value = match rest {
            "" => None,
            _ => Some(rest.strip_prefix('=').unwrap_or(rest).to_owned()),
        };
        Some(Self {
            name: name.to_owned(),
            value,
        })
    }

    fn can_take_value(&self) -> bool {
        self.value.is_none() && !SWITCHES.contains(&self.name.as_str())
    }
}

/// Pairs each flag with its value. Any other word is refused, because the CLI would run it as a
/// subcommand, or send it to the model in place of the prompt.
fn parse_extra_args(args: &[OsString]) -> Result<Vec<ExtraFlag>> {
    let mut flags: Vec<ExtraFlag> = Vec::new();
    for (index, argument) in args.iter().enumerate() {
        let text = argument.to_string_lossy();
        let position = index + 1;
        if let Some(flag) = ExtraFlag::parse(&text) {
            flags.push(flag);
        } else if let Some(flag) = flags.last_mut()
            && flag.can_take_value()
            && text != "--"
        {
            flag.value = Some(text.into_owned());
        } else {
            return Err(Error::invalid_input(format!(
                "extra argument {position} is neither a flag nor a flag's value, so codex would \
                 take it for a prompt or a subcommand: write each as --flag or --flag=value"
            )));
        }
        let name = flags.last().map_or("", |flag| &flag.name);
        check_text(argument, || {
            format!("extra argument {position} ({})", shorten(name, FLAG_CHARS))
        })?;
    }
    Ok(flags)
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
