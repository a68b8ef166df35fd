//! Makes commits that are signed, and signed off, as the user has asked.

use sha2::{Digest, Sha256};

use super::command::text_of;
use super::object_id::ObjectId;
use super::repository::Repository;
use crate::Result;

/// Its Git runs in the user's checkout, where their config, and any path in it, means what it does for them.
pub(crate) struct Committer<'a> {
    repository: &'a Repository,
    signs: bool,
    sign_off: Option<String>,
}

impl<'a> Committer<'a> {
    /// What is `None` is as the user's config has it.
    pub(crate) async fn new(
        repository: &'a Repository,
        signs: Option<bool>,
        signs_off: Option<bool>,
    ) -> Result<Self> {
        let mut sign_off = None;
        if asked_or_configured(signs_off, repository, "format.signOff").await? {
            let ask = repository.plain_git.args(["var", "GIT_COMMITTER_IDENT"]);
            let line = text_of(&ask.run(&repository.programs).await?);
            let identity = line.split_inclusive('>').next().unwrap_or_default();
            sign_off = Some(format!("Signed-off-by: {identity}"));
        }
        Ok(Self {
            repository,
            signs: asked_or_configured(signs, repository, "commit.gpgSign").await?,
            sign_off,
        })
    }

    /// A hash of all that [`commit`](Self::commit) would make a commit from, but for the time.
    pub(crate) fn recipe(&self, tree: &ObjectId, parent: &ObjectId, message: &str) -> String {
        let message = self.signed_off(message);
        let all = format!("{tree} {parent} {} {message}", self.signs);
        format!("{:.32x}", Sha256::digest(all))
    }

    pub(crate) async fn commit(
        &self,
        tree: &ObjectId,
        parent: &ObjectId,
        message: &str,
    ) -> Result<ObjectId> {
        let signing = if self.signs { "-S" } else { "--no-gpg-sign" };
        let git = self
            .repository
            .plain_git
            .args(["commit-tree", signing, "-p"]);
        let git = git
            .args([parent, tree])
            .input(self.signed_off(message) + "\n");
        ObjectId::from_output(&git.run(&self.repository.programs).await?)
    }

    fn signed_off(&self, message: &str) -> String {
        let Some(sign_off) = &self.sign_off else {
            return message.to_owned();
        };
        // Git takes only the last paragraph for trailers.
        let is_trailer = |line: &str| {
            line.split_once(": ")
                .is_some_and(|(key, _)| !key.contains(' '))
        };
        match message.rsplit_once("\n\n") {
            Some((_, last)) if last.lines().last() == Some(sign_off) => message.to_owned(),
            Some((_, last)) if last.lines().all(is_trailer) => format!("{message}\n{sign_off}"),
            _ => format!("{message}\n\n{sign_off}"),
        }
    }
}

async fn asked_or_configured(
    asked: Option<bool>,
    repository: &Repository,
    key: &str,
) -> Result<bool> {
    if let Some(asked) = asked {
        return Ok(asked);
    }
    let ask = repository
        .plain_git
        .args(["config", "--type=bool", "--get", key]);
    let value = ask.try_run(&repository.programs).await?;
    Ok(value.is_some_and(|value| text_of(&value) == "true"))
}
