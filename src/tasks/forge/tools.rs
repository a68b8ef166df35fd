//! Asks the user's own `gh` and `ssh`. An answer is `None` if the program is not installed, or fails.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::tasks::git::text_of;
use crate::tasks::host::{Program, Programs, command_without_terminal};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub(super) async fn token_of_gh(host: &str, programs: &Programs) -> Option<String> {
    output_of("gh", ["auth", "token", "--hostname", host], programs).await
}

/// The host that SSH's config has for an alias such as `github-work`.
pub(super) async fn host_behind(alias: &str, programs: &Programs) -> Option<String> {
    let config = output_of("ssh", ["-G", "--", alias], programs).await?;
    config
        .lines()
        .find_map(|line| line.strip_prefix("hostname "))
        .map(str::to_ascii_lowercase)
}

async fn output_of<const N: usize>(
    name: &str,
    arguments: [&str; N],
    programs: &Programs,
) -> Option<String> {
    let (path, arguments) = (which::which(name).ok()?, arguments.map(str::to_owned));
    let command = move || {
        let mut command = command_without_terminal(&path);
        command.args(&arguments);
        command
    };
    let program = Program {
        command: Box::new(command),
        input: Vec::new(),
        max_output_bytes: MAX_OUTPUT_BYTES,
        timeout: TIMEOUT,
        stop: CancellationToken::new(),
    };
    let captured = programs.run(program).await.ok()?;
    (captured.exit_code() == Some(0)).then(|| text_of(&captured.stdout))
}
