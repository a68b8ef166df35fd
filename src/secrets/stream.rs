//! Blanks the secrets in an output that arrives in chunks, which may split a secret.

use super::Secrets;

pub(crate) struct RedactedStream {
    secrets: Secrets,
    /// A secret may begin in these bytes, and end in the next chunk.
    held_back: Vec<u8>,
}

impl RedactedStream {
    pub(crate) fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            held_back: Vec::new(),
        }
    }

    /// Returns the text that no later chunk can change.
    pub(crate) fn push(&mut self, chunk: &[u8]) -> String {
        self.held_back.extend_from_slice(chunk);
        let bytes = &self.held_back;
        let longest = self.secrets.texts().map(String::len).max().unwrap_or(0);
        let latest = bytes.len().saturating_sub(longest + 1);
        let starts_character = |&at: &usize| bytes.get(at).is_none_or(|it| it & 0xc0 != 0x80);
        let mut near_latest = (latest.saturating_sub(3)..=latest).rev();
        let cut = near_latest.find(starts_character).unwrap_or(latest);

        // A secret that begins before the cut has arrived whole, so the cut can move past its end.
        let ends = self.secrets.0.iter().filter_map(|secret| {
            let from = (cut + 1).saturating_sub(secret.text.len());
            let start = from + secret.finder.find(bytes.get(from..)?)?;
            (start < cut).then_some(start + secret.text.len())
        });
        self.take(ends.fold(cut, usize::max))
    }

    /// Returns the rest, once the output has ended.
    pub(crate) fn finish(&mut self) -> String {
        self.take(self.held_back.len())
    }

    fn take(&mut self, length: usize) -> String {
        let mut text = String::from_utf8_lossy(&self.held_back[..length]).into_owned();
        self.held_back.drain(..length);
        self.secrets.redact(&mut text);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::SecretList;

    #[test]
    fn no_size_of_chunk_splits_a_secret_or_a_character() {
        let mut list = SecretList::default();
        list.add("first-line-1\nsecond-line-2");
        let secrets = list.finish();
        let text = "✖ é first-line-1\nsecond-line-2 ✔ and so on, and so forth ".repeat(4);
        for size in 1..text.len() {
            let mut stream = RedactedStream::new(secrets.clone());
            let chunks = text.as_bytes().chunks(size);
            let start: String = chunks.map(|chunk| stream.push(chunk)).collect();
            assert_eq!(start + &stream.finish(), secrets.redacted(&text), "{size}");
        }
    }
}
