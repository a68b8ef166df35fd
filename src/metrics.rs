//! What is reported through the `metrics` facade. `docs/fleets.md` lists it.
//!
//! No label holds a group's or a thread's name, since a recorder keeps each label for ever.

use std::time::Duration;

use metrics::{counter, histogram};
use serde_json::json;

use crate::error::Result;
use crate::outcome::{Spend, Turn};

pub(crate) fn turn_began(waited: Duration) {
    histogram!("codex_turn_wait_seconds").record(waited);
}

/// `duration` is `None` for a turn that never began.
pub(crate) fn turn_ended(outcome: &Result<Turn>, duration: Option<Duration>) {
    let name = match outcome {
        Ok(_) => json!("completed"),
        Err(error) => json!(error.kind()),
    };
    let labels = [("outcome", name.as_str().unwrap_or_default().to_owned())];
    counter!("codex_turns_total", &labels).increment(1);
    if let Some(duration) = duration {
        histogram!("codex_turn_duration_seconds", &labels).record(duration);
    }
}

pub(crate) fn attempt_ended(Spend { usage, unmetered }: Spend) {
    counter!("codex_attempts_total").increment(1);
    counter!("codex_unmetered_attempts_total").increment(unmetered);
    counter!("codex_input_tokens_total").increment(usage.input_tokens);
    counter!("codex_cached_input_tokens_total").increment(usage.cached_input_tokens);
    counter!("codex_output_tokens_total").increment(usage.output_tokens);
}
