//! Finds the token for a forge, and tells which host may have it.

use std::env;

use super::address::{Address, Scheme};
use super::options::Forge;
use super::tools::token_of_gh;
use crate::secrets::{BLANK, SecretList};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::host::Programs;

/// It has no `Debug` and no `Display`, so it cannot get into a message by mistake.
pub(super) struct Token {
    text: String,
    /// The name of its variable, or `gh`.
    pub(super) source: &'static str,
}

impl Token {
    pub(super) async fn find(forge: Forge, address: &Address, programs: &Programs) -> Result<Self> {
        let host = address
            .host_of_github()
            .map_or_else(|| address.host_and_port(), str::to_owned);
        let variables = variables_for(forge, address)?;
        let mut token = variables
            .iter()
            .find_map(|name| Self::unless_blank(&env::var(name).ok()?, name));
        let mut way_out = format!("set {}", variables[0]);
        if token.is_none() && forge == Forge::GitHub {
            token = token_of_gh(&host, programs)
                .await
                .and_then(|text| Self::unless_blank(&text, "gh"));
            way_out += &format!(", or run `gh auth login --hostname {host}`");
        }
        token.ok_or_else(|| {
            Error::Refused(format!(
                "there is no token for {forge} at {host}: {way_out}"
            ))
        })
    }

    fn unless_blank(text: &str, source: &'static str) -> Option<Self> {
        let text = text.trim().to_owned();
        (!text.is_empty()).then_some(Self { text, source })
    }

    pub(super) fn header(&self) -> String {
        format!("Bearer {}", self.text)
    }

    /// An agent may have read it where `gh` keeps it.
    pub(super) fn add_to(&self, secrets: &mut SecretList) {
        secrets.add(&self.text);
    }

    /// A server may quote a token that it does not know.
    pub(super) fn blanked_in(&self, text: &str) -> String {
        text.replace(&self.text, BLANK)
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
