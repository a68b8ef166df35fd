//! Turns chunks of the CLI's stdout into events, in bounded memory. It does no I/O.

mod decode;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::mem;

use crate::protocol::Event;
use decode::FastPath;

/// Enough of a bad line that a secret in its excerpt is still whole, and can be recognized.
const HEAD_BYTES: usize = 4096;
/// A flood of blank lines must not reserve room for events that never come.
const MAX_RESERVED_EVENTS: usize = 1024;

/// The line at which the stream stopped making sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BadLine {
    pub(crate) number: u64,
    pub(crate) cause: String,
    pub(crate) head: String,
    /// It came before the first event and does not look like one, so a launcher may have printed
    /// it.
    pub(crate) may_be_launchers: bool,
}

/// Splits at `\n` only: the CLI writes U+2028 unescaped.
#[derive(Debug)]
pub(crate) struct Decoder {
    max_line_bytes: usize,
    unfinished: Vec<u8>,
    lines_done: u64,
    skips_launcher_output: bool,
    has_seen_event: bool,
}

impl Decoder {
    pub(crate) fn new(max_line_bytes: usize) -> Self {
        Self {
            max_line_bytes,
            unfinished: Vec::new(),
            lines_done: 0,
            skips_launcher_output: false,
            has_seen_event: false,
        }
    }

    /// Whether lines that are not events are let pass until the first event.
    pub(crate) fn skip_launcher_output(mut self, skip: bool) -> Self {
        self.skips_launcher_output = skip;
        self
    }

    /// How many bytes wait for the end of their line.
    pub(crate) fn buffered(&self) -> usize {
        self.unfinished.len()
    }

    /// Appends the events that `chunk` completes, up to the first bad line.
    pub(crate) fn feed(
        &mut self,
        mut chunk: &[u8],
        events: &mut Vec<Event>,
    ) -> Result<(), BadLine> {
        if !self.unfinished.is_empty()
            && let Some(end) = memchr::memchr(b'\n', chunk)
        {
            self.buffer(&chunk[..end])?;
            self.finish(events)?;
            chunk = &chunk[end + 1..];
        }
        let whole_lines = memchr::memrchr(b'\n', chunk).map_or(0, |end| end + 1);
        self.decode_lines(&chunk[..whole_lines], events)?;
        self.buffer(&chunk[whole_lines..])
    }

    fn buffer(&mut self, part_of_line: &[u8]) -> Result<(), BadLine> {
        self.check_length(part_of_line)?;
        self.unfinished.extend_from_slice(part_of_line);
        Ok(())
    }

    /// Each of them ends in a newline.
    fn decode_lines(&mut self, lines: &[u8], events: &mut Vec<Event>) -> Result<(), BadLine> {
        // To count the lines first is quicker than to let the vector grow.
        let line_count = memchr::memchr_iter(b'\n', lines).count();
        events.reserve(line_count.min(MAX_RESERVED_EVENTS));

        // If they are not all text, the fast path declines each, and the bad one is found by itself.
        let text = str::from_utf8(lines).unwrap_or_default();
        let mut fast_path = FastPath::new(text);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            let line = &lines[start..end];
            start = end + 1;
            self.check_length(line)?;
            if let Some(event) = fast_path.read(line) {
                self.accept(event, events);
            } else {
                self.decode(line, events)?;
                fast_path = FastPath::new(text.get(start..).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Takes what is buffered as a whole line.
    pub(crate) fn finish(&mut self, events: &mut Vec<Event>) -> Result<(), BadLine> {
        let line = mem::take(&mut self.unfinished);
        self.decode(&line, events)
    }

    fn check_length(&self, more: &[u8]) -> Result<(), BadLine> {
        if self.unfinished.len() + more.len() <= self.max_line_bytes {
            return Ok(());
        }
        let head: Vec<u8> = self
            .unfinished
            .iter()
            .chain(more)
            .take(HEAD_BYTES.min(self.max_line_bytes))
            .copied()
            .collect();
        Err(self.bad_line(
            &head,
            format!("it is longer than max_line_bytes ({})", self.max_line_bytes),
        ))
    }

    fn decode(&mut self, line: &[u8], events: &mut Vec<Event>) -> Result<(), BadLine> {
        match decode_line(line) {
            Ok(None) => {}
            Ok(Some(event)) => {
                self.accept(event, events);
                return Ok(());
            }
            Err(cause) => {
                let looks_like_event = line.trim_ascii_start().starts_with(br#"{"type":"#);
                let may_be_launchers = !self.has_seen_event && !looks_like_event;
                if !(may_be_launchers && self.skips_launcher_output) {
                    return Err(BadLine {
                        may_be_launchers,
                        ..self.bad_line(line, cause)
                    });
                }
            }
        }
        self.lines_done += 1;
        Ok(())
    }

    fn accept(&mut self, event: Event, events: &mut Vec<Event>) {
        self.has_seen_event = true;
        self.lines_done += 1;
        events.push(event);
    }

    fn bad_line(&self, line: &[u8], cause: impl ToString) -> BadLine {
        let head = String::from_utf8_lossy(&line[..line.len().min(HEAD_BYTES)]).into_owned();
        BadLine {
            number: self.lines_done + 1,
            cause: cause.to_string(),
            head,
            may_be_launchers: false,
        }
    }
}

/// `None` for a blank line.
fn decode_line(line: &[u8]) -> Result<Option<Event>, Box<dyn Error>> {
    let text = str::from_utf8(line.trim_ascii())?;
    if text.is_empty() {
        return Ok(None);
    }
    Ok(Some(decode::event(text)?))
}
