//! The lines that a run keeps at the bottom of a terminal. It does no I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use codex_supervisor::tasks::{Phase, RunEvent, Runner, TaskResult, TaskStatus};
use codex_supervisor::{Delivery, Event, Snapshot, Stage};
use console::{Alignment, measure_text_width, pad_str};

use crate::describe::{self, in_words, with_commas};
use crate::terminal::printable;

const MAX_ROWS: usize = 20;
/// A name is cut only to leave this many columns for the rest of its row.
const MIN_COLUMNS_AFTER_NAME: usize = 32;
const MIN_NAME_COLUMNS: usize = 12;

#[derive(Default)]
pub(crate) struct Board {
    /// For each task or candidate that is at work: its phase, and when the work began.
    at_work: BTreeMap<String, (Phase, Instant)>,
    /// By their labels.
    agents: HashMap<String, Agent>,
    /// Of the tasks that have worked and ended in this run: how many, and for how long in all.
    timed_tasks: u32,
    time_of_tasks: Duration,
}

#[derive(Default)]
struct Agent {
    latest_activity: Option<String>,
    tokens_of_ended_turns: u64,
    tokens_of_turn: u64,
}

/// One task or candidate, as it is drawn.
struct Activity<'a> {
    name: &'a str,
    phase: Phase,
    elapsed: Duration,
}

impl Board {
    pub(crate) fn take_event(&mut self, event: RunEvent, runner: &Runner) {
        let now = Instant::now();
        match event {
            RunEvent::PhaseChanged {
                name,
                phase: Some(phase),
                ..
            } => {
                self.at_work.entry(name).or_insert((phase, now)).0 = phase;
            }
            RunEvent::PhaseChanged { name, .. } => {
                self.at_work.remove(&name);
            }
            RunEvent::Ended { result, .. } => self.task_ended(&result),
            RunEvent::Missed { .. } => {
                let activities = runner.activities().into_iter();
                let entries = activities.map(|it| (it.name, (it.phase, now - it.elapsed)));
                self.at_work = entries.collect();
            }
            _ => {}
        }
    }

    pub(crate) fn observe(&mut self, delivery: &Delivery) {
        let label = delivery.label().unwrap_or_default();
        let agent = self.agents.entry(label.to_owned()).or_default();
        if let Some(latest) = describe::activities(delivery).next_back() {
            agent.latest_activity = Some(describe::shortened(&latest));
        }
        for event in delivery.events() {
            if let Event::UsageUpdated { usage, .. } = event {
                agent.tokens_of_turn = usage.total_tokens();
            }
        }
        if let Some(outcome) = delivery.outcome() {
            let usage = outcome.ok().and_then(|turn| turn.usage());
            let tokens = usage.map_or(agent.tokens_of_turn, |usage| usage.total_tokens());
            *agent = Agent {
                tokens_of_ended_turns: agent.tokens_of_ended_turns.saturating_add(tokens),
                ..Agent::default()
            };
        }
    }

    fn task_ended(&mut self, result: &TaskResult) {
        let has_run_its_course =
            matches!(result.status, TaskStatus::Completed | TaskStatus::Failed);
        if has_run_its_course
            && result.is_from_this_run
            && let Some(ms) = result.duration_ms
        {
            self.timed_tasks += 1;
            self.time_of_tasks += Duration::from_millis(ms);
        }
    }

    pub(crate) fn lines(
        &mut self,
        runner: &Runner,
        (columns, rows): (usize, usize),
    ) -> Vec<String> {
        self.agents
            .retain(|label, _| self.at_work.contains_key(label));
        let mut activities: Vec<_> = self
            .at_work
            .iter()
            .map(|(name, &(phase, began))| Activity {
                name,
                phase,
                elapsed: began.elapsed(),
            })
            .collect();
        let snapshot = runner.codex().snapshot();
        let mut lines = vec![self.heading(runner, &activities, &snapshot)];

        // Where not all fit, the slowest are the ones to watch.
        activities.sort_by_key(|activity| std::cmp::Reverse(activity.elapsed));
        let shown = &activities[..activities.len().min(rows.saturating_sub(2).min(MAX_ROWS))];
        let longest_name = shown
            .iter()
            .map(|activity| measure_text_width(&printable(activity.name)))
            .max();
        let room = columns
            .saturating_sub(MIN_COLUMNS_AFTER_NAME)
            .max(MIN_NAME_COLUMNS);
        let name_columns = longest_name.unwrap_or_default().min(room);
        lines.extend(
            shown
                .iter()
                .map(|activity| self.row(activity, name_columns, &snapshot)),
        );
        if shown.len() < activities.len() {
            lines.push(format!("and {} more", activities.len() - shown.len()));
        }
        lines
    }

    fn heading(&self, runner: &Runner, activities: &[Activity<'_>], snapshot: &Snapshot) -> String {
        let counts = runner.counts();
        let count_of = |status| counts.get(&status).copied().unwrap_or_default();
        let total: usize = counts.values().sum();
        let unended = count_of(TaskStatus::Pending);
        let mut heading = format!("{}/{total} done", total - unended);
        if count_of(TaskStatus::Failed) > 0 {
            heading += &format!(" ({} failed)", count_of(TaskStatus::Failed));
        }
        heading += &format!(
            ", {} running, {} tokens",
            activities.len(),
            with_commas(snapshot.spend.usage.total_tokens())
        );
        let running_for: Vec<_> = activities.iter().map(|activity| activity.elapsed).collect();
        let usual = self.time_of_tasks.checked_div(self.timed_tasks);
        if let Some(left) = usual.and_then(|usual| time_left(usual, &running_for, unended)) {
            heading += &format!(", about {} left", in_words(left));
        }
        heading
    }

    fn row(&self, activity: &Activity<'_>, name_columns: usize, snapshot: &Snapshot) -> String {
        let unknown = Agent::default();
        let agent = self.agents.get(activity.name).unwrap_or(&unknown);
        let mut waiting = snapshot.waiting.iter();
        let stage = waiting
            .find(|turn| turn.label.as_deref() == Some(activity.name))
            .map(|turn| turn.stage);
        let doing = match (activity.phase, stage) {
            (Phase::Waiting, _) => "waits",
            (Phase::Preparing, _) => "prepares its worktree",
            (Phase::Check, _) => "checking",
            (_, Some(Stage::Backoff)) => "waits to retry",
            (_, Some(_)) => "waits for its turn",
            (_, None) => agent.latest_activity.as_deref().unwrap_or("working"),
        };
        let name = end_of(&printable(activity.name), name_columns);
        let name = pad_str(&name, name_columns, Alignment::Left, None);
        let tokens = match agent
            .tokens_of_ended_turns
            .saturating_add(agent.tokens_of_turn)
        {
            0 => String::new(),
            tokens => with_commas(tokens),
        };
        format!(
            "{name} {:>7} {tokens:>7}  {doing}",
            in_words(activity.elapsed)
        )
    }
}

/// Names that are paths differ at their ends.
fn end_of(name: &str, columns: usize) -> String {
    if measure_text_width(name) <= columns {
        return name.to_owned();
    }
    let ends = name.char_indices().rev().map(|(start, _)| &name[start..]);
    let longest = ends
        .take_while(|end| measure_text_width(end) < columns)
        .last();
    format!("…{}", longest.unwrap_or_default())
}

/// It takes each task to last as long as usual, and as many to run at once as do now.
fn time_left(usual: Duration, running_for: &[Duration], unended: usize) -> Option<Duration> {
    let rests = running_for
        .iter()
        .map(|elapsed| usual.saturating_sub(*elapsed));
    let unstarted = u32::try_from(unended.saturating_sub(running_for.len())).ok()?;
    let work = usual
        .checked_mul(unstarted)?
        .checked_add(rests.clone().sum())?;
    let shared = work.checked_div(u32::try_from(running_for.len()).ok()?)?;
    let left = shared.max(rests.max()?);
    (left.as_secs() > 0).then_some(left)
}
