//! When a run lands its tasks, and what it hands to each repository's landing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::errands::Done;
use super::run::{LandingStage, Run};
use super::scheduler::RunOutcome;
use super::usage_limit::run_past_usage_limits;
use crate::tasks::error::Result;
use crate::tasks::git::Base;
use crate::tasks::landing::{LandingEnd, Lineup, Member, Services, in_landing_order, land};
use crate::tasks::options::Landing;
use crate::tasks::plan::{LandingPlan, Placed};
use crate::tasks::store::{TaskResult, TaskStatus};
use crate::tasks::work::{Job, Permission, Stop};
use crate::tasks::workspace::Site;

impl Run {
    /// A landing is due once the run has nothing else to do, unless it is to start no more work.
    pub(super) fn start_landing(&mut self, tell: impl Fn(TaskResult) + Send + Sync + 'static) {
        let Some(landing) = &self.shared.options.landing else {
            return;
        };
        let is_due = matches!(self.landing, LandingStage::Due) && self.errands.is_empty();
        if !is_due || !self.scheduler.starts_tasks() {
            return;
        }
        let stop = Stop::new(&self.shared.interrupt);
        let lineups = self.lineups(landing, &stop);
        let (executor, drained) = (self.executor.clone(), self.drained.clone());
        let services = Services {
            repair: Box::new(move |job| {
                let (executor, drained) = (executor.clone(), drained.clone());
                let permission = if drained.is_cancelled() {
                    Permission::LookUp
                } else {
                    Permission::Run
                };
                Box::pin(async move {
                    run_past_usage_limits(&executor, &Arc::new(job), permission, &drained).await
                })
            }),
            tell: Box::new(tell),
        };
        self.landing = LandingStage::UnderWay(stop);
        self.errands.push(Box::pin(async move {
            Ok(Done::Landed(land_all(lineups, &services).await))
        }));
    }

    pub(super) fn landing_ended(&mut self, end: LandingEnd) {
        let was_stopped =
            matches!(&self.landing, LandingStage::UnderWay(stop) if stop.scripts.is_cancelled());
        if was_stopped || end == LandingEnd::Stopped {
            self.landing = LandingStage::Due;
            return;
        }
        self.worktrees.discard_those_of_landings();
        self.landing = LandingStage::Ended(end);
    }

    /// What the tasks have come to, unless they have all completed and their landing has not.
    pub(super) fn outcome(&self) -> RunOutcome {
        let of_tasks = self.scheduler.outcome();
        if of_tasks != RunOutcome::Completed || self.shared.options.landing.is_none() {
            return of_tasks;
        }
        match self.landing {
            LandingStage::Ended(LandingEnd::AllLanded) => RunOutcome::Completed,
            _ if self.drained.is_cancelled() => RunOutcome::Drained,
            LandingStage::Ended(_) => RunOutcome::Failed,
            _ => RunOutcome::Interrupted,
        }
    }

    fn lineups(&self, landing: &Landing, stop: &Stop) -> Result<Vec<Lineup>> {
        let mut by_repository = BTreeMap::<_, Vec<_>>::new();
        for index in in_landing_order(self.scheduler.graph()) {
            let site = self.worktrees.site_of(index);
            if let Some(site) =
                site.filter(|_| self.entries[index].task.has_worktree() && self.is_needed(index))
            {
                let tasks = by_repository
                    .entry(site.repository.git_dir.clone())
                    .or_default();
                tasks.push((index, site));
            }
        }
        by_repository
            .into_values()
            .map(|tasks| self.lineup_of(&tasks, landing, stop))
            .collect()
    }

    /// Each task has its position in the list. There has to be one.
    fn lineup_of(&self, tasks: &[(usize, Site)], landing: &Landing, stop: &Stop) -> Result<Lineup> {
        let is_completed = |index| self.scheduler.status_of(index) == Some(TaskStatus::Completed);
        let placed: Vec<_> = tasks
            .iter()
            .map(|(index, site)| self.placed(*index, site))
            .collect();
        let plan = LandingPlan::new(&placed, landing, &self.shared.options)?;
        let positions: HashMap<_, _> = (0..)
            .zip(tasks)
            .map(|(position, (index, _))| (*index, position))
            .collect();
        let member_of = |&(index, _): &(usize, _)| {
            let mut job = self.job_for(index, stop.clone());
            if job.task.uses_answers() {
                job.task = Arc::new(job.task.with_answers(&job.commands.lock().answers));
            }
            let after = self.branches_before(index).into_iter();
            Member {
                job: Job {
                    is_repair: true,
                    sources: Vec::new(),
                    ..job
                },
                is_completed: is_completed(index),
                after: after
                    .filter_map(|earlier| positions.get(&earlier).copied())
                    .collect(),
            }
        };
        let (first, site) = &tasks[0];
        let site = Site {
            subfolder: plan.subfolder,
            ..site.for_landing(&site.origin)
        };
        Ok(Lineup {
            options: landing.clone(),
            trial: Job {
                task: Arc::new(plan.trial),
                commands: Arc::default(),
                site: Some(site.clone()),
                sources: Vec::new(),
                ..self.job_for(*first, stop.clone())
            },
            site,
            onto: plan.onto,
            members: tasks.iter().map(member_of).collect(),
        })
    }

    fn placed<'a>(&'a self, index: usize, site: &'a Site) -> Placed<'a> {
        Placed {
            task: &self.entries[index].task,
            root: site.checkout().unwrap_or(&site.repository.git_dir),
            subfolder: &site.subfolder,
            may_land: self.scheduler.status_of(index) == Some(TaskStatus::Completed),
            base: Base {
                commit: site.repository.base.clone(),
                branch: site.repository.base_branch.clone(),
            },
        }
    }
}

async fn land_all(lineups: Result<Vec<Lineup>>, services: &Services) -> Result<LandingEnd> {
    let mut worst = LandingEnd::AllLanded;
    for lineup in lineups? {
        worst = worst.max(land(&lineup, services).await?);
    }
    Ok(worst)
}
