//! What a run shows on stderr: a live board on a terminal, and plain lines otherwise.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use codex_supervisor::tasks::{Interrupt, TaskResult};
use codex_supervisor::{Codex, Delivery, Snapshot, Stage, TurnId, WhenSlow};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::time::MissedTickBehavior;

use crate::describe;
use crate::terminal::{BOARD, printable, tell, tell_logs};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const MAX_ROWS: usize = 12;
const MAX_LINE_CHARS: usize = 200;
const NAME_WIDTH: usize = 16;

/// What each running turn did last.
type Activities = HashMap<TurnId, String>;

pub(crate) struct ProgressDisplay {
    total: usize,
    done: Cell<usize>,
    earlier_results: Cell<usize>,
}

impl ProgressDisplay {
    pub(crate) fn new(total: usize) -> Self {
        Self {
            total,
            done: Cell::new(0),
            earlier_results: Cell::new(0),
        }
    }

    pub(crate) fn task_ended(&self, result: &TaskResult) {
        tell_logs();
        self.done.update(|done| done + 1);
        let mut line = format!(
            "[{}/{}] {}: {}",
            self.done.get(),
            self.total,
            result.name,
            result.status.as_str()
        );
        if !result.is_from_this_run {
            self.earlier_results.update(|count| count + 1);
            line += " in an earlier run";
        }
        if let Some(branch) = &result.branch {
            line += &format!(" on {branch}");
        }
        if let Some(error) = &result.error {
            line += &format!(": {}", shorten(error));
        }
        if BOARD.is_hidden() {
            tell(&line);
        }
        for warning in &result.warnings {
            tell(&format!("warning: {}: {warning}", result.name));
        }
    }

    /// How many of the results were those of earlier runs.
    pub(crate) fn earlier_results(&self) -> usize {
        self.earlier_results.get()
    }

    /// Never returns. Dropping the future clears the board.
    pub(crate) async fn show(&self, codex: Codex, interrupt: Interrupt) {
        let mut events = codex.events(WhenSlow::Skip);
        let mut redraws = tokio::time::interval(REDRAW_INTERVAL);
        redraws.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut rows = Vec::new();
        let mut activities = Activities::new();
        let mut is_stopping = false;
        loop {
            tokio::select! {
                _ = redraws.tick() => {
                    tell_logs();
                    if !BOARD.is_hidden() {
                        let snapshot = codex.snapshot();
                        draw(&mut rows, &self.board_lines(&snapshot, &activities));
                    }
                }
                Some(delivery) = events.recv() => show_delivery(&delivery, &mut activities),
                () = interrupt.happened(), if !is_stopping => {
                    is_stopping = true;
                    tell("Stopping the agents. Another Ctrl-C leaves at once.");
                }
            }
        }
    }

    fn board_lines(&self, snapshot: &Snapshot, activities: &Activities) -> Vec<String> {
        let retrying: Vec<_> = snapshot
            .waiting
            .iter()
            .filter(|turn| turn.attempt > 0)
            .collect();
        let mut lines = vec![format!(
            "{}/{} done, {} running, {} retrying, {} tokens",
            self.done.get(),
            self.total,
            snapshot.running.len(),
            retrying.len(),
            HumanCount(snapshot.spend.usage.total_tokens())
        )];
        for turn in snapshot.running.iter().chain(retrying).take(MAX_ROWS) {
            let name = turn.label.as_deref().unwrap_or_default();
            let seconds = turn.age.as_secs();
            let stage = if turn.stage == Stage::Running {
                ""
            } else {
                "waits to retry; "
            };
            let activity = activities
                .get(&turn.turn_id)
                .map_or("working", String::as_str);
            lines.push(format!(
                "{name:<NAME_WIDTH$.NAME_WIDTH$} {seconds:>3}s {stage}{activity}"
            ));
        }
        lines
    }
}

fn show_delivery(delivery: &Delivery, activities: &mut Activities) {
    if BOARD.is_hidden() {
        let name = delivery.label().unwrap_or_default();
        for activity in describe::activities(delivery) {
            tell(&format!("{name}: {}", shorten(&activity)));
        }
    } else if delivery.outcome().is_some() {
        activities.remove(&delivery.turn_id());
    } else if let Some(latest) = describe::activities(delivery).next_back() {
        activities.insert(delivery.turn_id(), shorten(&latest));
    }
}

/// Each row of the board is a progress bar, which clears its row when it is dropped.
fn draw(rows: &mut Vec<ProgressBar>, lines: &[String]) {
    rows.resize_with(lines.len(), || {
        // `wide_msg` cuts a line to the terminal's width.
        let style = ProgressStyle::with_template("{wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        BOARD.add(ProgressBar::no_length().with_style(style))
    });
    for (row, line) in rows.iter().zip(lines) {
        row.set_message(printable(line));
    }
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
