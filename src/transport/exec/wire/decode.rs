//! Turns one line into one event.
//!
//! Nearly every line is an item with its keys in the CLI's usual order, and [`FastPath`] reads
//! those in one pass. Whatever it declines goes to [`general`], which alone decides what is an
//! error.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::de::StrRead;
use serde_json::{Error, StreamDeserializer, Value};

use crate::protocol::Event;
use crate::protocol::item::{Item, UnknownItem};

pub(super) fn event(line: &str) -> Result<Event, Error> {
    match fast_path(line) {
        Some(event) => Ok(event),
        None => general(line),
    }
}

fn item_event(wire_type: &str) -> Option<fn(Item) -> Event> {
    match wire_type {
        "item.started" => Some(|item| Event::ItemStarted { item }),
        "item.updated" => Some(|item| Event::ItemUpdated { item }),
        "item.completed" => Some(|item| Event::ItemCompleted { item }),
        _ => None,
    }
}

pub(super) fn general(line: &str) -> Result<Event, Error> {
    let raw: Value = serde_json::from_str(line)?;
    let wire_type = raw["type"]
        .as_str()
        .ok_or_else(|| Error::custom("expected an object with a `type`"))?;
    if let Some(event) = item_event(wire_type) {
        return general_item(line).map(event);
    }
    Ok(match wire_type {
        "thread.started" => Event::ThreadStarted {
            thread_id: field(&raw, "thread_id")?,
        },
        "turn.started" => Event::TurnStarted,
        "turn.completed" => Event::TurnCompleted {
            usage: field(&raw, "usage")?,
        },
        "turn.failed" => Event::TurnFailed {
            message: field(&raw["error"], "message")?,
        },
        "error" => Event::Error {
            message: field(&raw, "message")?,
        },
        _ => Event::Unknown { raw },
    })
}

fn field<'de, T: Deserialize<'de>>(object: &'de Value, name: &'static str) -> Result<T, Error> {
    T::deserialize(object.get(name).ok_or_else(|| Error::missing_field(name))?)
}

/// Reads the line again, because a `Value` has kept only the last of a repeated `id`.
fn general_item(line: &str) -> Result<Item, Error> {
    #[derive(Deserialize)]
    struct Envelope {
        #[serde(deserialize_with = "entries")]
        item: Vec<(String, Value)>,
    }

    let mut entries = serde_json::from_str::<Envelope>(line)?.item;
    let wire_type = entries
        .iter()
        .find(|(key, _)| key == "type")
        .and_then(|(_, value)| value.as_str());
    let wire_type = wire_type
        .ok_or_else(|| Error::custom("expected an item with a `type`"))?
        .to_owned();
    if !Item::is_known(&wire_type) {
        // Backwards, so that the first of a repeated key stands.
        return Ok(Item::Unknown(UnknownItem {
            raw: entries.into_iter().rev().collect(),
        }));
    }
    let first_id = entries
        .iter()
        .position(|(key, _)| key == "id")
        .ok_or_else(|| Error::missing_field("id"))?;
    let id = String::deserialize(entries.remove(first_id).1)?;
    Item::from_wire(&wire_type, id, MapDeserializer::new(entries.into_iter()))
}

fn entries<'de, D: Deserializer<'de>>(object: D) -> Result<Vec<(String, Value)>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, Value)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an item")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    object.deserialize_map(Entries)
}

pub(super) fn fast_path(line: &str) -> Option<Event> {
    FastPath::new(line).read(line.as_bytes())
}

/// Reads lines of the form `{"type":"item.…","item":{"id":…,"type":…,…}}` and nothing else.
///
/// One parser serves a whole run of lines, since a new one would grow its buffer for escaped text
/// from nothing each time. That is a twentieth of the work in a long turn.
/// Most of the rest is serde_json's unescaping, which other parsers do little faster.
pub(super) struct FastPath<'a> {
    values: StreamDeserializer<'a, StrRead<'a>, UsualEvent>,
    line_start: usize,
}

impl<'a> FastPath<'a> {
    pub(super) fn new(lines: &'a str) -> Self {
        Self {
            values: serde_json::Deserializer::from_str(lines).into_iter(),
            line_start: 0,
        }
    }

    /// `line` is the next of its lines, without the newline. Once it has declined one, it is of no
    /// more use.
    pub(super) fn read(&mut self, line: &[u8]) -> Option<Event> {
        if !line.starts_with(br#"{"type":"item."#) {
            return None;
        }
        let UsualEvent(event) = self.values.next()?.ok()?;
        let line_end = self.line_start + line.len();
        self.line_start = line_end + 1;
        // The parser knows nothing of lines, so its value may have ended sooner or later.
        (self.values.byte_offset() == line_end).then_some(event)
    }
}

struct UsualEvent(Event);

impl<'de> Deserialize<'de> for UsualEvent {
    fn deserialize<D: Deserializer<'de>>(line: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Envelope<'a> {
            r#type: &'a str,
            #[serde(deserialize_with = "item_in_usual_order")]
            item: Item,
        }

        let envelope = Envelope::deserialize(line)?;
        let event = item_event(envelope.r#type).ok_or_else(|| D::Error::custom("another type"))?;
        Ok(Self(event(envelope.item)))
    }
}

fn item_in_usual_order<'de, D: Deserializer<'de>>(item: D) -> Result<Item, D::Error> {
    item.deserialize_map(ItemInUsualOrder)
}

struct ItemInUsualOrder;

impl<'de> Visitor<'de> for ItemInUsualOrder {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an item that starts with its id and type")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Item, A::Error> {
        match (
            map.next_entry::<&str, String>()?,
            map.next_entry::<&str, &str>()?,
        ) {
            (Some(("id", id)), Some(("type", wire_type))) => {
                Item::from_wire(wire_type, id, MapAccessDeserializer::new(map))
            }
            _ => Err(A::Error::custom("another key order")),
        }
    }
}
