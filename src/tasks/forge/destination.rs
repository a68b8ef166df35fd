//! The remote of one repository, and the forge behind it.

use super::address::{Address, Scheme};
use super::api::Api;
use super::http::{Http, is_gitea};
use super::login::Token;
use super::options::{Forge, PublishOptions};
use super::outcome::{OrHalt, PublishOutcome};
use super::pace::Pace;
use super::records::Settings;
use super::tools::host_behind;
use crate::secrets::SecretList;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::{NamedRemote, ObjectId};
use crate::tasks::host::Programs;
use crate::tasks::workspace::StoredRepository;

pub(super) struct Destination {
    pub(super) remote: NamedRemote,
    /// The journal knows the remote by this. It has no login in it.
    pub(super) key: String,
    /// It is `None` if the remote is no known forge, so that branches are only pushed.
    pub(super) api: Option<Api>,
    /// The full name of the branch that the runs have started from, if they have from one.
    base_branch: Option<String>,
}

/// The remote's branch that a pull request goes into.
pub(super) struct Target {
    pub(super) branch: String,
    /// Such as `origin/main`.
    pub(super) label: String,
    pub(super) tip: ObjectId,
}

impl Destination {
    /// It adds the forge to the settings, and its token to the secrets.
    pub(super) async fn open(
        stored: StoredRepository,
        options: &PublishOptions,
        settings: &mut Settings,
        secrets: &mut SecretList,
    ) -> Result<Self> {
        let (name, programs) = (options.remote_name(), stored.repository.programs.clone());
        let base_branch = stored.repository.base_branch.clone();
        let mut remote = NamedRemote::find(stored.repository, name)
            .await
            .map_err(Error::refused)?;
        let address = address_of(&remote, &programs).await;
        let key = address
            .as_ref()
            .map_or_else(|| name.to_owned(), Address::key);
        let known = options.forge.or(settings.forges.get(&key).copied());
        let mut api = None;
        match tell_forge(known, address.as_ref())?.zip(address) {
            Some((forge, address)) => {
                let token = Token::find(forge, &address, &programs).await?;
                token.add_to(secrets);
                settings.forges.insert(key.clone(), forge);
                let http = Http::new(forge, &address, token, Pace::new(forge, options.pace));
                api = Some(Api::new(forge, http));
            }
            None => tracing::warn!(
                "the remote {name} seems to be neither GitHub nor Gitea, so its branches are pushed and no pull request is \
                 opened; if it is one of them, say so with PublishOptions::forge"
            ),
        }
        remote.list_branches().await.map_err(Error::refused)?;
        if let Some(target) = &options.target {
            refuse_unless!(
                remote.tip_of(target).is_some(),
                "the remote {name} has no branch {target:?} for PublishOptions::target"
            );
        }
        Ok(Self {
            remote,
            key,
            api,
            base_branch,
        })
    }

    /// `chosen` is what the user or the pull request says, and `base_name` what the work has started from.
    pub(super) async fn target(
        &mut self,
        chosen: Option<&str>,
        base_name: Option<&str>,
    ) -> OrHalt<Target> {
        let branch = match chosen {
            Some(branch) => Some(branch.to_owned()),
            None => {
                self.remote
                    .branch_for(base_name.or(self.base_branch.as_deref()))
                    .await?
            }
        };
        let name = self.remote.name().to_owned();
        let no_branch = || {
            PublishOutcome::HeldBack.because(format!(
                "{name} has no branch for it to go into: push the one that it has started from, or name one with PublishOptions::target"
            ))
        };
        let branch = branch.ok_or_else(no_branch)?;
        Ok(Target {
            tip: self
                .remote
                .fetch_tip(&branch)
                .await?
                .ok_or_else(no_branch)?,
            label: format!("{name}/{branch}"),
            branch,
        })
    }
}

async fn address_of(remote: &NamedRemote, programs: &Programs) -> Option<Address> {
    let mut address = Address::parse(remote.url())?;
    if address.scheme == Scheme::Ssh
        && address.host_of_github().is_none()
        && let Some(host) = host_behind(&address.host, programs).await
    {
        address.host = host;
    }
    Some(address)
}

/// It is `None` for a remote that is no known forge.
fn tell_forge(known: Option<Forge>, address: Option<&Address>) -> Result<Option<Forge>> {
    match (known, address) {
        (None, None) => Ok(None),
        (Some(forge), None) => Err(Error::Refused(format!(
            "the remote cannot be on {forge}: its URL is not of the form https://HOST/OWNER/NAME or git@HOST:OWNER/NAME"
        ))),
        (Some(forge), Some(_)) => Ok(Some(forge)),
        (None, Some(address)) if address.host_of_github().is_some() => Ok(Some(Forge::GitHub)),
        (None, Some(address)) => match is_gitea(address) {
            Ok(is_gitea) => Ok(is_gitea.then_some(Forge::Gitea)),
            // A server that is reached by SSH need have no pages.
            Err(_) if address.scheme == Scheme::Ssh => Ok(None),
            Err(cause) => Err(Error::Refused(format!(
                "cannot tell which forge the remote is: {cause}"
            ))),
        },
    }
}
