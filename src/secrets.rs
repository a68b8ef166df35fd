//! Keeps keys out of the text that errors and notices repeat.

use crate::protocol::{Event, Item};

/// Blanking anything shorter would mangle ordinary words.
const MIN_SECRET_BYTES: usize = 8;
const EXCERPT_CHARS: usize = 300;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            self.0.push(secret.to_owned());
        }
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn into_values(self) -> Vec<String> {
        self.0
    }

    pub(crate) fn redact(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, "[redacted]");
            }
        }
    }

    /// A service that refuses a key may quote it.
    pub(crate) fn redact_notice(&self, event: &mut Event) {
        match event {
            Event::Error { message } | Event::TurnFailed { message } => self.redact(message),
            Event::ItemCompleted {
                item: Item::Error(notice),
            } => self.redact(&mut notice.message),
            _ => {}
        }
    }

    /// Redacts before it shortens, so that no half of a key is left.
    pub(crate) fn excerpt(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.redact(&mut text);
        shorten(&text, EXCERPT_CHARS)
    }
}

pub(crate) fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
