//! The loop of one repository's landing: asks the queue for the next action, and performs it.

use std::collections::{BTreeMap, HashMap};

use super::builder::BranchBuilder;
use super::decisions::{Decisions, Fate};
use super::entrant::Entrant;
use super::gains::Gains;
use super::lineup::{Lineup, Services};
use super::prompts;
use super::queue::{Action, Cause, Entry, Link, Purpose, Queue, Trouble};
use super::reasons;
use super::repairs::{RepairOutcome, Repairer};
use super::verdicts::Verdicts;
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{MergedTree, ObjectId, Replayer, git_error};
use crate::tasks::host::stopped;
use crate::tasks::work::{STEP_TARGET, guarded_scripts};
use crate::{Error, ErrorKind, journal};

/// Once this many tasks have had a conflict in one file, the user is told how to avoid that.
const CONFLICTS_FOR_ADVICE: usize = 2;

/// They are in order of distance from landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LandingEnd {
    AllLanded,
    SomeLeftOut,
    Stopped,
}

/// Any error but the journal's is the reason why the remaining tasks have not landed.
pub(crate) async fn land(lineup: &Lineup, services: &Services) -> journal::Result<LandingEnd> {
    let mut decisions = Decisions::read(lineup, services).await?;
    match run_queue(lineup, services, &mut decisions).await {
        Ok(()) => {}
        Err(StepError::Journal(error)) => return Err(error),
        Err(StepError::Task(_)) if lineup.is_stopped() => return Ok(LandingEnd::Stopped),
        Err(StepError::Task(error)) => {
            decisions.leave_out_rest(&error.to_string());
            decisions.tell().await?;
        }
    }
    Ok(match decisions.has_left_out {
        true => LandingEnd::SomeLeftOut,
        false => LandingEnd::AllLanded,
    })
}

async fn run_queue<'a>(
    lineup: &'a Lineup,
    services: &'a Services,
    decisions: &mut Decisions<'a>,
) -> StepResult {
    let (repository, name) = (&lineup.site.repository, &lineup.onto);
    let no_commit = || {
        git_error(format!(
            "{name:?} is no commit: name one with Landing::onto"
        ))
    };
    let onto = repository.resolve(name).await?.ok_or_else(no_commit)?;
    let builder = BranchBuilder::open(lineup, &onto).await?;
    if !builder.has_branch() && !lineup.members.iter().any(|member| member.is_completed) {
        return Ok(());
    }
    let mut lander = Lander {
        verdicts: Verdicts::read(lineup, &onto).await?,
        replayer: Replayer::new(repository, lineup.site.pool.scratch()),
        entrants: BTreeMap::new(),
        conflicts: HashMap::new(),
        onto: &onto,
        lineup,
        services,
        builder,
        decisions,
    };
    let outcome = lander.run().await;
    if !lineup.is_stopped() {
        lander.verdicts.forget_failures().await?;
    }
    outcome?;
    if repository.resolve(name).await?.as_ref() != Some(&onto) {
        tracing::warn!(
            "{name} has moved during the landing, so the next run builds the branch anew"
        );
    }
    Ok(())
}

struct Lander<'a, 'run> {
    lineup: &'a Lineup,
    services: &'a Services,
    onto: &'a ObjectId,
    /// The members that may yet land, by their positions.
    entrants: BTreeMap<usize, Entrant<'a>>,
    replayer: Replayer<'a>,
    verdicts: Verdicts<'a>,
    builder: BranchBuilder<'a>,
    decisions: &'a mut Decisions<'run>,
    /// How many changes have had a conflict in each file.
    conflicts: HashMap<String, usize>,
}

impl<'a> Lander<'a, '_> {
    async fn run(&mut self) -> StepResult {
        let mut queue = self.line_up().await?;
        loop {
            self.check_not_stopped()?;
            match queue.next() {
                Action::Merge { position, onto } => {
                    let merged = self.merge(position, &onto).await?;
                    queue.merged(position, merged.conflicts.is_none().then_some(merged.tree));
                }
                Action::Check { tree, purpose } => {
                    let commit = self.commit_to_check(&tree, purpose).await?;
                    let tally = self.verdicts.check(commit, &tree).await?;
                    queue.checked(tree, tally);
                }
                Action::Land(links) => {
                    queue.landed(links.len());
                    self.land(links).await?;
                }
                Action::Repair { position, trouble } => {
                    let is_repaired = self.go_back_to_own_work(position).await?
                        || self.repair(position, &trouble).await?;
                    match is_repaired {
                        true => queue.repaired(position),
                        false => queue.left_out(position),
                    }
                }
                Action::LeaveOut { position, cause } => {
                    self.decisions.add(position, self.fate_for(&cause));
                    queue.left_out(position);
                }
                Action::Finish => {
                    self.builder.finish(self.onto).await?;
                    self.decisions.tell().await?;
                    return Ok(self.decisions.forget_others().await?);
                }
                Action::GiveUp => {
                    let reason =
                        reasons::red_base(self.onto, &self.verdicts.of(&self.builder.tip_tree));
                    return Err(Error::new(ErrorKind::CheckFailed, reason).into());
                }
            }
        }
    }

    async fn line_up(&mut self) -> StepResult<Queue> {
        let Lineup { site, members, .. } = self.lineup;
        let mut gains = Gains::new(&site.repository, self.onto, members.len());
        let mut entries = Vec::new();
        for (position, member) in members.iter().enumerate() {
            self.check_not_stopped()?;
            if member.is_completed {
                self.admit(position, &mut gains).await?;
            }
            let entrant = self.entrants.get(&position);
            let name = &member.job.task.name;
            entries.push(Entry {
                after: member.after.clone(),
                is_left_out: entrant.is_none(),
                is_suspect: entrant.is_some_and(|it| {
                    self.decisions
                        .has_broken_check(name, &it.own.commit, self.onto)
                }),
            });
        }
        Ok(Queue::new(
            self.builder.tip_tree.clone(),
            entries,
            self.verdicts.tallies(),
        ))
    }

    /// A change to the check's own script could let every later tip pass, so it is guarded as in a task's check.
    async fn admit(&mut self, position: usize, gains: &mut Gains<'_>) -> StepResult {
        let (job, site) = (&self.lineup.members[position].job, &self.lineup.site);
        let landed = self.builder.commits_of(&job.task.name);
        let entrant = Entrant::read(job, &site.repository, gains, landed).await?;
        if entrant.merged_as.is_none() && entrant.is_rejected().await? {
            self.decisions
                .add(position, Fate::left_out(reasons::REJECTED.to_owned()));
            return Ok(());
        }
        let scripts =
            guarded_scripts(job, &entrant.own, (self.lineup.check(), &site.subfolder)).await?;
        if scripts.is_empty() {
            self.entrants.insert(position, entrant);
        } else {
            self.decisions
                .add(position, Fate::left_out(reasons::changed_scripts(&scripts)));
        }
        Ok(())
    }

    async fn merge(&mut self, position: usize, onto: &ObjectId) -> crate::Result<MergedTree> {
        let entrant = self.entrants.get(&position).ok_or_else(no_entrant)?;
        self.replayer.replay(entrant.change(), onto).await
    }

    async fn commit_to_check(&self, tree: &ObjectId, purpose: Purpose) -> crate::Result<ObjectId> {
        let what = match purpose {
            Purpose::Base => "the base".to_owned(),
            Purpose::Changes(1) => "1 change".to_owned(),
            Purpose::Changes(count) => format!("{count} changes"),
            Purpose::Confirmation(position) => format!("{} once more", self.name_of(position)),
        };
        tracing::info!(target: STEP_TARGET, "{}: trying {what}", self.lineup.trial.task.name);
        let tip = &self.builder.tip;
        if *tree == self.builder.tip_tree {
            return Ok(tip.clone());
        }
        let repository = &self.lineup.site.repository;
        repository
            .commit_tree(tree, &[tip], "Changes that are to land")
            .await
    }

    /// A branch that is built anew keeps its old tip until the new one is whole.
    async fn land(&mut self, links: Vec<Link>) -> StepResult {
        for Link { position, tree } in links {
            self.check_not_stopped()?;
            let entrant = self.entrants.remove(&position).ok_or_else(no_entrant)?;
            if tree != self.builder.tip_tree {
                let message = entrant.commit_message().await?;
                let task = (self.name_of(position), &entrant.own.commit);
                self.builder.add_commit(task, tree, &message).await?;
            }
            let commit = entrant
                .merged_as
                .unwrap_or_else(|| self.builder.tip.clone());
            self.decisions.add(position, Fate::Landed(commit));
        }
        if self.builder.is_ahead().await? {
            self.builder.move_branch().await?;
            self.decisions.tell().await?;
        }
        Ok(())
    }

    /// What the work was repaired for may be gone from the tip, so the work as it was gets a try before its agent
    /// is asked again. Returns whether it does.
    async fn go_back_to_own_work(&mut self, position: usize) -> StepResult<bool> {
        let entrant = self.entrants.get_mut(&position).ok_or_else(no_entrant)?;
        let tip_tree = &self.builder.tip_tree;
        let is_of_other_tip = entrant
            .repaired
            .as_ref()
            .is_some_and(|(_, tree)| tree != tip_tree);
        if !is_of_other_tip
            || self
                .replayer
                .replay(&entrant.own, tip_tree)
                .await?
                .conflicts
                .is_some()
        {
            return Ok(false);
        }
        entrant.drop_repairs().await?;
        Ok(true)
    }

    /// Returns whether the change has been repaired. Otherwise it is left out.
    async fn repair(&mut self, position: usize, trouble: &Trouble) -> StepResult<bool> {
        let tip_tree = self.builder.tip_tree.clone();
        let merged = self.merge(position, &tip_tree).await?;
        let mut entrant = self.entrants.remove(&position).ok_or_else(no_entrant)?;
        let conflicts = merged.conflicts.as_deref().unwrap_or_default();
        let (prompt, reason) = match trouble {
            Trouble::Conflict => (
                prompts::for_conflict(conflicts, &entrant.own.commit),
                reasons::conflict(conflicts),
            ),
            Trouble::BreaksCheck(tree) => {
                let verdict = self.verdicts.of(tree);
                (
                    prompts::for_broken_check(self.lineup.check(), &verdict),
                    reasons::failed_check(&verdict),
                )
            }
        };
        tracing::info!(target: STEP_TARGET, "{}: {reason}", self.name_of(position));
        if !std::mem::replace(&mut entrant.has_had_trouble, true) {
            self.count_conflicts(conflicts);
        }

        let repairer = Repairer {
            lineup: self.lineup,
            services: self.services,
            entrant: &entrant,
            onto: self.onto,
            tip: &self.builder.tip,
            tip_tree: &tip_tree,
            merged: &merged,
            prompt: &prompt,
        };
        match repairer.repair().await? {
            RepairOutcome::Repaired(change) => {
                entrant.repaired = Some((change, tip_tree));
                self.entrants.insert(position, entrant);
                Ok(true)
            }
            outcome => {
                let fate = Fate::LeftOut {
                    reason: reasons::unrepaired(&reason, &outcome),
                    breaks_check_on: (*trouble != Trouble::Conflict).then(|| self.onto.clone()),
                };
                self.decisions.add(position, fate);
                Ok(false)
            }
        }
    }

    fn count_conflicts(&mut self, files: &[String]) {
        for file in files {
            let count = self.conflicts.entry(file.clone()).or_default();
            *count += 1;
            if *count == CONFLICTS_FOR_ADVICE {
                tracing::warn!("{}", reasons::advice_on_union(file));
            }
        }
    }

    fn fate_for(&self, cause: &Cause) -> Fate {
        match cause {
            Cause::ComesAfter(earlier) => {
                Fate::left_out(reasons::comes_after(self.name_of(*earlier)))
            }
            Cause::NoVerdict(tree) => Fate::LeftOut {
                reason: reasons::failed_check(&self.verdicts.of(tree)),
                breaks_check_on: Some(self.onto.clone()),
            },
        }
    }

    fn name_of(&self, position: usize) -> &'a str {
        &self.lineup.members[position].job.task.name
    }

    fn check_not_stopped(&self) -> crate::Result<()> {
        match self.lineup.is_stopped() {
            true => Err(stopped()),
            false => Ok(()),
        }
    }
}

/// The queue names only changes that may yet land.
fn no_entrant() -> Error {
    Error::new(ErrorKind::Internal, "the landing has lost a change")
}
