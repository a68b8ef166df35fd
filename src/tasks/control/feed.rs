//! The two ends of a run's socket for events.
//!
//! A reader sends one line with the names that it wants to hear of. The run answers with an empty
//! line once it has subscribed for the reader, and then with one line of JSON for each event.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::address::{EVENT_SOCKET, connect_to};
use crate::tasks::store::{EventHub, RunEvent};

const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// It ends with the run's events, or when the reader has gone.
pub(super) async fn send_events(
    mut stream: tokio::net::UnixStream,
    events: EventHub,
) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut reader = tokio::io::BufReader::new(reader.take(MAX_REQUEST_BYTES));
    let mut request = String::new();
    reader.read_line(&mut request).await?;
    let queue = events.subscribe(serde_json::from_str(&request)?);
    writer.write_all(b"\n").await?;
    loop {
        let event = tokio::select! {
            event = queue.next() => event,
            _ = reader.read_u8() => None,
        };
        let Some(event) = event else {
            return Ok(());
        };
        writer
            .write_all(format!("{}\n", json!(event)).as_bytes())
            .await?;
    }
}

/// The events of a run in another process. It blocks, and ends with that run.
pub(crate) struct Feed(io::Lines<BufReader<UnixStream>>);

impl Feed {
    /// It has every event about these names that follows its return. `None` if no run listens.
    pub(crate) fn open(state: &Path, names: &HashSet<String>) -> Option<Self> {
        let mut stream = connect_to(state, EVENT_SOCKET).ok()??;
        stream
            .write_all(format!("{}\n", json!(names)).as_bytes())
            .ok()?;
        let mut lines = BufReader::new(stream).lines();
        lines.next()?.ok()?;
        Some(Self(lines))
    }
}

impl Iterator for Feed {
    type Item = RunEvent;

    fn next(&mut self) -> Option<RunEvent> {
        serde_json::from_str(&self.0.next()?.ok()?).ok()
    }
}
