//! The end of stderr.

use crate::secrets::Secrets;

const TAIL_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Tail(Vec<u8>);

impl Tail {
    /// Keeps twice the tail, so that a key that straddles its start is still whole when it is
    /// redacted.
    pub(super) fn push(&mut self, chunk: &[u8]) {
        let chunk = &chunk[chunk.len().saturating_sub(2 * TAIL_BYTES)..];
        self.0
            .drain(..(self.0.len() + chunk.len()).saturating_sub(2 * TAIL_BYTES));
        self.0.extend_from_slice(chunk);
    }

    pub(super) fn text(&self, secrets: &Secrets) -> String {
        let mut text = String::from_utf8_lossy(&self.0).into_owned();
        secrets.redact(&mut text);
        let start =
            (text.len().saturating_sub(TAIL_BYTES)..).find(|&index| text.is_char_boundary(index));
        text.split_off(start.unwrap_or_default())
    }
}
