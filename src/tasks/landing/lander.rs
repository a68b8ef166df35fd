//! The loop of one repository's landing: asks the queue for the next action, and performs it.

use std::collections::{BTreeMap, HashMap};

use super::decisions::{Decisions, Fate};
use super::entrant::{Entrant, Onto};
use super::lineup::{Lineup, Services};
use super::prompts::{advice_on_union, for_broken_check, for_conflict, in_words};
use super::publisher::Publisher;
use super::queue::{Action, Cause, Entry, Link, Purpose, Queue, Trouble};
use super::repairs::{Misfit, Repairer};
use super::verdicts::Verdicts;
use crate::journal;
use crate::tasks::error::{StepError, StepResult};
use crate::tasks::git::{MergedTree, ObjectId, Replayer, git_error};
use crate::tasks::host::{known_secrets, stopped};
use crate::tasks::spec::Task;
use crate::tasks::work::{Job, STEP_TARGET, message_for_landing};
use crate::tasks::workspace::names_of;
use crate::{Error, ErrorKind};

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
        Err(StepError::Task(_)) if lineup.trial.stop.scripts.is_cancelled() => {
            return Ok(LandingEnd::Stopped);
        }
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
    let onto = repository.resolve(name).await?;
    let onto = onto.ok_or_else(|| {
        git_error(format!(
            "{name:?} is no commit: name one with Landing::onto"
        ))
    })?;
    let publisher = Publisher::open(lineup, &onto).await?;
    if !publisher.has_branch() && !lineup.members.iter().any(|member| member.is_completed) {
        return Ok(());
    }
    let mut lander = Lander {
        verdicts: Verdicts::read(lineup, &onto).await?,
        replayer: Replayer::new(repository, lineup.site.pool.scratch()),
        entrants: BTreeMap::new(),
        retried: HashMap::new(),
        conflicts: HashMap::new(),
        onto: &onto,
        lineup,
        services,
        publisher,
        decisions,
    };
    let outcome = lander.run().await;
    if !lineup.trial.stop.scripts.is_cancelled() {
        lander.verdicts.forget_failures().await?;
    }
    outcome
}

struct Lander<'a, 'run> {
    lineup: &'a Lineup,
    services: &'a Services,
    onto: &'a ObjectId,
    /// The members that have completed, by their positions.
    entrants: BTreeMap<usize, Entrant>,
    replayer: Replayer<'a>,
    verdicts: Verdicts<'a>,
    publisher: Publisher<'a>,
    decisions: &'a mut Decisions<'run>,
    /// For each member that has needed a repair, how many of its earlier ones do not count.
    retried: HashMap<usize, Option<usize>>,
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
                    let tally = self
                        .verdicts
                        .check(commit, &tree)
                        .await
                        .map_err(as_failure_of_check)?;
                    queue.checked(tree, tally);
                }
                Action::Land(links) => {
                    queue.landed(links.len());
                    self.land(links).await?;
                }
                Action::Repair { position, trouble } => match self.repair(position, trouble).await?
                {
                    true => queue.repaired(position),
                    false => queue.left_out(position),
                },
                Action::LeaveOut { position, cause } => {
                    self.decisions.add(position, self.fate_for(&cause));
                    queue.left_out(position);
                }
                Action::Finish => {
                    self.publisher.publish(true).await?;
                    self.decisions.tell().await?;
                    return Ok(self.decisions.forget_others().await?);
                }
                Action::GiveUp => return Err(self.error_for_red_base().into()),
            }
        }
    }

    async fn line_up(&mut self) -> StepResult<Queue> {
        let mut onto = Onto::new(&self.lineup.site.repository, self.onto);
        let mut entries = Vec::new();
        for (position, member) in self.lineup.members.iter().enumerate() {
            self.check_not_stopped()?;
            let mut entry = Entry {
                after: member.after.clone(),
                is_left_out: !member.is_completed,
                is_suspect: false,
            };
            if member.is_completed {
                let name = &member.job.task.name;
                let entrant = onto
                    .admit(&member.job, self.publisher.commits_of(name))
                    .await?;
                entry.is_suspect =
                    self.decisions
                        .has_broken_check(name, &entrant.own.commit, self.onto);
                self.entrants.insert(position, entrant);
            }
            entries.push(entry);
        }
        Ok(Queue::new(
            self.publisher.tip_tree.clone(),
            entries,
            self.verdicts.tallies(),
        ))
    }

    async fn merge(&mut self, position: usize, onto: &ObjectId) -> crate::Result<MergedTree> {
        let entrant = self.entrants.get_mut(&position).ok_or_else(no_entrant)?;
        let merged = self.replayer.replay(entrant.change(), onto).await?;
        if merged.conflicts.is_none() || entrant.repaired.is_none() {
            return Ok(merged);
        }
        // What the work was repaired for may be gone from this tree.
        let unrepaired = self.replayer.replay(&entrant.own, onto).await?;
        if unrepaired.conflicts.is_some() {
            return Ok(merged);
        }
        entrant.repaired = None;
        Ok(unrepaired)
    }

    async fn commit_to_check(&self, tree: &ObjectId, purpose: Purpose) -> crate::Result<ObjectId> {
        let what = match purpose {
            Purpose::Base => "the base".to_owned(),
            Purpose::Changes(1) => "1 change".to_owned(),
            Purpose::Changes(count) => format!("{count} changes"),
            Purpose::Confirmation(position) => {
                format!("{} once more", self.job_of(position).task.name)
            }
        };
        tracing::info!(target: STEP_TARGET, "{}: trying {what}", self.lineup.trial.task.name);
        let tip = &self.publisher.tip;
        if *tree == self.publisher.tip_tree {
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
            let job = self.job_of(position);
            let entrant = self.entrants.remove(&position).ok_or_else(no_entrant)?;
            if tree != self.publisher.tip_tree {
                let message = message_of(job).await?;
                let task = (job.task.name.as_str(), &entrant.own.commit);
                self.publisher.add_commit(task, tree, &message).await?;
            }
            let commit = entrant
                .found_in
                .unwrap_or_else(|| self.publisher.tip.clone());
            self.decisions.add(position, Fate::Landed(commit));
        }
        if self.publisher.is_ahead().await? {
            self.publisher.publish(false).await?;
            self.decisions.tell().await?;
        }
        Ok(())
    }

    /// Returns whether the change has been repaired. Otherwise it is left out.
    async fn repair(&mut self, position: usize, trouble: Trouble) -> StepResult<bool> {
        let job = self.job_of(position);
        let check = self
            .lineup
            .trial
            .task
            .keys
            .check
            .as_deref()
            .unwrap_or_default();
        let options = &job.run.options;
        let secrets = known_secrets(&options.codex, &options.thread_options_for(&job.task))?;
        let (mut misfit, mut reason) = self.misfit_of(position, &trouble, check).await?;
        secrets.redact(&mut misfit.prompt);
        tracing::info!(target: STEP_TARGET, "{}: {reason}", job.task.name);
        if !self.retried.contains_key(&position) {
            self.count_conflicts(&misfit.conflicts);
        }

        let repairer = Repairer {
            repository: &self.lineup.site.repository,
            services: self.services,
            check: (secrets.redacted(check), self.lineup.site.subfolder.clone()),
            max_rounds: self.lineup.options.rounds,
        };
        match repairer
            .repair(job, &misfit, self.retried.entry(position).or_default())
            .await?
        {
            Ok(change) => {
                self.entrants
                    .get_mut(&position)
                    .ok_or_else(no_entrant)?
                    .repaired = Some(change);
                return Ok(true);
            }
            Err(clause) if clause.is_empty() => {}
            Err(clause) => reason += &format!("; {clause}"),
        }
        let breaks_check_on = (trouble != Trouble::Conflict).then(|| self.onto.clone());
        self.decisions.add(
            position,
            Fate::LeftOut {
                reason,
                breaks_check_on,
            },
        );
        Ok(false)
    }

    /// Also returns the trouble in words.
    async fn misfit_of(
        &mut self,
        position: usize,
        trouble: &Trouble,
        check: &str,
    ) -> crate::Result<(Misfit, String)> {
        let tip_tree = self.publisher.tip_tree.clone();
        let merged = self.merge(position, &tip_tree).await?;
        let conflicts = merged.conflicts.unwrap_or_default();
        let own = self
            .entrants
            .get(&position)
            .ok_or_else(no_entrant)?
            .own
            .clone();
        let (prompt, reason) = match trouble {
            Trouble::Conflict => (
                for_conflict(&conflicts, &own.commit),
                format!(
                    "it conflicts with what it is to land on, in: {}",
                    names_of(&conflicts)
                ),
            ),
            Trouble::BreaksCheck(tree) => {
                let verdict = self.verdicts.of(tree);
                (
                    for_broken_check(check, &verdict),
                    format!("with it, the landing's check {}", in_words(&verdict)),
                )
            }
        };
        let misfit = Misfit {
            own,
            base: self.onto.clone(),
            tip: self.publisher.tip.clone(),
            tip_tree,
            merged_tree: merged.tree,
            conflicts,
            prompt,
        };
        Ok((misfit, reason))
    }

    fn count_conflicts(&mut self, files: &[String]) {
        for file in files {
            let count = self.conflicts.entry(file.clone()).or_default();
            *count += 1;
            if *count == CONFLICTS_FOR_ADVICE {
                tracing::warn!("{}", advice_on_union(file));
            }
        }
    }

    fn fate_for(&self, cause: &Cause) -> Fate {
        match cause {
            Cause::ComesAfter(earlier) => Fate::LeftOut {
                reason: format!(
                    "it comes after {:?}, which has not landed",
                    self.job_of(*earlier).task.name
                ),
                breaks_check_on: None,
            },
            Cause::NoVerdict(tree) => Fate::LeftOut {
                reason: format!(
                    "with it, the landing's check gives no verdict: it {}",
                    in_words(&self.verdicts.of(tree))
                ),
                breaks_check_on: Some(self.onto.clone()),
            },
        }
    }

    fn error_for_red_base(&self) -> Error {
        let (onto, verdict) = (self.onto, self.verdicts.of(&self.publisher.tip_tree));
        let message = format!(
            "no task is to blame, as the base {onto} does not pass by itself: the landing's check {}",
            in_words(&verdict)
        );
        Error::new(ErrorKind::CheckFailed, message)
    }

    fn job_of(&self, position: usize) -> &'a Job {
        &self.lineup.members[position].job
    }

    fn check_not_stopped(&self) -> crate::Result<()> {
        match self.lineup.trial.stop.scripts.is_cancelled() {
            true => Err(stopped()),
            false => Ok(()),
        }
    }
}

async fn message_of(job: &Job) -> StepResult<String> {
    let (task, options): (&Task, _) = (&job.task, &job.run.options);
    let thread = job.run.store.open_kept_thread(&task.name).await?;
    let record = thread.record();
    let prompt = task.inputs.first().map_or("", |input| input.prompt());
    let answer = record
        .last_end
        .result
        .final_response
        .as_deref()
        .unwrap_or_default();
    let secrets = known_secrets(&options.codex, &options.thread_options_for(task))?;
    let message = match record.progress.may_be_encrypted {
        true => message_for_landing(task, "", ""),
        false => message_for_landing(task, &secrets.redacted(prompt), answer),
    };
    Ok(secrets.redacted(&message))
}

fn as_failure_of_check(error: StepError) -> StepError {
    match error {
        StepError::Task(cause) => Error::new(
            cause.kind(),
            format!("the landing's check could not run: {cause}"),
        )
        .into(),
        error @ StepError::Journal(_) => error,
    }
}

/// The queue names only changes whose tasks have completed.
fn no_entrant() -> Error {
    Error::new(ErrorKind::Internal, "the landing has lost a change")
}
