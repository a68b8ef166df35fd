//! The patterns by which a task names files.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

/// Each is relative to the task's working directory, and takes in all that is below a folder that it
/// matches. One with no `/` matches at any depth, as in a `.gitignore`.
#[derive(Clone, Default)]
pub(crate) struct Globs {
    /// A pattern that leads out of the repository is `None`, and matches nothing.
    patterns: Vec<Option<Pattern>>,
}

impl Globs {
    /// `subfolder` is the working directory, from the repository's root.
    pub(crate) fn new(texts: &Option<Vec<String>>, subfolder: &Path) -> Self {
        Self::parse(texts, subfolder, |text| !text.contains('/'))
    }

    /// As [`new`](Self::new), but a plain name stands for one path only. It is for globs that allow something.
    pub(crate) fn anchored(texts: &Option<Vec<String>>, subfolder: &Path) -> Self {
        Self::parse(texts, subfolder, |text| {
            !text.contains('/') && text.contains('*')
        })
    }

    fn parse(
        texts: &Option<Vec<String>>,
        subfolder: &Path,
        is_at_any_depth: fn(&str) -> bool,
    ) -> Self {
        let pattern_of = |text: &String| {
            let text = text.trim_end_matches('/');
            let mut path = PathBuf::from(Pattern::escape(&subfolder.to_string_lossy()));
            if is_at_any_depth(text) {
                path.push("**");
            }
            Pattern::new(&join_within(&path, text)?.to_string_lossy()).ok()
        };
        Self {
            patterns: texts.iter().flatten().map(pattern_of).collect(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The path is from the repository's root.
    pub(crate) fn matches(&self, path: impl AsRef<Path>) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let matches = |path: &Path| {
            let text = path.to_string_lossy();
            self.patterns
                .iter()
                .flatten()
                .any(|pattern| pattern.matches_with(&text, options))
        };
        !self.is_empty() && path.as_ref().ancestors().any(matches)
    }
}

pub(super) fn check_glob(text: &str) -> anyhow::Result<()> {
    anyhow::ensure!(!text.trim().is_empty(), "it is blank");
    anyhow::ensure!(
        !text.starts_with('/'),
        "it must be relative to the working directory"
    );
    anyhow::ensure!(!text.starts_with('!'), "it cannot be negated");
    Pattern::new(text)?;
    Ok(())
}

/// Follows a relative path from a folder of a repository. It is `None` if that leads out of the root.
pub(crate) fn join_within(folder: &Path, relative: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in relative
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
    {
        match part {
            ".." if path.pop() => {}
            ".." => return None,
            part => path.push(part),
        }
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_is_from_the_working_directory_and_takes_in_what_is_below_a_folder() {
        for (glob, subfolder, path, as_usual, as_anchored) in [
            ("target", "", "a/target/debug/x", true, false),
            ("target/", "", "target/x", true, true),
            ("*.md", "", "docs/a.md", true, true),
            ("src/*.rs", "", "src/a/b.rs", false, false),
            ("./src/**", "", "src/a/b.rs", true, true),
            ("a.txt", "s[u]b", "s[u]b/a.txt", true, true),
            ("a.txt", "sub", "a.txt", false, false),
            ("../a.txt", "sub", "a.txt", true, true),
            (".", "sub", "sub/a", true, true),
        ] {
            let (globs, subfolder) = (Some(vec![glob.to_owned()]), Path::new(subfolder));
            let matches =
                [Globs::new, Globs::anchored].map(|parse| parse(&globs, subfolder).matches(path));
            assert_eq!(matches, [as_usual, as_anchored], "{glob} {path}");
        }
    }
}
