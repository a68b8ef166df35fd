//! Which options each transport supports.

use crate::error::{Error, Result};
use crate::input::Input;
use crate::options::{CodexOptions, ThreadOptions, Transport, TurnOptions};

/// Refuses an option that the client's transport would have to ignore.
pub(in crate::transport) fn check_support(
    client: &CodexOptions,
    thread: &ThreadOptions,
    turn: &TurnOptions,
) -> Result<()> {
    match client.transport {
        Transport::Exec => check_for_exec(thread, turn),
        Transport::AppServer => check_for_app_server(thread),
        Transport::SharedAppServer => {
            check_for_app_server(thread)?;
            check_for_sharing(client, thread)
        }
    }
}

pub(in crate::transport) fn check_input_for_exec(input: &Input) -> Result<()> {
    let used = [
        ("untrusted input", !input.untrusted.is_empty()),
        ("compaction on request", input.is_compaction),
    ];
    match first_in_use(&used) {
        Some(what) => Err(Error::needs_app_server(what)),
        None => Ok(()),
    }
}

fn check_for_exec(thread: &ThreadOptions, turn: &TurnOptions) -> Result<()> {
    let used = [
        ("token limits", turn.token_limit.is_some()),
        ("approvals", thread.on_approval.is_some()),
        ("questions", thread.on_question.is_some()),
        ("tools", !thread.tools.is_empty()),
    ];
    match first_in_use(&used) {
        Some(what) => Err(Error::needs_app_server(what)),
        None => Ok(()),
    }
}

pub(super) fn check_for_app_server(thread: &ThreadOptions) -> Result<()> {
    let used = [
        ("a profile", thread.profile.is_some()),
        (
            "oss (set the config entry model_provider instead)",
            thread.oss,
        ),
        ("ignore-user-config", thread.ignore_user_config),
        ("extra arguments", !thread.extra_args.is_empty()),
    ];
    match first_in_use(&used) {
        Some(what) => Err(needs_exec(what)),
        None => Ok(()),
    }
}

fn check_for_sharing(client: &CodexOptions, thread: &ThreadOptions) -> Result<()> {
    if client.threads_per_server == 0 {
        return Err(Error::invalid_input(
            "threads_per_server is 0, so no turn could run",
        ));
    }
    if thread.keep_background_processes {
        return Err(Error::invalid_input(
            "a shared server cannot keep background processes, as they would end with it: \
             use Transport::AppServer or Exec",
        ));
    }
    Ok(())
}

fn first_in_use<'a>(options: &[(&'a str, bool)]) -> Option<&'a str> {
    let (name, _) = options.iter().find(|(_, is_used)| *is_used)?;
    Some(name)
}

pub(super) fn needs_exec(what: &str) -> Error {
    Error::invalid_input(format!(
        "an app-server cannot take {what}: use Transport::Exec"
    ))
}
