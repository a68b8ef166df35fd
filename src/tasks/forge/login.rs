//! Finds the token for a forge, and tells which host may have it.

use std::env;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::address::{Address, Scheme};
use super::options::Forge;
use crate::secrets::{BLANK, SecretList};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::text_of;
use crate::tasks::host::{Program, Programs, command_without_terminal};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// It has no `Debug` and no `Display`, so it cannot get into a message by mistake.
pub(super) struct Token(String);

impl Token {
    pub(super) async fn find(forge: Forge, address: &Address, programs: &Programs) -> Result<Self> {
        let host = address
            .host_of_github()
            .map_or_else(|| address.host_and_port(), str::to_owned);
        let variables = variables_for(forge, address)?;
        let is_given = |token: &String| !token.trim().is_empty();
        let mut token = variables
            .iter()
            .find_map(|name| env::var(name).ok().filter(is_given));
        let mut way_out = format!("set {}", variables[0]);
        if token.is_none() && forge == Forge::GitHub {
            token = output_of("gh", ["auth", "token", "--hostname", &host], programs)
                .await
                .filter(is_given);
            way_out += &format!(", or run `gh auth login --hostname {host}`");
        }
        let no_token = || {
            Error::Refused(format!(
                "there is no token for {forge} at {host}: {way_out}"
            ))
        };
        Ok(Self(token.ok_or_else(no_token)?.trim().to_owned()))
    }

    pub(super) fn header(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// An agent may have read it where `gh` keeps it.
    pub(super) fn add_to(&self, secrets: &mut SecretList) {
        secrets.add(&self.0);
    }

    /// A server may quote a token that it does not know.
    pub(super) fn blanked_in(&self, text: &str) -> String {
        text.replace(&self.0, BLANK)
    }
}

/// The variables whose token that host may have, in the order in which `gh` looks at them.
fn variables_for(forge: Forge, address: &Address) -> Result<&'static [&'static str]> {
    let is_github = address.host_of_github().is_some();
    refuse_unless!(
        is_github || address.scheme != Scheme::Http || address.is_loopback(),
        "a token goes only over HTTPS, and the remote's URL begins with http://{}",
        address.host
    );
    refuse_unless!(
        !is_github || forge == Forge::GitHub,
        "{} is GitHub, and not {forge}",
        address.host
    );
    Ok(match forge {
        Forge::GitHub if is_github => &["GH_TOKEN", "GITHUB_TOKEN"],
        Forge::GitHub => &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"],
        Forge::Gitea => &["GITEA_TOKEN"],
    })
}

/// The host that SSH's config has for an alias such as `github-work`.
pub(super) async fn host_behind(alias: &str, programs: &Programs) -> Option<String> {
    let config = output_of("ssh", ["-G", "--", alias], programs).await?;
    config
        .lines()
        .find_map(|line| line.strip_prefix("hostname "))
        .map(str::to_ascii_lowercase)
}

/// It is `None` if the program is not installed, or fails.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_its_own_kind_of_host_and_never_in_the_clear() {
        for (forge, url, variable) in [
            (Forge::GitHub, "git@github.com:o/r", Some("GH_TOKEN")),
            (
                Forge::GitHub,
                "https://a.test/o/r",
                Some("GH_ENTERPRISE_TOKEN"),
            ),
            (Forge::GitHub, "http://a.test/o/r", None),
            (Forge::Gitea, "https://github.com/o/r", None),
            (Forge::Gitea, "http://a.test/o/r", None),
            (
                Forge::Gitea,
                "http://localhost:3000/o/r",
                Some("GITEA_TOKEN"),
            ),
        ] {
            let variables = variables_for(forge, &Address::parse(url).unwrap());
            assert_eq!(variables.ok().map(|names| names[0]), variable, "{url}");
        }
    }
}
