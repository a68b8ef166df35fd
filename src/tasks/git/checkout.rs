//! What is read of the user's repository before a run, or after it. It blocks, and changes nothing.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::branch_state::all_branches;
use super::checked_out::check_is_free;
use super::command::{Git, fields, git_error, io_error, text_of};
use super::object_id::ObjectId;
use super::queries::{ask_checkout_of, ask_has_object, ask_is_ancestor, ask_tip};
use crate::Result;

/// The first whose `merge-tree` can merge without a worktree.
const MIN_VERSION: (u32, u32) = (2, 38);

/// The user's own working tree.
#[derive(Clone)]
pub(crate) struct Checkout {
    pub(crate) root: PathBuf,
    /// The one that all its worktrees share.
    pub(crate) git_dir: PathBuf,
    pub(crate) git: Git,
}

impl Checkout {
    pub(crate) fn containing(directory: &Path) -> Result<Self> {
        let mut git = Git::find(directory)?;
        check_version(&git)?;
        git = git.without_configured_hooks();
        let place = |flag| {
            let output = git
                .args(["rev-parse", "--path-format=absolute", flag])
                .run_blocking();
            let output = output.map_err(|cause| {
                git_error(format!(
                    "a worktree needs a Git checkout, and {directory:?} is in none: {cause}"
                ))
            })?;
            let path = Path::new(OsStr::from_bytes(
                output.strip_suffix(b"\n").unwrap_or(&output),
            ));
            path.canonicalize()
                .map_err(|cause| io_error("cannot find", path, &cause))
        };
        let root = place("--show-toplevel")?;
        let git_dir = place("--git-common-dir")?;
        Ok(Self { root, git_dir, git })
    }

    pub(crate) fn resolve(&self, reference: &str) -> Result<ObjectId> {
        // Two steps, because a suffix would become part of a search such as `:/fix`.
        let resolve = |name: &str| {
            let arguments = ["rev-parse", "--verify", "--quiet", "--end-of-options", name];
            self.git
                .args(arguments)
                .run_blocking()
                .and_then(|output| ObjectId::from_output(&output))
        };
        let commit = resolve(reference).and_then(|object| resolve(&format!("{object}^{{commit}}")));
        commit.map_err(|_| {
            git_error(format!(
                "the base {reference:?} is no commit of the repository {:?}",
                self.root
            ))
        })
    }

    /// The full name of the branch, local or remote, that a name such as `HEAD` or `main` stands for now.
    pub(crate) fn branch_named(&self, reference: &str) -> Option<String> {
        let flags = [
            "--verify",
            "--quiet",
            "--symbolic-full-name",
            "--end-of-options",
        ];
        let git = self.git.args(["rev-parse"]).args(flags).args([reference]);
        let name = text_of(&git.run_blocking().ok()?);
        (name.starts_with("refs/heads/") || name.starts_with("refs/remotes/")).then_some(name)
    }

    pub(crate) fn is_ancestor(&self, earlier: &ObjectId, later: &ObjectId) -> bool {
        let answer = ask_is_ancestor(&self.git, earlier, later).try_run_blocking();
        answer.is_ok_and(|answer| answer.is_some())
    }

    /// All files with one of these names, but for those in an ignored folder.
    pub(crate) fn files_named(&self, names: &[String]) -> Result<Vec<PathBuf>> {
        let patterns = names.iter().map(|name| format!(":(top,glob)**/{name}"));
        let flags = ["-z", "--full-name", "--others", "--exclude-standard"];
        let mut files = Vec::new();
        for kind in [&["--cached"][..], &["--ignored", "--directory"]] {
            let git = self.git.args(["ls-files"]).args(flags).args(kind);
            let output = git.args(["--"]).args(patterns.clone()).run_blocking()?;
            let paths = fields(&output).filter(|path| !path.ends_with(b"/"));
            files.extend(paths.map(|path| PathBuf::from(OsStr::from_bytes(path))));
        }
        Ok(files)
    }

    pub(crate) fn branches(&self) -> Result<BTreeSet<String>> {
        Ok(all_branches(&self.git)?.collect())
    }

    pub(crate) fn tip_of(&self, branch: &str) -> Result<Option<ObjectId>> {
        let output = ask_tip(&self.git, branch).try_run_blocking()?;
        output.as_deref().map(ObjectId::from_output).transpose()
    }

    /// Fails if a checkout is on the branch, or is rebasing it.
    pub(crate) fn check_is_free(&self, branch: &str) -> Result<()> {
        let checkout = ask_checkout_of(&self.git, branch).run_blocking()?;
        check_is_free(&self.git_dir, branch, &checkout)
    }

    pub(crate) fn has_commit(&self, commit: &ObjectId) -> Result<bool> {
        Ok(ask_has_object(&self.git, commit)
            .try_run_blocking()?
            .is_some())
    }
}

pub(crate) fn check_version(git: &Git) -> Result<()> {
    let text = text_of(&git.args(["version"]).run_blocking()?);
    let mut numbers = text
        .split([' ', '.'])
        .filter_map(|word| word.parse::<u32>().ok());
    if numbers.next().zip(numbers.next()) >= Some(MIN_VERSION) {
        return Ok(());
    }
    let (major, minor) = MIN_VERSION;
    Err(git_error(format!(
        "worktrees need Git {major}.{minor} or later, and this is {text}"
    )))
}

/// The files below that folder that Git tracks, and their folders, as seen from there.
pub(crate) fn tracked_paths(directory: &Path) -> Result<HashSet<PathBuf>> {
    let output = Git::find(directory)?
        .args(["ls-files", "-z"])
        .run_blocking()?;
    let files = fields(&output).map(|file| Path::new(OsStr::from_bytes(file)));
    Ok(files
        .flat_map(Path::ancestors)
        .map(Path::to_owned)
        .collect())
}
