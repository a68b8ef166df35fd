//! What a run shows on stderr: a live board on a terminal, and plain lines otherwise.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use codex_supervisor::{Codex, Snapshot, Stage, TurnId, WhenSlow};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::describe;
use crate::report::Report;
use crate::terminal::{BOARD, printable, tell};

const MAX_ROWS: usize = 12;
const MAX_LINE_CHARS: usize = 200;
const NAME_WIDTH: usize = 16;

pub(crate) struct Progress {
    total: usize,
    done: AtomicUsize,
    kept: AtomicU64,
}

impl Progress {
    pub(crate) fn new(total: usize) -> Self {
        Self {
            total,
            done: AtomicUsize::new(0),
            kept: AtomicU64::new(0),
        }
    }

    pub(crate) fn task_ended(&self, report: &Report) {
        let done = self.done.fetch_add(1, Relaxed) + 1;
        self.kept.fetch_add((!report.is_news).into(), Relaxed);
        if BOARD.is_hidden() {
            let when = if report.is_news {
                ""
            } else {
                " in an earlier run"
            };
            let error = report
                .error
                .as_deref()
                .map(|error| format!(": {}", brief(error)))
                .unwrap_or_default();
            tell(&format!(
                "[{done}/{}] {}: {}{when}{error}",
                self.total,
                report.name,
                report.status.as_str()
            ));
        }
    }

    /// How many of the results were those of earlier runs.
    pub(crate) fn kept(&self) -> u64 {
        self.kept.load(Relaxed)
    }

    /// Never returns. Dropping the future clears the board.
    pub(crate) async fn show(&self, codex: &Codex) {
        let mut events = codex.events(WhenSlow::Skip);
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut rows, mut activities) = (Vec::new(), HashMap::new());
        loop {
            tokio::select! {
                _ = ticks.tick(), if !BOARD.is_hidden() => self.draw(&mut rows, &codex.snapshot(), &activities),
                Some(delivery) = events.recv() => {
                    let mut news = describe::news(&delivery).map(|text| brief(&text));
                    if BOARD.is_hidden() {
                        news.for_each(|text| tell(&format!("{}: {text}", delivery.label().unwrap_or_default())));
                    } else if delivery.outcome().is_some() {
                        activities.remove(&delivery.turn_id());
                    } else {
                        activities.extend(news.next_back().map(|text| (delivery.turn_id(), text)));
                    }
                }
                else => std::future::pending().await,
            }
        }
    }

    fn draw(
        &self,
        rows: &mut Vec<ProgressBar>,
        snapshot: &Snapshot,
        activities: &HashMap<TurnId, String>,
    ) {
        let retrying: Vec<_> = snapshot
            .waiting
            .iter()
            .filter(|turn| turn.attempt > 0)
            .collect();
        let (done, running, tokens) = (
            self.done.load(Relaxed),
            snapshot.running.len(),
            snapshot.spend.usage.total_tokens(),
        );
        let mut lines = vec![format!(
            "{done}/{} done, {running} running, {} retrying, {} tokens",
            self.total,
            retrying.len(),
            HumanCount(tokens)
        )];
        lines.extend(
            snapshot
                .running
                .iter()
                .chain(retrying)
                .take(MAX_ROWS)
                .map(|turn| {
                    let activity = activities
                        .get(&turn.turn_id)
                        .map_or("working", String::as_str);
                    let stage = if turn.stage == Stage::Running {
                        ""
                    } else {
                        "waits to retry; "
                    };
                    let name = turn.label.as_deref().unwrap_or_default();
                    format!(
                        "{name:<NAME_WIDTH$.NAME_WIDTH$} {:>3}s {stage}{activity}",
                        turn.age.as_secs()
                    )
                }),
        );

        // `wide_msg` cuts a line to the terminal's width. A bar clears its row when it is dropped.
        let style = || {
            ProgressStyle::with_template("{wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner())
        };
        rows.resize_with(lines.len(), || {
            BOARD.add(ProgressBar::no_length().with_style(style()))
        });
        rows.iter()
            .zip(lines)
            .for_each(|(row, line)| row.set_message(printable(&line)));
    }
}

fn brief(text: &str) -> String {
    let mut characters = text.chars();
    let start: String = characters.by_ref().take(MAX_LINE_CHARS).collect();
    start + characters.next().map_or("", |_| "…")
}
