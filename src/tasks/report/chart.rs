//! Lays out the timeline. Across, it measures in hundredths of the chart's width.

use serde::Serialize;

use super::row::TaskRow;
use crate::tasks::store::{Phase, Span};

/// Up to this many tasks get a row with their name. More share a chart of a fixed height.
const MAX_NAMED_ROWS: usize = 60;
const ROW_HEIGHT: f64 = 18.0;
const CROWDED_HEIGHT: f64 = 480.0;
/// The share of a row's height that its bar takes, where there is room for a gap.
const BAR_SHARE: f64 = 0.7;
/// A step stays visible however short it was.
const MIN_WIDTH: f64 = 0.1;
const TICK_SECONDS: [u64; 14] = [
    1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 86_400,
];
const MAX_TICKS: u64 = 8;

#[derive(Serialize)]
pub(super) struct Chart {
    height: f64,
    has_names: bool,
    /// The time in which any task was running or waiting.
    length_ms: u64,
    /// Each has a time and its place.
    ticks: Vec<(u64, f64)>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    /// Its task's position in the table.
    task: usize,
    middle: f64,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    phase: Phase,
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

impl Chart {
    /// The rows are in the order in which their work began.
    pub(super) fn of(tasks: &[TaskRow]) -> Self {
        let axis = Axis::of(tasks.iter().flat_map(spans_of));
        let mut positions: Vec<_> = (0..tasks.len()).collect();
        positions.sort_by_cached_key(|&position| {
            let work = spans_of(&tasks[position]).filter(|span| span.phase != Phase::Waiting);
            work.map(|span| span.start_ms).min().unwrap_or(u64::MAX)
        });

        let has_names = tasks.len() <= MAX_NAMED_ROWS;
        let (row_height, bar_height) = if has_names {
            (ROW_HEIGHT, ROW_HEIGHT * BAR_SHARE)
        } else {
            let height = CROWDED_HEIGHT / tasks.len() as f64;
            (height, height.max(1.0))
        };
        let mut rows = Vec::new();
        for (number, task) in positions.into_iter().enumerate() {
            let middle = (number as f64 + 0.5) * row_height;
            let bars = bars_of(&tasks[task], &axis, middle - bar_height / 2.0, bar_height);
            rows.push(Row { task, middle, bars });
        }
        Self {
            height: rounded(row_height * tasks.len() as f64),
            has_names,
            length_ms: axis.length_ms,
            ticks: axis.ticks(),
            rows,
        }
    }
}

fn spans_of(task: &TaskRow) -> impl Iterator<Item = Span> {
    task.lanes.iter().flatten().copied()
}

/// A task's candidates lie one below the other in its bar.
fn bars_of(task: &TaskRow, axis: &Axis, top: f64, height: f64) -> Vec<Bar> {
    let lane_height = height / task.lanes.len() as f64;
    let mut bars = Vec::new();
    for (number, lane) in task.lanes.iter().enumerate() {
        for span in lane {
            let x = axis.place_of(span.start_ms);
            bars.push(Bar {
                phase: span.phase,
                x: rounded(x),
                y: rounded(top + number as f64 * lane_height),
                width: rounded(axis.place_of(span.end_ms) - x).max(MIN_WIDTH),
                height: rounded(lane_height),
            });
        }
    }
    // A task that was never at work still gets a mark to point at.
    if bars.is_empty() {
        bars.push(Bar {
            phase: Phase::Waiting,
            x: 0.0,
            y: rounded(top),
            width: MIN_WIDTH,
            height: rounded(height),
        });
    }
    bars
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// Time without the gaps between runs, which can be days long.
struct Axis {
    /// For each stretch of activity: when it began, and how much activity came before it.
    stretches: Vec<(u64, u64)>,
    length_ms: u64,
}

impl Axis {
    fn of(spans: impl Iterator<Item = Span>) -> Self {
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|span| span.start_ms);
        let mut axis = Self {
            stretches: Vec::new(),
            length_ms: 0,
        };
        let mut covered_until_ms = 0;
        for span in spans {
            if axis.stretches.is_empty() || span.start_ms > covered_until_ms {
                axis.stretches.push((span.start_ms, axis.length_ms));
                covered_until_ms = span.start_ms;
            }
            axis.length_ms += span.end_ms.saturating_sub(covered_until_ms);
            covered_until_ms = covered_until_ms.max(span.end_ms);
        }
        axis
    }

    fn place_of(&self, at_ms: u64) -> f64 {
        let begun = self
            .stretches
            .partition_point(|(start_ms, _)| *start_ms <= at_ms);
        match self.stretches[..begun].last() {
            Some((start_ms, before_ms)) => self.share_of(before_ms + (at_ms - start_ms)),
            None => 0.0,
        }
    }

    fn share_of(&self, ms: u64) -> f64 {
        100.0 * ms as f64 / self.length_ms.max(1) as f64
    }

    fn ticks(&self) -> Vec<(u64, f64)> {
        let least_ms = self.length_ms / MAX_TICKS;
        let mut steps_ms = TICK_SECONDS.into_iter().map(|seconds| seconds * 1000);
        let step_ms = steps_ms
            .find(|step_ms| *step_ms > least_ms)
            .unwrap_or(least_ms);
        let times = (0..MAX_TICKS).map(|number| number * step_ms);
        let shown = times.filter(|ms| *ms < self.length_ms);
        shown.map(|ms| (ms, rounded(self.share_of(ms)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_between_runs_takes_no_room() {
        let span = |(start_ms, end_ms)| Span {
            phase: Phase::Turn,
            start_ms,
            end_ms,
        };
        let axis = Axis::of(
            [(9000, 9500), (1000, 1400), (1100, 1200), (1300, 1500)]
                .into_iter()
                .map(span),
        );
        let places = [1000, 1250, 1500, 9000, 9500].map(|at_ms| axis.place_of(at_ms));
        assert_eq!(
            (axis.length_ms, places),
            (1000, [0.0, 25.0, 50.0, 50.0, 100.0])
        );
    }
}
