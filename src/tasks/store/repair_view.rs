//! Shows a task's latest repair as a record of its own, so that the steps of a task can work on it. It does no I/O.

use std::mem;

use super::commands::Commands;
use super::progress::Progress;
use super::record::{LastEnd, TaskRecord};
use super::turn_key::key_in_repair;
use crate::journal::TurnRecord;

/// Turns the record into that of the repair, and returns the task's own progress.
pub(super) fn look_at_repair(record: &mut TaskRecord) -> Option<Progress> {
    let repair = record.progress.repairs.last()?.clone();
    let prefix = key_in_repair(record.progress.repairs.len(), "");
    let own_turn = |mut turn: TurnRecord| {
        turn.key = turn.key.strip_prefix(&prefix)?.to_owned();
        (!turn.is_abandoned()).then_some(turn)
    };
    record.turns = record.repair_turns.drain(..).filter_map(own_turn).collect();
    record.commands = Commands::default();
    // Only a landing ends a repair, so one that runs again was put off, and no failure of it stands.
    record.last_end = LastEnd {
        is_left_for_next_run: true,
        ..LastEnd::default()
    };
    record.repair_order = Some(repair.order);
    Some(mem::replace(&mut record.progress, repair.progress))
}

/// Brings the task's progress up to date with that of its repair. A repair that starts over keeps the
/// conversation, which is the task's, and gets new keys for its turns by counting as the next repair.
pub(super) fn put_back(repair: &Progress, starts_over: bool, task: &mut Progress) {
    if starts_over {
        task.repairs.extend(task.repairs.last().cloned());
    }
    if let Some(latest) = task.repairs.last_mut() {
        latest.progress.clone_from(repair);
    }
    task.worker.clone_from(&repair.worker);
}
