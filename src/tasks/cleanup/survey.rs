//! Finds a state folder's branches, and how each stands. It changes no ref.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;

use super::merged::{Target, usual_targets};
use crate::journal::Editor;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::{Base, Branch, Change, Checkout, ObjectId, Repository};
use crate::tasks::host::Programs;
use crate::tasks::store::{LandedBranch, LandedCommit, LandedCommits, StateReader};
use crate::{Codex, CodexOptions, ErrorKind};

/// The branches that a state folder has in one repository.
pub(super) struct Holding {
    pub(super) repository: Repository,
    /// The full names of the branches that its runs have started from.
    base_branches: Vec<String>,
    pub(super) branches: Vec<OwnBranch>,
}

#[derive(Default)]
pub(super) struct OwnBranch {
    pub(super) name: String,
    /// It is `None` if the branch is gone.
    pub(super) tip: Option<ObjectId>,
    /// A task's work as the branch has it now. A landing's branch has none.
    work: Option<Change>,
    landed: Vec<LandedCommit>,
    /// Its task has been cut off, or has edits that are not on the branch.
    pub(super) is_unfinished: bool,
    pub(super) is_merged: bool,
}

/// Does the work while no run can have the folder. It blocks, on a thread of its own, since the caller's may be
/// that of a runtime.
pub(super) fn with_lock<T: Send>(
    folder: &Path,
    work: impl AsyncFnOnce(Editor, StateReader, Programs) -> Result<T> + Send,
) -> Result<T> {
    let cannot_start =
        |cause| crate::Error::from_io(ErrorKind::Spawn, "cannot start a thread", &cause);
    let run = || {
        // Taking the lock would create a journal where there is none.
        StateReader::open(folder)?;
        let editor = Editor::lock(folder)?;
        let mut state = StateReader::open(folder)?;
        state.is_live = false;
        // It only supervises Git, so any program can stand for the CLI.
        let codex = Codex::new(CodexOptions::new().codex_path("/bin/sh"))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .map_err(cannot_start)?;
        let outcome = runtime.block_on(work(editor, state, Programs::new(codex.clone())));
        runtime.block_on(codex.shutdown());
        outcome
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .spawn_scoped(scope, run)
            .map_err(cannot_start)?;
        let crashed = |_| crate::Error::new(ErrorKind::Internal, "the clean-up has crashed");
        thread.join().map_err(crashed)?
    })
}

/// Also returns the repositories that the journal speaks of, and that are not there.
pub(super) async fn survey(
    state: &StateReader,
    programs: &Programs,
) -> Result<(Vec<Holding>, Vec<String>)> {
    let mut holdings = empty_holdings(state, programs);
    let mut missing = Vec::new();
    for (git_dir, mut branch) in branches_of_tasks(state)? {
        match holdings.get_mut(&git_dir) {
            Some(holding) => {
                branch.tip = Branch::new(&holding.repository, &branch.name).tip().await?;
                holding.branches.push(branch);
            }
            None if missing.contains(&git_dir) => {}
            None => missing.push(git_dir),
        }
    }
    for landed in state.landing_entries::<LandedBranch>(None)?.into_values() {
        if let Some(holding) = holdings.get_mut(&landed.git_dir) {
            let tip = Branch::new(&holding.repository, &landed.name).tip().await?;
            // A landing's branch that the user has moved is theirs.
            if tip.is_some() && (tip == landed.tip || tip == landed.next_tip) {
                holding.branches.push(OwnBranch {
                    name: landed.name,
                    tip,
                    ..OwnBranch::default()
                });
            }
        }
    }
    Ok((holdings.into_values().collect(), missing))
}

/// One for each repository of the runs that is still there, by its Git folder.
fn empty_holdings(state: &StateReader, programs: &Programs) -> BTreeMap<String, Holding> {
    let record = &state.run_record;
    let own_bases = record
        .own_bases
        .iter()
        .flat_map(|(root, bases)| bases.values().map(move |base| (root, base)));
    let mut holdings = BTreeMap::new();
    for (root, commit) in record.bases.iter().chain(own_bases) {
        let Ok(checkout) = Checkout::containing(Path::new(root)) else {
            continue;
        };
        // A trial merge makes a commit, which needs an author.
        let checkout = checkout.with_identity_in(Path::new(root));
        let base = Base {
            commit: commit.clone(),
            branch: None,
        };
        let repository = Repository::new(&checkout, base, programs.clone(), Default::default());
        let holding = holdings
            .entry(repository.git_dir_as_text())
            .or_insert(Holding {
                repository,
                base_branches: Vec::new(),
                branches: Vec::new(),
            });
        let own_names = record
            .own_bases
            .get(root)
            .into_iter()
            .flat_map(BTreeMap::keys);
        holding
            .base_branches
            .extend(own_names.filter_map(|name| checkout.branch_named(name)));
        holding
            .base_branches
            .extend(record.base_branches.get(root).cloned());
    }
    holdings
}

/// Each comes with the Git folder of its repository.
fn branches_of_tasks(state: &StateReader) -> Result<Vec<(String, OwnBranch)>> {
    let mut landed = state.landing_entries::<LandedCommits>(None)?;
    let mut branches = Vec::new();
    for task in state.tasks()? {
        let task = task?;
        let (Some(name), Some(work)) = (&task.record.progress.branch, task.present_change()) else {
            continue;
        };
        let mut threads = task.threads().iter();
        let branch = OwnBranch {
            name: name.clone(),
            tip: None,
            work: Some(work.clone()),
            landed: landed.remove(&task.record.name).unwrap_or_default().0,
            is_unfinished: threads.any(|it| it.progress.is_busy || it.progress.has_edits)
                || task.record.assignment.is_open,
            is_merged: false,
        };
        branches.push((work.git_dir.clone(), branch));
    }
    Ok(branches)
}

impl Holding {
    /// Marks the branches whose work is in that commit, or with none in one of the usual branches.
    pub(super) async fn find_merged(&mut self, into: Option<&str>) -> Result<()> {
        let repository = &self.repository;
        let tips = match into {
            Some(name) => {
                let no_commit =
                    || Error::Refused(format!("{name:?} is no commit of {:?}", repository.git_dir));
                vec![repository.resolve(name).await?.ok_or_else(no_commit)?]
            }
            None => usual_targets(repository, &self.base_branches).await?,
        };
        for tip in &tips {
            let mut target = Target::new(repository, tip, self.branches.len());
            for branch in self.branches.iter_mut().filter(|branch| !branch.is_merged) {
                if let Some(work) = branch.work_against(tip, repository).await? {
                    branch.is_merged = target.has_all_of(&work, &branch.landed).await?;
                }
            }
        }
        Ok(())
    }
}

impl OwnBranch {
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
