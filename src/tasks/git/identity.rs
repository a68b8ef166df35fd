//! Gives the host's commits the identity that the user's own commits have in their checkout.

use std::env;
use std::path::{Path, PathBuf};

use super::checkout::Checkout;
use super::command::{Git, text_of};

const FALLBACK: (&str, &str) = ("codex-supervisor", "codex-supervisor@localhost");

impl Checkout {
    /// `directory` is a folder of the checkout as the user has named it, with any links in its path.
    ///
    /// An `includeIf` can depend on that path or on the branch, and the host's Git runs with neither. So
    /// the identity is read once, and named in each later command. It blocks.
    pub(crate) fn with_identity_in(mut self, directory: &Path) -> Self {
        let named = shells_directory().join(directory);
        let is_root = |folder: &&Path| folder.canonicalize().is_ok_and(|it| it == self.root);
        let root = named.ancestors().find(is_root).unwrap_or(&self.root);
        // Git learns only from this variable that links have led to its working directory.
        let users_git = self.git.clone().env("PWD", root);

        for (role, variable) in [
            ("author", "GIT_AUTHOR_IDENT"),
            ("committer", "GIT_COMMITTER_IDENT"),
        ] {
            let (name, email) = identity_of(&users_git, variable)
                .unwrap_or((FALLBACK.0.to_owned(), FALLBACK.1.to_owned()));
            self.git = self.git.config(&format!("{role}.name={name}"));
            self.git = self.git.config(&format!("{role}.email={email}"));
        }
        self
    }
}

/// The name and the address, unless the user has none.
fn identity_of(git: &Git, variable: &str) -> Option<(String, String)> {
    let line = text_of(&git.args(["var", variable]).run_blocking().ok()?);
    let (name, rest) = line.split_once(" <")?;
    Some((name.to_owned(), rest.split_once('>')?.0.to_owned()))
}

/// The current folder, by the path that the user's shell has for it.
fn shells_directory() -> PathBuf {
    let real = env::current_dir().unwrap_or_default();
    let named = env::var_os("PWD").map(PathBuf::from);
    named
        .filter(|it| it.canonicalize().is_ok_and(|it| it == real))
        .unwrap_or(real)
}
