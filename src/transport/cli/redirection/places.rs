//! Finds the place in a worktree for a path that leads into the user's checkout.

use std::path::{Component, Path, PathBuf};

use crate::options::CopyOfCheckout;

pub(super) struct Places<'a> {
    copy: &'a CopyOfCheckout,
    /// The user's home as seen from the checkout, if it is in there, as with a repository of dotfiles.
    home: Option<PathBuf>,
}

impl<'a> Places<'a> {
    pub(super) fn new(copy: &'a CopyOfCheckout, home: Option<&String>) -> Self {
        let home = home.and_then(|home| seen_from(&copy.checkout, Path::new(home)));
        Self { copy, home }
    }

    /// `None` unless the path leads to the project's files in the checkout. It blocks.
    pub(super) fn in_copy(&self, path: &Path) -> Option<PathBuf> {
        let inside = seen_from(&self.copy.checkout, path)?;
        let is_projects = !inside.starts_with(".git") && !self.is_users_tool(&inside);
        is_projects.then(|| self.copy.copy.iter().chain(&inside).collect())
    }

    /// `entry` is a path, or flags with paths among them, such as `--require /a/b.js -L/a/lib`.
    pub(super) fn redirect(&self, entry: &str) -> String {
        let as_text = |path: PathBuf| path.to_string_lossy().into_owned();
        if !entry.contains(" /")
            && let Some(place) = self.in_copy(Path::new(entry))
        {
            return as_text(place);
        }
        if entry.starts_with('/') && !entry.contains(' ') {
            return entry.to_owned();
        }
        let redirect_word = |word: &str| {
            let (flag, path) = word.split_at(word.find('/')?);
            let is_flag = flag.is_empty() || flag.starts_with('-') || flag.ends_with('=');
            let place = is_flag.then(|| self.in_copy(Path::new(path)))??;
            Some(flag.to_owned() + &as_text(place))
        };
        let words = entry.split(' ');
        Vec::from_iter(words.map(|word| redirect_word(word).unwrap_or(word.to_owned()))).join(" ")
    }

    /// A hidden folder of the home, such as `.cargo` or `.local`, is not a part of any project.
    fn is_users_tool(&self, inside: &Path) -> bool {
        let in_home = self
            .home
            .as_ref()
            .and_then(|it| inside.strip_prefix(it).ok());
        let folder = in_home.and_then(|path| path.iter().next());
        folder.is_some_and(|it| it.as_encoded_bytes().starts_with(b".") && it != ".venv")
    }
}

/// The part of an absolute path that lies in the checkout, also if links lead there. It need not exist.
fn seen_from(checkout: &Path, path: &Path) -> Option<PathBuf> {
    if !path.is_absolute() {
        return None;
    }
    let goes_up = path.components().any(|part| part == Component::ParentDir);
    if !goes_up && let Ok(inside) = path.strip_prefix(checkout) {
        return Some(inside.to_owned());
    }
    let mut folders = path.ancestors();
    let (folder, real) = folders.find_map(|it| Some((it, it.canonicalize().ok()?)))?;
    let inside = real.strip_prefix(checkout).ok()?;
    Some(
        inside
            .iter()
            .chain(path.strip_prefix(folder).ok()?)
            .collect(),
    )
}
