//! Keeps the lines of a long output that say what has failed, in bounded memory. It does no I/O.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::failure_signs::{Sign, SignCounter};
use crate::secrets::{RedactedStream, Secrets};

/// The kept lines take no more than this, which leaves room for the end of the output.
const MAX_KEPT_BYTES: usize = 6 * 1024;
/// A longer line counts as several.
const MAX_LINE_BYTES: usize = 500;
const LINES_BEFORE: usize = 4;
const LINES_AFTER: usize = 20;
/// What a line's rank grows by for each line between it and a line with a sign.
const RANK_PER_LINE: usize = 2;
/// A line with a mere word ranks behind the first reports and the lines near them.
const RANK_OF_WORD: usize = 24;
const GAP: &str = "\n[…]\n";

pub(super) struct Excerpt {
    stream: RedactedStream,
    signs: SignCounter,
    unfinished_line: String,
    /// Where in the output the unfinished line starts.
    offset: usize,
    /// The latest lines, which may turn out to lead up to a failure. Each has its rank so far.
    recent: VecDeque<(Line, Option<usize>)>,
    /// The rank of the next line, and how many more lines are near enough to a sign to have one.
    following: (usize, usize),
    /// The keys are a rank and an offset. If there is no room, the line with the highest rank goes.
    kept: BTreeMap<(usize, usize), Line>,
    kept_bytes: usize,
}

struct Line {
    offset: usize,
    text: String,
    has_sign: bool,
}

impl Line {
    fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    /// Any line may need a gap before it.
    fn room(&self) -> usize {
        self.text.len() + GAP.len()
    }
}

impl Excerpt {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            stream: RedactedStream::new(secrets),
            signs: SignCounter::default(),
            unfinished_line: String::new(),
            offset: 0,
            recent: VecDeque::new(),
            following: (0, 0),
            kept: BTreeMap::new(),
            kept_bytes: 0,
        }
    }

    pub(super) fn push(&mut self, chunk: &[u8]) {
        let text = self.stream.push(chunk);
        self.read(&text);
    }

    /// `end` is the end of the same output. The result is that, unless a failure has come before it:
    /// then the lines about the failure take the place of its start.
    pub(super) fn join_with_end(&mut self, end: String, max_bytes: usize) -> String {
        let lines = self.finish();
        let is_in_end = |line: &Line| self.offset - line.offset <= end.len();
        if lines.iter().filter(|it| it.has_sign).all(is_in_end) {
            return end;
        }

        let mut text = String::new();
        let mut shown_until = 0;
        let room_after = |text: &str| max_bytes.saturating_sub(text.len() + GAP.len());
        for line in &lines {
            if self.offset - line.offset <= room_after(&text).min(end.len()) {
                break;
            }
            if line.offset > shown_until {
                add_gap(&mut text);
            }
            text += &line.text;
            shown_until = line.end();
        }
        let unshown = self.offset - shown_until;
        let rest = last_bytes(&end, room_after(&text).min(unshown));
        if rest.len() == unshown {
            return text + rest;
        }
        add_gap(&mut text);
        let whole_lines = rest.split_once('\n').map(|(_, lines)| lines);
        let whole_lines = whole_lines.filter(|it| rest.len() - it.len() <= MAX_LINE_BYTES);
        text + whole_lines.unwrap_or(rest)
    }

    /// Returns the kept lines in their order.
    fn finish(&mut self) -> Vec<Line> {
        let text = self.stream.finish();
        self.read(&text);
        self.end_line();
        while !self.recent.is_empty() {
            self.settle_oldest_line();
        }
        let mut lines = Vec::from_iter(mem::take(&mut self.kept).into_values());
        lines.sort_by_key(|line| line.offset);
        lines
    }

    fn read(&mut self, text: &str) {
        for character in text.chars() {
            self.unfinished_line.push(character);
            let length = self.unfinished_line.len();
            // A long line is split between words if it can be, so that a sign stays whole.
            let is_long =
                length >= MAX_LINE_BYTES || (length >= MAX_LINE_BYTES - 50 && character == ' ');
            if character == '\n' || is_long {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let text = mem::take(&mut self.unfinished_line);
        let own_rank = self.signs.read(&text).map(|(sign, earlier)| match sign {
            Sign::Report(_) => earlier,
            Sign::Word(_) => RANK_OF_WORD + earlier,
        });
        let (next_rank, lines_left) = self.following;
        let rank = lowest(own_rank, (lines_left > 0).then_some(next_rank));
        self.following = (next_rank + RANK_PER_LINE, lines_left.saturating_sub(1));

        if let Some(own_rank) = own_rank {
            if rank == Some(own_rank) {
                self.following = (own_rank + RANK_PER_LINE, LINES_AFTER);
            }
            for (distance, (_, rank)) in (1..).zip(self.recent.iter_mut().rev()) {
                *rank = lowest(*rank, Some(own_rank + distance * RANK_PER_LINE));
            }
        }
        let line = Line {
            offset: self.offset,
            has_sign: own_rank.is_some(),
            text,
        };
        self.offset = line.end();
        self.recent.push_back((line, rank));
        if self.recent.len() > LINES_BEFORE {
            self.settle_oldest_line();
        }
    }

    fn settle_oldest_line(&mut self) {
        let Some((line, Some(rank))) = self.recent.pop_front() else {
            return;
        };
        self.kept_bytes += line.room();
        self.kept.insert((rank, line.offset), line);
        while self.kept_bytes > MAX_KEPT_BYTES
            && let Some((_, dropped)) = self.kept.pop_last()
        {
            self.kept_bytes -= dropped.room();
        }
    }
}

fn lowest(first: Option<usize>, second: Option<usize>) -> Option<usize> {
    first.into_iter().chain(second).min()
}

fn add_gap(text: &mut String) {
    let starts_line = text.is_empty() || text.ends_with('\n');
    *text += if starts_line { GAP.trim_start() } else { GAP };
}

/// No more than that many bytes of the end of a text.
pub(super) fn last_bytes(text: &str, max_bytes: usize) -> &str {
    let earliest = text.len().saturating_sub(max_bytes);
    let mut starts = earliest..text.len();
    starts.find_map(|start| text.get(start..)).unwrap_or("")
}
