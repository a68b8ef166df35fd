//! Lists the branches that a state folder could publish. It blocks.

use std::collections::HashSet;

use super::options::PublishOptions;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::ObjectId;
use crate::tasks::spec::select;
use crate::tasks::store::{LandedBranch, StateReader, StoredTask};

/// The branch of a task or of a landing, which a forge calls the head of a pull request, as it was when the call began.
pub(super) struct Head {
    pub(super) name: String,
    pub(super) is_landing: bool,
    /// One that is not selected still has its pull request looked at, since others may wait for it.
    pub(super) is_selected: bool,
    pub(super) git_dir: String,
    pub(super) branch: String,
    pub(super) commit: ObjectId,
    /// What the user has named as its base, if that is not the run's.
    pub(super) base_name: Option<String>,
    /// The branches of the tasks that it comes after.
    pub(super) after: Vec<String>,
    pub(super) has_work: bool,
}

#[derive(Default)]
pub(super) struct Heads {
    pub(super) all: Vec<Head>,
    /// The user has named these tasks, and they have no branch.
    pub(super) without_branch: Vec<String>,
    /// None of their pull requests can be older than this.
    pub(super) began_at_ms: u64,
}

impl Heads {
    pub(super) fn read(state: &StateReader, options: &PublishOptions) -> Result<Self> {
        let names = state.task_names()?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let positions = select(&options.patterns, &names)
            .map_err(|cause| Error::Refused(format!("{cause} in {:?}", state.folder)))?;
        let selected: HashSet<_> = positions
            .into_iter()
            .map(|position| names[position])
            .collect();

        let mut heads = Self {
            began_at_ms: u64::MAX,
            ..Self::default()
        };
        for task in state.tasks()? {
            let task = task?;
            let name = &task.record.name;
            let first_spans = task
                .threads()
                .iter()
                .filter_map(|thread| thread.progress.timeline.spans(None).next());
            heads.began_at_ms = first_spans
                .map(|span| span.start_ms)
                .fold(heads.began_at_ms, u64::min);
            let is_selected = options.patterns.is_empty() || selected.contains(name.as_str());
            match Head::of_task(&task, is_selected) {
                Some(head) => heads.all.push(head),
                None if options.patterns.contains(name) => heads.without_branch.push(name.clone()),
                None => {}
            }
        }
        refuse_unless!(
            !heads.all.is_empty(),
            "no task in {:?} has a branch: only a run with Task::worktree makes them",
            state.folder
        );
        if options.is_for_landing {
            let landings = state.landing_entries::<LandedBranch>(None)?.into_values();
            heads.all = landings.filter_map(Head::of_landing).collect();
            refuse_unless!(
                !heads.all.is_empty(),
                "nothing has landed in {:?}: run with RunOptions::land first",
                state.folder
            );
        }
        Ok(heads)
    }
}

impl Head {
    fn of_task(task: &StoredTask, is_selected: bool) -> Option<Self> {
        let (branch, change) = (
            task.record.progress.branch.as_ref()?,
            task.present_change()?,
        );
        let settings = task
            .threads()
            .iter()
            .find_map(|thread| thread.settings.as_ref());
        Some(Self {
            name: task.record.name.clone(),
            is_landing: false,
            is_selected,
            git_dir: change.git_dir.clone(),
            branch: branch.clone(),
            commit: change.commit.clone(),
            base_name: settings.and_then(|settings| settings.base.clone()),
            after: change.after.clone().unwrap_or_default(),
            has_work: !change.files.is_empty(),
        })
    }

    fn of_landing(landing: LandedBranch) -> Option<Self> {
        Some(Self {
            name: landing.name.clone(),
            is_landing: true,
            is_selected: true,
            git_dir: landing.git_dir,
            branch: landing.name,
            commit: landing.tip?,
            base_name: landing.onto,
            after: Vec::new(),
            has_work: true,
        })
    }
}
