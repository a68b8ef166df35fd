//! The user's extra arguments for `codex exec`, as far as this crate has to understand them.

use std::ffi::OsString;
use std::ops::Range;

use super::config::Config;
use super::layers::ConfigFlags;
use super::text::check_text;
use crate::error::{Error, Result};
use crate::options::{SandboxMode, ThreadOptions};
use crate::secrets::shorten;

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

pub(in crate::transport) struct ExtraArgs {
    arguments: Vec<OsString>,
    pub(in crate::transport) flags: Vec<ExtraFlag>,
}

impl ExtraArgs {
    pub(in crate::transport) fn of(thread: &ThreadOptions) -> Result<Self> {
        let arguments: Vec<_> = thread.extra_args.iter().map(|arg| arg.0.clone()).collect();
        let flags = parse_extra_args(&arguments)?;
        Ok(Self { arguments, flags })
    }

    pub(in crate::transport) fn config_flags<'a>(
        &'a self,
        thread: &'a ThreadOptions,
    ) -> ConfigFlags<'a> {
        let mut flags = ConfigFlags {
            profile: thread.profile.as_deref(),
            local_provider: None,
            oss: thread.oss,
            ignore_user_config: thread.ignore_user_config,
        };
        for flag in &self.flags {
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

    /// The mode that the flags or else the options name, if any do.
    pub(in crate::transport) fn sandbox_mode(&self, thread: &ThreadOptions) -> Option<SandboxMode> {
        let mut mode = thread.sandbox_mode;
        for flag in &self.flags {
            match flag.name.as_str() {
                "-s" | "--sandbox" => mode = flag.value.as_deref().and_then(SandboxMode::named),
                "--approve-for-me" | "--full-auto" => mode = Some(SandboxMode::WorkspaceWrite),
                "--dangerously-bypass-approvals-and-sandbox" | "--yolo" => {
                    mode = Some(SandboxMode::DangerFullAccess);
                }
                _ => {}
            }
        }
        mode
    }

    /// Returns the arguments to pass as they are, and a config that knows of their entries. An entry
    /// with a secret is left to that config, which keeps the secret out of argv.
    pub(in crate::transport) fn arguments_and_config(&self) -> Result<(Vec<OsString>, Config)> {
        let mut arguments = Vec::new();
        let mut config = Config::default();
        for flag in &self.flags {
            match flag.config_entry() {
                Some(entry) if Config::has_secret(entry) => {
                    config.push_entry(entry)?;
                    continue;
                }
                Some(entry) => config.record_entry(entry)?,
                None => {}
            }
            arguments.extend_from_slice(&self.arguments[flag.positions.clone()]);
        }
        Ok((arguments, config))
    }
}

/// A flag among the user's extra arguments.
pub(in crate::transport) struct ExtraFlag {
    pub(in crate::transport) name: String,
    pub(in crate::transport) value: Option<String>,
    /// Which of the arguments it takes up.
    positions: Range<usize>,
}

impl ExtraFlag {
    /// Reads `--name`, `--name=value`, `-n`, `-nvalue` or `-n=value`. Anything else is no flag.
    fn parse(argument: &str, index: usize) -> Option<Self> {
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
            positions: index..index + 1,
        })
    }

    pub(in crate::transport) fn config_entry(&self) -> Option<&str> {
        let is_entry = matches!(self.name.as_str(), "-c" | "--config");
        self.value.as_deref().filter(|_| is_entry)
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
        if let Some(flag) = ExtraFlag::parse(&text, index) {
            flags.push(flag);
        } else if let Some(flag) = flags.last_mut()
            && flag.can_take_value()
            && text != "--"
        {
            flag.value = Some(text.into_owned());
            flag.positions.end += 1;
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
