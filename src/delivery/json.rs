//! The serialized form of a delivery.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::message::{Delivery, Payload};
use crate::error::Error;
use crate::outcome::{Turn, TurnId};
use crate::protocol::{Event, ThreadId};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Fields<'a> {
    sequence: Option<u64>,
    turn_id: TurnId,
    thread_id: Option<ThreadId>,
    label: Option<Arc<str>>,
    group: Option<Arc<str>>,
    key: Option<Arc<str>>,
    attempt: u32,
    events: Cow<'a, [Event]>,
    outcome: Option<Outcome>,
    missed: u64,
    missed_outcomes: u64,
    is_abridged: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Completed(Turn),
    Failed(Error),
}

impl Serialize for Delivery {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let payload = &self.payload;
        let outcome = payload.outcome.clone();
        let fields = Fields {
            sequence: self.sequence,
            turn_id: payload.turn_id,
            thread_id: payload.thread_id.clone(),
            label: payload.label.clone(),
            group: payload.group.clone(),
            key: payload.key.clone(),
            attempt: payload.attempt,
            events: Cow::Borrowed(&payload.events),
            outcome: outcome.map(|it| it.map_or_else(Outcome::Failed, Outcome::Completed)),
            missed: self.missed,
            missed_outcomes: self.missed_outcomes,
            is_abridged: payload.is_abridged,
        };
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Delivery {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Fields::deserialize(deserializer)?;
        let outcome = fields.outcome.map(|outcome| match outcome {
            Outcome::Completed(turn) => Ok(turn),
            Outcome::Failed(error) => Err(error),
        });
        let payload = Payload {
            thread_id: fields.thread_id,
            label: fields.label,
            group: fields.group,
            key: fields.key,
            attempt: fields.attempt,
            events: fields.events.into_owned(),
            outcome,
            is_abridged: fields.is_abridged,
            ..Payload::empty(fields.turn_id)
        };
        Ok(Self {
            payload: Arc::new(payload),
            missed: fields.missed,
            missed_outcomes: fields.missed_outcomes,
            sequence: fields.sequence,
        })
    }
}
