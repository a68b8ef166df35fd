//! Properties of the decoder, over the recorded lines and seeded mutations of them.

use std::fs;

use fastrand::Rng;

use super::{BadLine, Decoder, Event, decode};

fn recorded_lines() -> Vec<String> {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transcripts")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "jsonl")
    });
    paths.sort();
    let texts = paths.iter().map(|path| fs::read_to_string(path).unwrap());
    texts
        .flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>())
        .collect()
}

fn mutate(line: &str, rng: &mut Rng) -> Vec<u8> {
    const FIELDS: &[&str] = &[
        r#""id":"x","#,
        r#""id":7,"#,
        r#""type":"reasoning","#,
        r#""text":"t","#,
        r#""new":[{}],"#,
    ];
    const NOISE: &[&[u8]] = &[
        b"\"", b"{", b"}", b"\\", b" ", b"\xff", b"\\u0041", b"null", b"\n", b"\r",
    ];
    let mut bytes = line.as_bytes().to_vec();
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..=bytes.len());
        let next_field = (at..bytes.len()).find(|&index| matches!(bytes[index], b',' | b'{'));
        match (rng.u8(..4), next_field) {
            (0 | 1, Some(index)) => {
                drop(bytes.splice(index + 1..index + 1, rng.choice(FIELDS).unwrap().bytes()))
            }
            (2, _) => drop(bytes.drain(at..bytes.len().min(at + rng.usize(..12)))),
            _ => drop(bytes.splice(at..at, rng.choice(NOISE).unwrap().iter().copied())),
        }
    }
    bytes
}

fn decode_in_chunks(
    stream: &[u8],
    limit: usize,
    mut length: impl FnMut() -> usize,
) -> (Vec<Event>, Option<BadLine>) {
    let (mut decoder, mut events, mut rest) = (Decoder::new(limit), Vec::new(), stream);
    while !rest.is_empty() {
        let (chunk, remainder) = rest.split_at(length().min(rest.len()));
        rest = remainder;
        if let Err(line) = decoder.feed(chunk, &mut events) {
            return (events, Some(line));
        }
        assert!(decoder.buffered() <= limit);
    }
    let bad_line = decoder.finish(&mut events).err();
    (events, bad_line)
}

#[test]
fn any_chunking_decodes_alike() {
    let (lines, mut rng) = (recorded_lines(), Rng::with_seed(1));
    let mut clean_streams = 0;
    for _ in 0..500 {
        let mut stream = Vec::new();
        for _ in 0..8 {
            let line = rng.choice(&lines).unwrap();
            stream.extend(if rng.u8(..10) == 0 {
                mutate(line, &mut rng)
            } else {
                line.clone().into()
            });
            stream.extend(rng.choice(["\n", "\r\n", "\n\n"]).unwrap().bytes());
        }
        let (limit, longest) = (
            rng.choice([300, 1 << 20]).unwrap(),
            rng.choice([1, 7, 400]).unwrap(),
        );
        let whole = decode_in_chunks(&stream, limit, || usize::MAX);
        assert_eq!(
            decode_in_chunks(&stream, limit, || rng.usize(1..=longest)),
            whole
        );
        clean_streams += u32::from(whole.1.is_none());
    }
    assert!(
        (100..400).contains(&clean_streams),
        "{clean_streams}: both kinds of stream should be common"
    );
}

#[test]
fn the_two_paths_agree_and_every_event_reads_back() {
    let (lines, mut rng) = (recorded_lines(), Rng::with_seed(2));
    let mutants: Vec<_> = (0..30_000)
        .map(|_| mutate(rng.choice(&lines).unwrap(), &mut rng))
        .collect();
    let mut fast_path_lines = 0;
    for line in lines
        .iter()
        .map(String::as_str)
        .chain(mutants.iter().filter_map(|line| str::from_utf8(line).ok()))
    {
        let general = decode::general(line).ok();
        if let Some(fast_path) = decode::fast_path(line) {
            assert_eq!(Some(fast_path), general, "{line}");
            fast_path_lines += 1;
        }
        if let Some(event) = general {
            let normalized = serde_json::to_string(&event).unwrap();
            assert_eq!(
                serde_json::from_str(&normalized).ok(),
                Some(event),
                "{normalized}"
            );
        }
    }
    assert!(fast_path_lines > 1000, "{fast_path_lines}");
}

#[test]
fn every_recorded_item_takes_the_fast_path() {
    for line in recorded_lines()
        .iter()
        .filter(|line| line.starts_with(r#"{"type":"item."#))
    {
        assert!(decode::fast_path(line).is_some(), "{line}");
    }
}

#[test]
fn an_event_is_one_whole_line_however_many_are_read_at_once() {
    let line = r#"{"type":"item.completed","item":{"id":"a","type":"reasoning","text":"\n"}}"#;
    for (text, expected) in [
        (format!("{line}\n{line}\n"), (2, None)),
        (format!("{line}\n{line}{line}\n"), (1, Some(2))),
        (
            format!("{line}\n{}\n", line.replace(',', ",\n")),
            (1, Some(2)),
        ),
    ] {
        let (events, bad_line) = decode_in_chunks(text.as_bytes(), 1000, || usize::MAX);
        assert_eq!(
            (events.len(), bad_line.map(|line| line.number)),
            expected,
            "{text}"
        );
    }
}

#[test]
fn blank_lines_reserve_little_room() {
    let mut events = Vec::new();
    Decoder::new(100)
        .feed(&b"\n".repeat(100_000), &mut events)
        .unwrap();
    assert!(events.is_empty());
    assert!(events.capacity() < 2000, "{}", events.capacity());
}
