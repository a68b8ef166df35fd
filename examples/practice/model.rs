//! The model and the environment in which the two guides can be followed with no account.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use codex_supervisor::testing::{Reply, Request, ScriptedModel};

/// Gives the command a Codex CLI that talks to the model, and a name for its commits. The CLI's home is in that folder.
pub(crate) fn connect(
    command: &mut Command,
    model: &ScriptedModel,
    folder: &Path,
) -> io::Result<()> {
    let (home, url) = (folder.join("codex-home"), model.url());
    fs::create_dir_all(&home)?;
    let config =
        format!("openai_base_url = '{url}'\nanalytics.enabled = false\nfeatures.plugins = false\n");
    fs::write(home.join("config.toml"), config)?;
    command
        .env("CODEX_HOME", home)
        .env("CODEX_API_KEY", "dummy");
    command
        .env("NO_PROXY", "127.0.0.1")
        .env("no_proxy", "127.0.0.1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "practice");
        command.env(format!("GIT_{role}_EMAIL"), "practice@localhost");
    }
    Ok(())
}

/// It knows only the prompts of the guides. It overlooks `old_warn` until a check shows it.
pub(crate) fn answer(request: &Request) -> Reply {
    let (first, prompt) = (request.prompts()[0], request.prompt());
    let file = first.split(' ').nth(1).unwrap_or_default();
    let (command, answer) = match prompt {
        _ if prompt.starts_with("Move ") => (
            format!("sed -i s/old_log/log/ {file}"),
            "It calls the new logger.",
        ),
        _ if prompt.contains("old_warn") => (
            format!("sed -i s/old_warn/log/ {file}"),
            "The warning goes there too.",
        ),
        "Log the amount too." => (
            format!("sed -i 's/$/ $AMOUNT/' {file}"),
            "It logs the amount.",
        ),
        // A turn that continues does not sleep again.
        _ if first.starts_with("Run `") => (
            "[ -e begun ] || { touch begun; sleep 60; }".to_owned(),
            "The command has run.",
        ),
        _ if prompt.starts_with("Describe") => return Reply::say("It is a new Rust program."),
        _ if prompt.contains("test") => return Reply::say("It has no tests yet."),
        _ => return Reply::say("I am a script, and know only the prompts of the guides."),
    };
    match request.tool_outputs().len() {
        0 => Reply::shell(&command),
        _ => Reply::say(answer),
    }
}
