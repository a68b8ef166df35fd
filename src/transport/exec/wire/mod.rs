//! Turns chunks of the CLI's stdout into events, in bounded memory. It does no I/O.

mod decode;
#[cfg(test)]
mod tests;

use std::mem;

use crate::protocol::Event;

/// Enough of a bad line that a secret in its excerpt is still whole, and can be recognized.
const HEAD_BYTES: usize = 4096;

/// The line at which the stream stopped making sense.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BadLine {
    pub(crate) number: u64,
    pub(crate) cause: String,
    pub(crate) head: String,
}

/// Splits at `\n` only: the CLI writes U+2028 unescaped.
#[derive(Debug)]
pub(crate) struct Decoder {
    max_line_bytes: usize,
    unfinished: Vec<u8>,
    lines_done: u64,
}

impl Decoder {
    pub(crate) fn new(max_line_bytes: usize) -> Self {
        Self {
            max_line_bytes,
            unfinished: Vec::new(),
            lines_done: 0,
        }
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
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let line = &chunk[..end];
            self.check_length(line)?;
            if self.unfinished.is_empty() {
                self.decode(line, events)?;
            } else {
                self.unfinished.extend_from_slice(line);
                self.finish(events)?;
            }
            chunk = &chunk[end + 1..];
        }
        self.check_length(chunk)?;
        self.unfinished.extend_from_slice(chunk);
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
        let text = str::from_utf8(line.trim_ascii()).map_err(|cause| self.bad_line(line, cause))?;
        if !text.is_empty() {
            events.push(decode::event(text).map_err(|cause| self.bad_line(line, cause))?);
        }
        self.lines_done += 1;
        Ok(())
    }

    fn bad_line(&self, line: &[u8], cause: impl ToString) -> BadLine {
        let head = String::from_utf8_lossy(&line[..line.len().min(HEAD_BYTES)]).into_owned();
        BadLine {
            number: self.lines_done + 1,
            cause: cause.to_string(),
            head,
        }
    }
}
