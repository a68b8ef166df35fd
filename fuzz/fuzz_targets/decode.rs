//! Whatever the bytes: no panic, any chunking decodes alike, the decoder's two paths agree, and
//! events read back.

#![no_main]

// The decoder is private to the crate, so its source is compiled here.
#[allow(dead_code, unused_imports)]
#[path = "../../src/protocol/mod.rs"]
mod protocol;
#[allow(dead_code)]
#[path = "../../src/transport/exec/wire/mod.rs"]
mod wire;

use protocol::Event;
use wire::{BadLine, Decoder};

const MAX_LINE_BYTES: usize = 2048;

fn decode(stream: &[u8], chunk_bytes: usize) -> (Vec<Event>, Option<BadLine>) {
    let (mut decoder, mut events) = (Decoder::new(MAX_LINE_BYTES), Vec::new());
    let fed = stream
        .chunks(chunk_bytes)
        .try_for_each(|chunk| decoder.feed(chunk, &mut events));
    let bad_line = fed.and_then(|()| decoder.finish(&mut events)).err();
    (events, bad_line)
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = decode(stream, usize::MAX);
    assert_eq!(decode(stream, 1 + stream.len() % 23), whole);

    for line in stream
        .split(|&byte| byte == b'\n')
        .filter(|line| line.len() < MAX_LINE_BYTES)
    {
        // A space after the first brace sends a line down the general path.
        if let Some(rest) = line.strip_prefix(b"{") {
            assert_eq!(
                decode(line, usize::MAX).0,
                decode(&[b"{ ", rest].concat(), usize::MAX).0
            );
        }
    }

    for event in whole.0 {
        let normalized = serde_json::to_string(&event).unwrap();
        assert_eq!(
            serde_json::from_str(&normalized).ok(),
            Some(event),
            "{normalized}"
        );
    }
});
