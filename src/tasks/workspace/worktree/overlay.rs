//! Lays the user's project files over a worktree for its agent, and lifts them for commits and checks.

use std::path::Path;
use std::{fs, io};

use super::Worktree;
use crate::Result;
use crate::tasks::git::{Change, Git, ObjectId};
use crate::tasks::workspace::copies::Copies;
use crate::tasks::workspace::project_files::ChangedFiles;

/// `codex sandbox` reads this file too, and has to find in it what the agent's CLI has found.
const CONFIG_FILE: &str = ".codex/config.toml";
const ACTION: &str = "cannot copy the checkout's rules and instructions to";

/// Who is to work in the worktree next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    Agent,
    Check,
}

impl Worktree {
    /// It has to follow a reset, which also lifts them again.
    pub(super) async fn lay_project_files(
        &self,
        change: &Change,
        audience: Audience,
    ) -> Result<()> {
        let subfolder = self.site.subfolder.clone();
        let project_files = self.site.project_files.clone();
        let Some(project_files) = project_files.filter(|it| it.concern(self.path(), &subfolder))
        else {
            return Ok(());
        };
        let by_earlier_tasks = self.repository().files_changed(&change.base, &change.start);
        let changed = ChangedFiles {
            by_this_task: change.files.clone(),
            by_earlier_tasks: by_earlier_tasks.await?,
        };
        self.with_slot(ACTION, move |slot| {
            let may_change = |path: &Path| {
                let is_the_setups = slot.pristine(path).symlink_metadata().is_ok();
                !is_the_setups && (audience == Audience::Agent || path.ends_with(CONFIG_FILE))
            };
            let mut copies = Copies::of(slot)?;
            copies.begin()?;
            let touched = project_files.copy_to(&slot.files, &subfolder, &changed, may_change)?;
            copies.note(&touched)
        })
        .await
    }

    /// Where an agent has edited a copy, this makes the same edit to the committed file in its place.
    pub(super) async fn separate_edits_from_copies(
        &self,
        git: &Git,
        commit: &ObjectId,
    ) -> Result<()> {
        let find_edited = |copies: Copies| {
            let mut edited = Vec::new();
            for path in copies.paths()? {
                if copies.is_edited(&path)? {
                    edited.push(path);
                }
            }
            Ok(edited)
        };
        for path in self.with_copies(find_edited).await? {
            let committed = self
                .repository()
                .read_file(commit, &path)
                .await?
                .unwrap_or_default();
            let merged = self.merge_edits(git, &path, committed.clone()).await?;
            self.with_copies(move |copies| copies.hand_over(&path, &committed, &merged))
                .await?;
        }
        Ok(())
    }

    async fn merge_edits(&self, git: &Git, path: &Path, committed: Vec<u8>) -> Result<Vec<u8>> {
        let committed_file = self.slot.store.join("committed-text");
        let file = committed_file.clone();
        let path_of_copy = path.to_owned();
        let original = self
            .with_copies(move |copies| {
                fs::write(file, committed)?;
                Ok(copies.original_of(&path_of_copy))
            })
            .await?;
        let git = git.args(["merge-file", "--stdout", "--union"]);
        let git = git.args([committed_file, original, self.path().join(path)]);
        git.run(self.programs()).await
    }

    async fn with_copies<T: Send + 'static>(
        &self,
        work: impl FnOnce(Copies) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_slot(ACTION, |slot| work(Copies::of(slot)?)).await
    }
}
