//! Blanks secrets in an event. A transport does that first, so no reader of events can leak one.

use std::mem;

use serde_json::Value;

use super::{BLANK, Secrets};
use crate::protocol::{ApprovalRequest, Event, Item, Question};

impl Secrets {
    pub(crate) fn redact_event(&self, event: &mut Event) {
        if self.0.is_empty() {
            return;
        }
        match event {
            Event::ItemStarted { item }
            | Event::ItemUpdated { item }
            | Event::ItemCompleted { item } => self.redact_item(item),
            Event::ItemDelta { text, .. }
            | Event::Error { message: text }
            | Event::TurnDiff { diff: text }
            | Event::TurnFailed { message: text } => self.redact(text),
            Event::Unknown { raw } => self.redact_json(raw),
            Event::ApprovalRequested { approval } => self.redact_request(&mut approval.request),
            Event::QuestionAsked { question } => self.redact_question(question),
            Event::ThreadStarted { .. }
            | Event::ApprovalDecided { .. }
            | Event::TurnStarted
            | Event::UsageUpdated { .. }
            | Event::ExtraUsage { .. }
            | Event::TurnCompleted { .. } => {}
        }
    }

    pub(crate) fn redact_request(&self, request: &mut ApprovalRequest) {
        let mut raw = serde_json::to_value(&request).unwrap_or_default();
        self.redact_json(&mut raw);
        // If a secret was the very name of a field, the request can no longer be shown.
        *request = serde::Deserialize::deserialize(raw).unwrap_or(ApprovalRequest::command(BLANK));
    }

    fn redact_question(&self, question: &mut Question) {
        self.redact(&mut question.header);
        self.redact(&mut question.text);
        for choice in &mut question.choices {
            self.redact(&mut choice.label);
            self.redact(&mut choice.description);
        }
    }

    pub(crate) fn redact_item(&self, item: &mut Item) {
        // These make up nearly all of a turn's output, so their texts are searched where they are.
        match item {
            Item::AgentMessage(it) if it.extra.is_empty() => self.redact(&mut it.text),
            Item::Reasoning(it) if it.extra.is_empty() => self.redact(&mut it.text),
            Item::CommandExecution(it) if it.extra.is_empty() => {
                self.redact(&mut it.command);
                self.redact(&mut it.aggregated_output);
            }
            Item::Unknown(it) => self.redact_json(&mut it.raw),
            _ => self.redact_by_way_of_json(item),
        }
    }

    /// This reaches every field, also of an item type that is added later.
    fn redact_by_way_of_json(&self, item: &mut Item) {
        let Ok(json) = serde_json::to_string(item) else {
            return;
        };
        if !self.are_in(&json) {
            return;
        }
        let mut raw = serde_json::to_value(&item).unwrap_or_default();
        self.redact_json(&mut raw);
        // If a secret was the very name of a field, the item is no longer one of its type.
        *item = serde::Deserialize::deserialize(&raw)
            .unwrap_or(Item::Unknown(crate::item::UnknownItem { raw }));
    }

    pub(crate) fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(table) => {
                for (mut key, mut value) in mem::take(table) {
                    self.redact(&mut key);
                    self.redact_json(&mut value);
                    table.insert(key, value);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}
