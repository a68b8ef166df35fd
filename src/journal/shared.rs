//! What a journal, its threads and its readers share.

use std::sync::Arc;

use tokio::sync::watch;

use super::names::Names;
use super::writer::{Observer, Writer};
use crate::Codex;

pub(super) struct Shared {
    pub(super) codex: Codex,
    pub(super) writer: Writer,
    pub(super) names: Names,
    /// It changes whenever there may be new deliveries, and is true once the journal is closed.
    pub(super) news: watch::Sender<bool>,
}

impl Shared {
    /// What the writer is to call once it has stored deliveries. It calls `also` too.
    pub(super) fn announcer(&self, also: Option<Observer>) -> Observer {
        let news = self.news.clone();
        Arc::new(move || {
            news.send_modify(|_| {});
            if let Some(also) = &also {
                also();
            }
        })
    }
}
