//! Finds a state folder's branches, and how each stands. It changes no ref.

use std::path::Path;

use super::merged::{Target, usual_targets};
use crate::journal::Editor;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{Branch, BranchState, Change, ObjectId, Repository, full_name};
use crate::tasks::host::Programs;
use crate::tasks::store::{LandedBranch, LandedCommit, LandedCommits, StateReader, StoredTask};
use crate::tasks::workspace::StoredRepository;

pub(super) struct Survey {
    pub(super) repositories: Vec<OwnBranches>,
    /// The Git folder of a repository that has branches of the tasks, and is no longer there.
    pub(super) missing: Option<String>,
}

/// The branches that a state folder has in one repository.
pub(super) struct OwnBranches {
    pub(super) repository: Repository,
    /// The full names of the branches that its runs have started from.
    base_branches: Vec<String>,
    pub(super) branches: Vec<OwnBranch>,
}

pub(super) struct OwnBranch {
    pub(super) name: String,
    /// Where the state folder has left it.
    pub(super) commit: ObjectId,
    /// Where it is, or was when it was cleaned up. It is `None` if the user has deleted it.
    pub(super) tip: Option<ObjectId>,
    pub(super) is_cleaned: bool,
    /// A task's work as the branch has it now. A landing's branch has none.
    work: Option<Change>,
    landed: Vec<LandedCommit>,
    /// Its task has been cut off, or has edits that are not on the branch.
    pub(super) is_unfinished: bool,
    pub(super) is_merged: bool,
}

/// No run can have the folder for as long as the editor lives. It blocks.
pub(super) fn lock(folder: &Path) -> Result<(Editor, StateReader)> {
    // Taking the lock would create a journal where there is none.
    StateReader::open(folder)?;
    let editor = Editor::lock(folder)?;
    let mut state = StateReader::open(folder)?;
    state.is_live = false;
    Ok((editor, state))
}

impl Survey {
    pub(super) async fn of(state: &StateReader, programs: &Programs) -> Result<Self> {
        let stored = StoredRepository::all(&state.run_record, programs).into_values();
        let mut survey = Self {
            repositories: stored.map(OwnBranches::none_in).collect(),
            missing: None,
        };
        let mut landed = state.landing_entries::<LandedCommits>(None)?;
        for task in state.tasks()? {
            let task = task?;
            let Some(change) = &task.record.progress.change else {
                continue;
            };
            let landed = landed.remove(&task.record.name).unwrap_or_default().0;
            match survey.repository_at(&change.git_dir) {
                Some(own) => own.add_task(&task, &change.commit, landed).await?,
                None => survey.missing = Some(change.git_dir.clone()),
            }
        }
        for landing in state.landing_entries::<LandedBranch>(None)?.into_values() {
            if let Some(own) = survey.repository_at(&landing.git_dir) {
                own.add_landing(landing).await?;
            }
        }
        Ok(survey)
    }

    fn repository_at(&mut self, git_dir: &str) -> Option<&mut OwnBranches> {
        self.repositories
            .iter_mut()
            .find(|own| own.repository.git_dir_as_text() == git_dir)
    }
}

impl OwnBranches {
    fn none_in(StoredRepository { repository, bases }: StoredRepository) -> Self {
        Self {
            repository,
            base_branches: bases.into_iter().filter_map(|base| base.branch).collect(),
            branches: Vec::new(),
        }
    }

    async fn add_task(
        &mut self,
        task: &StoredTask,
        commit: &ObjectId,
        landed: Vec<LandedCommit>,
    ) -> Result<()> {
        let Some(name) = &task.record.progress.branch else {
            return Ok(());
        };
        let branch = Branch::new(&self.repository, name);
        let is_cleaned = task.branch == BranchState::Cleaned;
        let is_cut_off = task
            .threads()
            .iter()
            .any(|it| it.progress.is_busy || it.progress.has_edits);
        self.branches.push(OwnBranch {
            name: name.clone(),
            commit: commit.clone(),
            tip: if is_cleaned {
                branch.cleaned_tip(commit).await?
            } else {
                branch.tip().await?
            },
            is_cleaned,
            work: task.present_change().cloned(),
            landed,
            is_unfinished: is_cut_off || task.record.assignment.is_open,
            is_merged: false,
        });
        Ok(())
    }

    /// A landing's branch that the user has moved is theirs, and is left out.
    async fn add_landing(&mut self, landing: LandedBranch) -> Result<()> {
        let branch = Branch::new(&self.repository, &landing.name);
        let present = branch.tip().await?.filter(|tip| {
            [&landing.tip, &landing.next_tip]
                .iter()
                .any(|own| own.as_ref() == Some(tip))
        });
        let Some(commit) = present.clone().or(landing.tip) else {
            return Ok(());
        };
        self.branches.push(OwnBranch {
            is_cleaned: present.is_none(),
            tip: if present.is_some() {
                present
            } else {
                branch.cleaned_tip(&commit).await?
            },
            name: landing.name,
            commit,
            work: None,
            landed: Vec::new(),
            is_unfinished: false,
            is_merged: false,
        });
        Ok(())
    }

    /// Marks the branches whose work is in that commit, or with none in one of the usual branches. No branch
    /// counts as merged into itself, and one of these is never a usual branch.
    pub(super) async fn find_merged(&mut self, into: Option<&str>) -> Result<()> {
        let repository = &self.repository;
        let tips = match into {
            Some(name) => {
                let no_commit =
                    || Error::Refused(format!("{name:?} is no commit of {:?}", repository.git_dir));
                vec![repository.resolve(name).await?.ok_or_else(no_commit)?]
            }
            None => {
                let is_own =
                    |name: &str| self.branches.iter().any(|own| full_name(&own.name) == name);
                usual_targets(repository, &self.base_branches, is_own).await?
            }
        };
        let is_target = |own: &OwnBranch| {
            into.is_some_and(|name| name == own.name || name == full_name(&own.name))
        };
        for tip in &tips {
            let mut target = Target::new(repository, tip, self.branches.len());
            for branch in self
                .branches
                .iter_mut()
                .filter(|own| !own.is_merged && !is_target(own))
            {
                if let Some(work) = branch.work_against(tip, repository).await? {
                    branch.is_merged = target.has_all_of(&work, &branch.landed).await?;
                }
            }
        }
        Ok(())
    }
}

impl OwnBranch {
    /// Its tip, unless there is no such branch any more.
    pub(super) fn present_tip(&self) -> Option<&ObjectId> {
        self.tip.as_ref().filter(|_| !self.is_cleaned)
    }

    /// What the target has to have. Where the journal does not say, that is all since the two have parted.
    async fn work_against(
        &self,
        target: &ObjectId,
        repository: &Repository,
    ) -> Result<Option<Change>> {
        let Some(tip) = &self.tip else {
            return Ok(None);
        };
        let is_own_work = |work: &&Change| work.commit == *tip && work.start != work.commit;
        if let Some(work) = self.work.as_ref().filter(is_own_work)
            && repository.has_commit(&work.base).await?
        {
            return Ok(Some(work.clone()));
        }
        Ok(repository
            .merge_base(tip, target)
            .await?
            .map(|start| Change {
                git_dir: repository.git_dir_as_text(),
                base: start.clone(),
                start,
                commit: tip.clone(),
                files: Vec::new(),
                after: None,
                is_merged: false,
            }))
    }
}
