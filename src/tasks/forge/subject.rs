//! Lists the branches that a state folder could publish. It blocks.

use std::collections::HashSet;

use super::options::PublishOptions;
use super::proposal::objection_to;
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::git::ObjectId;
use crate::tasks::spec::select;
use crate::tasks::store::{LandedBranch, StateReader, StoredTask};

/// A task's branch or a landing's, as it was when the call began.
pub(super) struct Subject {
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
    /// It has completed, and is not rejected.
    pub(super) is_fit: bool,
}

#[derive(Default)]
pub(super) struct Subjects {
    pub(super) all: Vec<Subject>,
    /// The user has named these tasks, and they have no branch.
    pub(super) without_branch: Vec<String>,
    /// None of their pull requests can be older than this.
    pub(super) began_at_ms: u64,
}

impl Subjects {
    pub(super) fn read(state: &StateReader, options: &PublishOptions) -> Result<Self> {
        let names = state.task_names()?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let positions = select(&options.patterns, &names)
            .map_err(|cause| Error::Refused(format!("{cause} in {:?}", state.folder)))?;
        let selected: HashSet<_> = positions
            .into_iter()
            .map(|position| names[position])
            .collect();

        let mut subjects = Self {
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
            subjects.began_at_ms = first_spans
                .map(|span| span.start_ms)
                .fold(subjects.began_at_ms, u64::min);
            let is_selected = options.patterns.is_empty() || selected.contains(name.as_str());
            match Subject::of_task(state, &task, is_selected)? {
                Some(subject) => subjects.all.push(subject),
                None if options.patterns.contains(name) => {
                    subjects.without_branch.push(name.clone())
                }
                None => {}
            }
        }
        refuse_unless!(
            !subjects.all.is_empty(),
            "no task in {:?} has a branch: only a run with Task::worktree makes them",
            state.folder
        );
        if options.is_for_landing {
            let landings = state.landing_entries::<LandedBranch>(None)?.into_values();
            subjects.all = landings.filter_map(Subject::of_landing).collect();
            refuse_unless!(
                !subjects.all.is_empty(),
                "nothing has landed in {:?}: run with RunOptions::land first",
                state.folder
            );
        }
        Ok(subjects)
    }
}

impl Subject {
    fn of_task(state: &StateReader, task: &StoredTask, is_selected: bool) -> Result<Option<Self>> {
        let (Some(branch), Some(change)) = (&task.record.progress.branch, task.present_change())
        else {
            return Ok(None);
        };
        let settings = task
            .threads()
            .iter()
            .find_map(|thread| thread.settings.as_ref());
        Ok(Some(Self {
            name: task.record.name.clone(),
            is_landing: false,
            is_selected,
            git_dir: change.git_dir.clone(),
            branch: branch.clone(),
            commit: change.commit.clone(),
            base_name: settings.and_then(|settings| settings.base.clone()),
            after: change.after.clone().unwrap_or_default(),
            has_work: !change.files.is_empty(),
            is_fit: objection_to(&state.result_of(task)?).is_none(),
        }))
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
            is_fit: true,
        })
    }
}
