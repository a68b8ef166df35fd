//! The state of a run: its tasks, and the work that is under way for them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::errands::{Done, Errands, prepare, run_task, settle, store_as_pending};
use super::executor::Executor;
use super::pilot::Pilot;
use super::scheduler::{Scheduler, Start};
use crate::Codex;
use crate::journal::{self, Journal};
use crate::tasks::cleanup::start_afresh;
use crate::tasks::control::Listener;
use crate::tasks::error::{Error, Result};
use crate::tasks::git::Source;
use crate::tasks::host::{Programs, Scripts};
use crate::tasks::landing::LandingEnd;
use crate::tasks::options::RunOptions;
use crate::tasks::plan::{Plan, Preview};
use crate::tasks::spec::{Graph, Task};
use crate::tasks::store::{
    Commands, Ending, EventHub, RunRecord, Store, TaskResult, TaskStatus, now_ms,
};
use crate::tasks::work::{Job, Permission, RunShared, Stop, TaskEnd};
use crate::tasks::workspace::Worktrees;

/// A run that is dropped waits at most this long for its processes, since the thread that drops it may be one that a turn
/// waits for, as in a callback.
const PATIENCE_ON_ABORT: Duration = Duration::from_secs(10);

/// Dropping it kills what runs, as a crash would.
pub(super) struct Run {
    pub(super) errands: Errands,
    pub(super) shared: Arc<RunShared>,
    /// How far earlier runs got with each task that is not new, by its name.
    pub(super) earlier_statuses: BTreeMap<String, TaskStatus>,
    pub(super) record: RunRecord,
    pub(super) entries: Vec<Entry>,
    /// By the positions of the tasks that have been started and have not ended.
    pub(super) running: HashMap<usize, RunningTask>,
    pub(super) scheduler: Scheduler,
    /// The user has said how many tasks run at once.
    pub(super) has_fixed_jobs: bool,
    pub(super) executor: Executor,
    pub(super) worktrees: Worktrees,
    programs: Programs,
    pub(super) listener: Option<Listener>,
    /// No task starts while the journal has yet to learn of tasks, and of where their worktrees go.
    pub(super) unstored_lists: usize,
    is_closed: bool,
    pub(super) halt_cause: Option<String>,
    pub(super) landing: LandingStage,
    /// It tells a landing that is under way to start no more repairs.
    pub(super) drained: CancellationToken,
}

pub(super) enum LandingStage {
    /// No landing has yet seen the tasks as they are now.
    Due,
    /// No task starts meanwhile, since the landing may be at work on its conversation.
    UnderWay(Stop),
    Ended(LandingEnd),
}

/// What the run knows of one task.
pub(super) struct Entry {
    pub(super) task: Arc<Task>,
    pub(super) commands: Arc<Mutex<Commands>>,
    pub(super) queued_at_ms: u64,
    /// Its work, once it has ended.
    pub(super) source: Option<Source>,
    /// It has been given a command since it last gave a result.
    pub(super) has_unreported_command: bool,
}

pub(super) struct RunningTask {
    pub(super) stop: Stop,
    /// It has been given a command since it was started.
    pub(super) has_new_command: bool,
    /// How many prompts are on their way into its turn.
    pub(super) steering: usize,
    /// It is kept here until the fate of those prompts is known.
    pub(super) end: Option<TaskEnd>,
}

impl Run {
    /// Checks the tasks, opens the state folder and starts a client. It blocks.
    pub(super) fn open(tasks: Vec<Task>, options: RunOptions) -> Result<(Self, Preview)> {
        let (mut plan, journal) = plan_and_open_journal(tasks, &options)?;
        let codex = match &journal {
            Some(journal) => journal.codex().clone(),
            None => Codex::new(options.own_client())?,
        };
        let programs = Programs::new(codex.clone());
        let mut worktrees = Worktrees::new(programs.clone());
        worktrees
            .add(
                plan.repositories,
                0,
                &mut plan.run_record,
                options.state.as_deref(),
            )
            .map_err(Error::refused)?;
        plan.preview
            .notes
            .extend(worktrees.notes_on_strays(&plan.tasks));

        let check_jobs = options.check_jobs.unwrap_or(options.job_count());
        let mut run = Self {
            errands: Errands::default(),
            earlier_statuses: plan.preview.statuses.clone(),
            executor: Executor::start(&options, &plan.tasks, &worktrees, &plan.run_record)?,
            record: plan.run_record,
            entries: Vec::new(),
            running: HashMap::new(),
            scheduler: Scheduler::new(options.job_count()),
            has_fixed_jobs: options.jobs.is_some(),
            worktrees,
            programs: programs.clone(),
            listener: None,
            unstored_lists: 1,
            is_closed: false,
            halt_cause: None,
            landing: LandingStage::Due,
            drained: CancellationToken::new(),
            shared: Arc::new(RunShared {
                scripts: Arc::new(Scripts::new(codex.clone(), programs, check_jobs)),
                interrupt: CancellationToken::new(),
                options,
                store: Store {
                    codex,
                    journal,
                    events: EventHub::default(),
                    answers: Arc::default(),
                },
            }),
        };
        run.scheduler.pilot = Pilot::new(plan.selected, run.shared.options.limit);
        run.add_tasks(plan.tasks, plan.graph, plan.commands);

        let preparation = prepare(
            run.shared.clone(),
            run.executor.clone(),
            run.record.clone(),
            run.new_tasks_from(0),
            plan.new_redos,
        );
        run.errands.push(Box::pin(preparation));
        Ok((run, plan.preview))
    }

    /// Cleans up once no task runs.
    pub(super) async fn close(&mut self) {
        self.executor.close(&self.shared).await;
        self.worktrees.clear();
        self.is_closed = true;
        match &self.shared.store.journal {
            Some(journal) => journal.close().await,
            None => self.shared.store.codex.shutdown().await,
        }
    }

    /// Kills what runs. If the worktrees are to be removed, it waits until nothing can write there any more.
    pub(super) async fn abort(mut self) {
        self.errands = Errands::default();
        if self.has_worktrees_to_discard() {
            let all_ended = async {
                self.programs.all_ended().await;
                self.shared.store.codex.shutdown().await;
            };
            let _ = timeout(PATIENCE_ON_ABORT, all_ended).await;
        }
    }

    /// With a journal, the next run takes up what this one has left.
    fn has_worktrees_to_discard(&self) -> bool {
        !self.is_closed && self.shared.store.journal.is_none() && self.worktrees.has_pool()
    }

    /// The tasks from that position on that have yet to be stored as pending.
    pub(super) fn new_tasks_from(&self, first_index: usize) -> Vec<Arc<Task>> {
        let tasks = self.entries[first_index..]
            .iter()
            .map(|entry| entry.task.clone());
        let status_of = |task: &Task| self.earlier_statuses.get(&task.name).copied();
        tasks
            .filter(|task| matches!(status_of(task), None | Some(TaskStatus::Skipped)))
            .collect()
    }

    /// The graph has the tasks so far, and then these. The commands are by the positions among these.
    pub(super) fn add_tasks(
        &mut self,
        tasks: Vec<Task>,
        graph: Graph,
        mut commands: BTreeMap<usize, Commands>,
    ) {
        self.outdate_landing();
        let priorities = tasks
            .iter()
            .map(|task| task.keys.priority.unwrap_or_default());
        self.scheduler.add_tasks(graph, priorities);
        let queued_at_ms = now_ms();
        self.entries
            .extend(tasks.into_iter().enumerate().map(|(position, task)| Entry {
                task: Arc::new(task),
                commands: Arc::new(Mutex::new(commands.remove(&position).unwrap_or_default())),
                queued_at_ms,
                source: None,
                has_unreported_command: false,
            }));
    }

    pub(super) fn start_tasks(&mut self) {
        if self.shared.interrupt.is_cancelled() {
            self.scheduler.stop_starting();
        }
        if !self.has_fixed_jobs
            && let Some(room) = self.executor.room()
        {
            self.scheduler.set_jobs(room);
        }
        if !self.scheduler.starts_tasks() {
            self.executor.withdraw_queued_tasks();
        }
        while self.unstored_lists == 0
            && !matches!(self.landing, LandingStage::UnderWay(_))
            && let Some(start) = self.scheduler.next_task()
        {
            self.start_task(start);
        }
    }

    /// The tasks have changed, so they land again once they have ended.
    pub(super) fn outdate_landing(&mut self) {
        match &self.landing {
            LandingStage::UnderWay(stop) => stop.trigger(),
            _ => self.landing = LandingStage::Due,
        }
    }

    pub(super) fn job_for(&self, index: usize, stop: Stop) -> Job {
        let entry = &self.entries[index];
        let sources = self.branches_before(index).into_iter();
        Job {
            run: self.shared.clone(),
            task: entry.task.clone(),
            commands: entry.commands.clone(),
            site: self.worktrees.site_of(index),
            sources: sources
                .filter_map(|it| self.entries[it].source.clone())
                .collect(),
            is_repair: false,
            queued_at_ms: entry.queued_at_ms,
            stop,
            worker: None,
        }
    }

    fn start_task(&mut self, Start { index, permission }: Start) {
        let job = self.job_for(index, Stop::new(&self.shared.interrupt));
        let running = RunningTask {
            stop: job.stop.clone(),
            has_new_command: false,
            steering: 0,
            end: None,
        };
        self.running.insert(index, running);
        let skipped_for = match permission {
            Permission::Skip { because_of } => Some(self.entries[because_of].task.clone()),
            Permission::Run | Permission::LookUp => None,
        };
        self.errands.push(Box::pin(run_task(
            self.executor.clone(),
            index,
            job,
            permission,
            skipped_for,
            self.drained.clone(),
        )));
    }

    /// The tasks whose work a task starts from. It passes through the tasks between that have no branch in
    /// the same repository.
    pub(super) fn branches_before(&self, index: usize) -> Vec<usize> {
        let git_dir = self.worktrees.git_dir_of(index);
        let has_branch_here = |index: usize| {
            self.entries[index].task.has_worktree() && self.worktrees.git_dir_of(index) == git_dir
        };
        let mut sources = Vec::new();
        let mut seen = HashSet::new();
        let mut unvisited = Vec::from_iter(has_branch_here(index).then_some(index));
        while let Some(task) = unvisited.pop() {
            if task != index && has_branch_here(task) && self.is_needed(task) {
                sources.push(task);
                continue;
            }
            let earlier = self.scheduler.dependencies_of(task).iter().rev();
            unvisited.extend(earlier.filter(|&&earlier| seen.insert(earlier)));
        }
        sources
    }

    pub(super) fn is_needed(&self, index: usize) -> bool {
        self.scheduler.status_of(index) != Some(TaskStatus::NotNeeded)
    }

    /// Such a task is started once more, in place of giving its result.
    fn has_missed_command(&self, index: usize, running: &RunningTask, end: &TaskEnd) -> bool {
        let commands = self.entries[index].commands.lock();
        let is_wanted = !commands.is_cancelled && !self.shared.interrupt.is_cancelled();
        let was_stopped = running.stop.turns.is_cancelled();
        is_wanted
            && running.has_new_command
            && (was_stopped || commands.are_ahead_of(end.taken_commands))
    }

    pub(super) fn task_ended(&mut self, index: usize, mut end: TaskEnd) {
        if let Some(running) = self.running.get_mut(&index)
            && running.steering > 0
        {
            running.end = Some(end);
            return;
        }
        let running = self.running.remove(&index);
        if running.is_some_and(|running| self.has_missed_command(index, &running, &end)) {
            self.queue_again(index);
            return;
        }

        let entry = &mut self.entries[index];
        if entry.commands.lock().is_cancelled {
            Ending::Cancelled.write_to(&mut end.result);
            end.fault = None;
        }
        end.result.is_from_this_run |= std::mem::take(&mut entry.has_unreported_command);
        entry.source = end.source.take();

        let left_tasks = self.scheduler.task_ended(index, &end);
        if self.scheduler.is_halted() && self.halt_cause.is_none() {
            self.halt_cause = cause_of_halt(&end.result);
        }
        let left_tasks = left_tasks
            .into_iter()
            .map(|index| self.entries[index].task.clone());
        let settlement = settle(self.shared.clone(), end.result, left_tasks.collect());
        self.errands.push_in_order(Box::pin(settlement));
    }

    pub(super) fn queue_again(&mut self, index: usize) {
        self.outdate_landing();
        let entry = &mut self.entries[index];
        if self.scheduler.status_of(index).is_some() {
            entry.queued_at_ms = now_ms();
        }
        if entry.commands.lock().is_cancelled {
            self.scheduler.cancel(index);
            return;
        }
        self.scheduler.pilot.want(index);
        let skipped = self.scheduler.reopen(index);
        let name = entry.task.name.clone();
        let tasks = skipped
            .into_iter()
            .map(|index| self.entries[index].task.clone())
            .collect();
        let run = self.shared.clone();
        self.unstored_lists += 1;
        self.errands.push_in_order(Box::pin(async move {
            store_as_pending(&run, tasks).await?;
            Ok(Done::Listed(vec![name]))
        }));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.listener = None;
        self.errands = Errands::default();
        self.shared.store.events.close();
        if self.has_worktrees_to_discard() {
            self.worktrees.discard();
            self.worktrees.clear();
        }
    }
}

/// A list that is refused must not create a journal, nor migrate one, which the release that wrote
/// it could then no longer open. Otherwise the lock comes first, so that what is read stays true.
fn plan_and_open_journal(
    tasks: Vec<Task>,
    options: &RunOptions,
) -> Result<(Plan, Option<Journal>)> {
    let Some(folder) = &options.state else {
        return Ok((Plan::new(tasks, options)?, None));
    };
    let open = || Journal::open(folder, options.own_client());
    if options.is_fresh && journal::has_database(folder)? {
        // Nothing is removed for the sake of a run that would then be refused, or that has no CLI.
        let plan = Plan::new(tasks, options)?;
        Codex::new(options.own_client())?;
        start_afresh(folder)?;
        return Ok((plan, Some(open()?)));
    }
    if matches!(journal::has_database(folder), Ok(true)) && !journal::needs_migration(folder) {
        let journal = open()?;
        return Ok((Plan::new(tasks, options)?, Some(journal)));
    }
    Ok((Plan::new(tasks, options)?, Some(open()?)))
}

/// The error of a check does not say which command is missing, but the check's output does.
fn cause_of_halt(result: &TaskResult) -> Option<String> {
    let mut lines = vec![result.error.clone()?];
    if let (Some(crate::ErrorKind::CheckFailed), Some(check)) = (result.error_kind, &result.check) {
        lines.extend(check.summary());
    }
    Some(lines.join("\n"))
}
