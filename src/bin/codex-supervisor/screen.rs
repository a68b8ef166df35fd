//! What a run shows as it goes: results on stdout, and on stderr a board or plain lines.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use codex_supervisor::tasks::{CheckResult, RunEvent, Runner, TaskResult, TaskStatus};
use codex_supervisor::{Delivery, FailureReason};
use tokio::time::Instant;

use crate::board::Board;
use crate::describe::{self, shortened};
use crate::projection::Projection;
use crate::terminal::{board_size, can_draw_board, draw_board, print, print_json, tell, tell_logs};

/// However much happens, the board is drawn no more often than this.
const SHORTEST_FRAME: Duration = Duration::from_millis(100);
/// If nothing happens, it is drawn only for the sake of its clocks.
const LONGEST_FRAME: Duration = Duration::from_secs(1);

/// What the command line says about a run's output.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) is_json: bool,
    /// With one, `log` has the answers too.
    pub(crate) has_journal: bool,
    /// Each completed task gives its result again once its landing is decided.
    pub(crate) is_landing: bool,
    pub(crate) is_fresh: bool,
    /// If the run is a pilot, how many tasks a run of the whole list would do at once.
    pub(crate) jobs_of_pilot: Option<usize>,
}

pub(crate) struct Screen {
    output: Output,
    /// `None` unless stderr is a terminal.
    board: Option<Board>,
    drawn_at: Instant,
    results: usize,
    /// How many of the results were those of earlier runs.
    pub(crate) earlier_results: usize,
    /// Whether each task whose landing is decided has landed, by its name.
    pub(crate) landings: HashMap<String, bool>,
    last_landing_error: Option<String>,
    pub(crate) projection: Projection,
    pub(crate) has_met_usage_limit: bool,
}

impl Screen {
    pub(crate) fn new(output: Output) -> Self {
        Self {
            output,
            board: can_draw_board().then(Board::default),
            drawn_at: Instant::now(),
            results: 0,
            earlier_results: 0,
            landings: HashMap::new(),
            last_landing_error: None,
            projection: Projection::default(),
            has_met_usage_limit: false,
        }
    }

    pub(crate) fn show_delivery(&mut self, delivery: &Delivery) {
        if let Some(board) = &mut self.board {
            board.observe(delivery);
            return;
        }
        let name = delivery.label().unwrap_or_default();
        for activity in describe::activities(delivery) {
            tell(&format!("{name}: {}", shortened(&activity)));
        }
    }

    pub(crate) fn show_event(&mut self, event: RunEvent, runner: &Runner) {
        if let Some(board) = &mut self.board {
            board.take_event(event, runner);
        }
    }

    /// Waits until the board is to be drawn again, which is never if there is none.
    pub(crate) async fn next_frame(&self, has_news: bool) {
        if self.board.is_none() {
            return std::future::pending().await;
        }
        let frame = if has_news {
            SHORTEST_FRAME
        } else {
            LONGEST_FRAME
        };
        tokio::time::sleep_until(self.drawn_at + frame).await;
    }

    pub(crate) fn redraw(&mut self, runner: &Runner) {
        self.drawn_at = Instant::now();
        if let Some(board) = &mut self.board {
            draw_board(&board.lines(runner, board_size()));
        }
    }

    pub(crate) fn show_result(&mut self, result: &TaskResult, runner: &Runner) -> io::Result<()> {
        tell_logs();
        if self.output.is_landing
            && let Some(landing) = describe::landing(result)
        {
            return self.show_landing(result, landing);
        }
        self.landings.remove(&result.name);
        self.has_met_usage_limit |= result.error_reason == Some(FailureReason::UsageLimit);
        if self.output.jobs_of_pilot.is_some() {
            self.projection.note(result);
        }
        let total: usize = runner.counts().values().sum();
        // A task that is taken up again ends more than once.
        self.results = total.min(self.results + 1);
        self.earlier_results += usize::from(!result.is_from_this_run);

        let heading = format!("[{}/{total}] {}", self.results, heading_of(result));
        let with_error = |show: fn(&str) -> String| match &result.error {
            Some(error) => format!("{heading}: {}", show(error)),
            None => heading.clone(),
        };
        if self.output.is_json {
            print_json(result)?;
            if self.board.is_none()
                || !matches!(result.status, TaskStatus::Completed | TaskStatus::NotNeeded)
            {
                tell(&with_error(shortened));
                for line in result.check.iter().flat_map(CheckResult::summary) {
                    tell(&format!("  {line}"));
                }
            }
        } else {
            print(&with_error(str::to_owned))?;
            self.print_answer(result)?;
        }
        for warning in &result.warnings {
            tell(&format!("warning: {}: {warning}", result.name));
        }
        Ok(())
    }

    fn show_landing(&mut self, result: &TaskResult, mut landing: String) -> io::Result<()> {
        self.landings
            .insert(result.name.clone(), result.landed.is_some());
        // A red base is the reason for every task, and is long.
        if result.landing_error.is_some() && result.landing_error == self.last_landing_error {
            landing = "not landed, for the same reason".to_owned();
        }
        self.last_landing_error.clone_from(&result.landing_error);
        let line = format!("{}: {landing}", result.name);
        if !self.output.is_json {
            return print(&line);
        }
        print_json(result)?;
        if self.board.is_none() || result.landed.is_none() {
            tell(&line);
        }
        Ok(())
    }

    /// What nothing else keeps is printed whole. Of the rest, a summary is enough.
    fn print_answer(&self, result: &TaskResult) -> io::Result<()> {
        let failed_check = result.check.as_ref().filter(|check| !check.passed);
        let answer = result.final_response.as_deref().unwrap_or_default();
        let check_output = failed_check.map_or("", |check| &check.output);
        let lines: Vec<String> = match (self.output.has_journal, failed_check) {
            (false, _) => answer
                .lines()
                .chain(check_output.lines())
                .map(str::to_owned)
                .collect(),
            (true, Some(check)) => check.summary(),
            (true, None) => Vec::from_iter(answer.trim().lines().next().map(shortened)),
        };
        lines
            .iter()
            .try_for_each(|line| print(&format!("  {line}")))
    }
}

fn heading_of(result: &TaskResult) -> String {
    let mut line = format!("{}: {}", result.name, result.status);
    if !result.is_from_this_run && result.status != TaskStatus::Cancelled {
        line += " in an earlier run";
    }
    if let Some(branch) = &result.branch {
        line += &format!(" on {branch}");
    }
    if let Some(worker) = &result.worker {
        line += &format!(" by {worker}");
    }
    line
}
