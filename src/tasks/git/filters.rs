//! Lets the filters of the user's config run, such as Git LFS and git-crypt, but no code of an agent's.
//!
//! Git would start a filter in the worktree, where a command such as `./encrypt` or `python -m strip`
//! is the agent's to write. So each filter first goes to the user's own checkout.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command::{Git, fields};
use crate::Result;
use crate::tasks::host::Programs;

const COMMAND_KEYS: &str = r"^filter\..+\.(clean|smudge|process)$";
const CHECKOUT_VARIABLE: &str = "CODEX_SUPERVISOR_CHECKOUT";
const GO_TO_CHECKOUT: &str =
    r#"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; cd "$CODEX_SUPERVISOR_CHECKOUT" || exit; "#;
/// It is told the path of each file that it takes in, and looks at that file's size.
pub(crate) const LFS: &str = "lfs";

/// The filters of the user's config.
pub(crate) struct Filters(Vec<FilterCommand>);

struct FilterCommand {
    filter: String,
    /// Such as `clean`.
    stage: String,
    command: OsString,
}

impl Filters {
    pub(crate) async fn read(git: &Git, programs: &Programs) -> Result<Self> {
        let list = git.args(["config", "--null", "--get-regexp", COMMAND_KEYS]);
        let output = list.try_run(programs).await?.unwrap_or_default();
        let parse = |entry: &[u8]| {
            let (key, command) = entry.split_at(entry.iter().position(|&byte| byte == b'\n')?);
            let key = String::from_utf8_lossy(key);
            let (filter, stage) = key.strip_prefix("filter.")?.rsplit_once('.')?;
            Some(FilterCommand {
                filter: filter.to_owned(),
                stage: stage.to_owned(),
                command: OsStr::from_bytes(&command[1..]).to_owned(),
            })
        };
        Ok(Self(fields(&output).filter_map(parse).collect()))
    }

    /// The names of the filters that the config has a command for.
    pub(crate) fn names(&self) -> BTreeSet<&str> {
        self.commands().map(|it| it.filter.as_str()).collect()
    }

    fn commands(&self) -> impl Iterator<Item = &FilterCommand> {
        self.0.iter().filter(|it| !it.command.is_empty())
    }

    /// For commands that write a worktree's files. `checkout` is the user's.
    pub(crate) fn for_writing(&self, git: &Git, checkout: &Path) -> Git {
        self.in_checkout(git, checkout, |_| false)
    }

    /// For commands that take a worktree's files in. A filter that fails then fails the command, where
    /// Git might else take the file as it is.
    pub(crate) fn for_reading(&self, git: &Git, checkout: &Path) -> Git {
        let is_lfs =
            |it: &FilterCommand| it.filter == LFS && it.command.as_bytes().starts_with(b"git-lfs ");
        let mut git = self.in_checkout(git, checkout, is_lfs);
        for it in self.commands().filter(|it| it.stage != "smudge") {
            git = git.config_entry(&format!("filter.{}.required", it.filter), "true".as_ref());
        }
        git
    }

    fn in_checkout(
        &self,
        git: &Git,
        checkout: &Path,
        stays: impl Fn(&FilterCommand) -> bool,
    ) -> Git {
        // A relative entry would have the shell look for programs in the worktree.
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(env::split_paths(&path).filter(|entry| entry.is_absolute()));
        let mut git = git
            .clone()
            .env(CHECKOUT_VARIABLE, checkout)
            .env("PATH", path.unwrap_or_default());
        for it in &self.0 {
            let mut command = OsString::new();
            if !it.command.is_empty() && !stays(it) {
                command.push(GO_TO_CHECKOUT);
            }
            command.push(&it.command);
            git = git.config_entry(&format!("filter.{}.{}", it.filter, it.stage), &command);
        }
        git
    }
}
