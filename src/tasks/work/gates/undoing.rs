//! Tells from their lines whether a repair has settled a conflict, or only got rid of it. It does no I/O.

use std::collections::HashSet;

use crate::tasks::git::{Hunk, Hunks};

const MARKER_CHARS: usize = 7;
/// Lines are compared in pairs, which must not take long for a generated file.
const MAX_LINES_COMPARED: usize = 200;

/// Three changes to the files that a repair has touched.
pub(super) struct Changes {
    /// From where the task began, to its own commit.
    pub(super) own: Hunks,
    /// From where the task began, to the tip on which it is to land.
    pub(super) others: Hunks,
    /// From that tip to the repair.
    pub(super) repair: Hunks,
}

struct Lines<'a> {
    added: HashSet<&'a str>,
    removed: HashSet<&'a str>,
}

impl<'a> Lines<'a> {
    fn of(hunks: impl Iterator<Item = &'a Hunk> + Clone) -> Self {
        Self {
            added: hunks.clone().flat_map(|it| meaningful(&it.added)).collect(),
            removed: hunks.flat_map(|it| meaningful(&it.removed)).collect(),
        }
    }
}

/// Blank lines, brackets and indentation are nobody's in particular.
fn meaningful(lines: &[String]) -> impl Iterator<Item = &str> + Clone {
    let lines = lines.iter().map(|line| line.trim());
    lines.filter(|line| line.contains(char::is_alphanumeric))
}

impl Changes {
    /// The files to which the repair adds a conflict marker that the task's own work does not have. A row of
    /// `=` also underlines headings, so it counts only in a file that has had a conflict.
    pub(super) fn files_with_markers(&self, conflicts: &[String]) -> Vec<&String> {
        let has_marker = |(file, hunks): &(&String, &Vec<Hunk>)| {
            let own = self.own.get(*file).into_iter().flatten();
            let own: HashSet<_> = own.flat_map(|hunk| &hunk.added).collect();
            let is_marker = |line: &str| {
                let has_run_of =
                    |sign| line.len() - line.trim_start_matches(sign).len() >= MARKER_CHARS;
                let is_divider = line.trim_end() == "=".repeat(MARKER_CHARS);
                ['<', '>', '|'].into_iter().any(has_run_of)
                    || (is_divider && conflicts.contains(file))
            };
            let mut added = hunks.iter().flat_map(|hunk| &hunk.added);
            added.any(|line| is_marker(line) && !own.contains(line))
        };
        self.repair
            .iter()
            .filter(has_marker)
            .map(|(file, _)| file)
            .collect()
    }

    /// The files in which the repair drops a line that others have added, or brings back one that they have
    /// removed. To move such a line, or to rewrite it, undoes nothing.
    pub(super) fn files_undone(&self) -> Vec<&String> {
        let own = Lines::of(self.own.values().flatten());
        let whole_repair = Lines::of(self.repair.values().flatten());
        let renamed = &words_of(own.removed.iter().copied()) - &words_of(own.added.iter().copied());
        let is_undone = |(file, hunks): &(&String, &Vec<Hunk>)| {
            let others = Lines::of(self.others.get(*file).into_iter().flatten());
            let own_here = self
                .own
                .get(*file)
                .into_iter()
                .flatten()
                .flat_map(|it| meaningful(&it.added));
            let context = Context {
                own_here: own_here.take(MAX_LINES_COMPARED).map(tokens_of).collect(),
                words_replaced: words_of(others.removed.iter().copied()),
                own: &own,
                others: &others,
                whole_repair: &whole_repair,
                renamed: &renamed,
            };
            hunks.iter().any(|hunk| context.undoes(hunk))
        };
        self.repair
            .iter()
            .filter(is_undone)
            .map(|(file, _)| file)
            .collect()
    }
}

/// What a hunk of the repair is held against.
struct Context<'a> {
    own: &'a Lines<'a>,
    /// The tokens of the lines that the task has added to this file.
    own_here: Vec<HashSet<&'a str>>,
    /// The words that the task's own work has done away with, as by a rename.
    renamed: &'a HashSet<&'a str>,
    others: &'a Lines<'a>,
    /// The words of the lines that others have removed from this file.
    words_replaced: HashSet<&'a str>,
    whole_repair: &'a Lines<'a>,
}

impl Context<'_> {
    fn undoes(&self, hunk: &Hunk) -> bool {
        let Self {
            own,
            others,
            whole_repair,
            ..
        } = self;
        let is_new = |line: &&str| {
            [&own.added, &others.added, &others.removed]
                .iter()
                .all(|it| !it.contains(line))
        };
        let new: Vec<_> = meaningful(&hunk.added).filter(is_new).collect();
        let is_back = |line| {
            others.removed.contains(line)
                && !own.added.contains(line)
                && !whole_repair.removed.contains(line)
        };
        if new.is_empty() && meaningful(&hunk.added).any(is_back) {
            return true;
        }
        let is_lost = |line: &&str| {
            others.added.contains(line)
                && !own.removed.contains(line)
                && !whole_repair.added.contains(line)
        };
        let (new_words, all_words) = (
            words_of(new.iter().copied()),
            words_of(meaningful(&hunk.added)),
        );
        let keeps_own_line = meaningful(&hunk.added).any(|line| own.added.contains(line));
        meaningful(&hunk.removed).filter(is_lost).any(|lost| {
            !self.keeps_words(lost, &new_words, &all_words)
                && !self.has_successor(lost, &new, keeps_own_line)
        })
    }

    /// Whether the hunk still says what the others have brought into that line.
    fn keeps_words(
        &self,
        lost: &str,
        new_words: &HashSet<&str>,
        all_words: &HashSet<&str>,
    ) -> bool {
        let words = words_of([lost].into_iter());
        if !words.is_disjoint(self.renamed) {
            let rest = &words - self.renamed;
            let is_replaced = !rest.is_empty() || !new_words.is_empty();
            if is_replaced && rest.is_subset(all_words) {
                return true;
            }
        }
        match &words - &self.words_replaced {
            brought if brought.is_empty() => words.is_subset(new_words),
            brought => brought.is_subset(new_words),
        }
    }

    /// Whether one of these new lines is more like the lost one than like any of the task's own. One that is
    /// equally like both counts if it has taken the place of both.
    fn has_successor(&self, lost: &str, new: &[&str], keeps_own_line: bool) -> bool {
        let lost = tokens_of(lost);
        new.iter()
            .take(MAX_LINES_COMPARED)
            .map(|line| tokens_of(line))
            .any(|line| {
                let to_lost = likeness(&line, &lost);
                let is_less = |to_own| to_own < to_lost || (to_own == to_lost && !keeps_own_line);
                (to_lost > 0 || !keeps_own_line)
                    && self
                        .own_here
                        .iter()
                        .all(|own| is_less(likeness(&line, own)))
            })
    }
}

fn words_of<'a>(lines: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
    let words = lines.flat_map(|line| line.split(|letter| !is_in_word(letter)));
    words.filter(|word| !word.is_empty()).collect()
}

/// Its words, and its other signs.
fn tokens_of(line: &str) -> HashSet<&str> {
    let mut tokens = words_of([line].into_iter());
    tokens.extend(line.matches(|letter: char| !is_in_word(letter) && !letter.is_whitespace()));
    tokens
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// How many in a thousand of their tokens two lines share.
fn likeness(one: &HashSet<&str>, other: &HashSet<&str>) -> usize {
    1000 * one.intersection(other).count() / one.union(other).count().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Such as "-old +new", with ` | ` between hunks.
    fn hunks(text: &str) -> Hunks {
        let hunk = |text: &str| {
            let with = |sign| {
                text.split(' ')
                    .filter_map(|it| it.strip_prefix(sign))
                    .map(str::to_owned)
                    .collect()
            };
            Hunk {
                removed: with('-'),
                added: with('+'),
            }
        };
        [("f".to_owned(), text.split(" | ").map(hunk).collect())].into()
    }

    fn changes(own: &str, others: &str, repair: &str) -> Changes {
        Changes {
            own: hunks(own),
            others: hunks(others),
            repair: hunks(repair),
        }
    }

    #[test]
    #[rustfmt::skip]
    fn a_repair_undoes_a_line_of_others_unless_it_moves_or_rewrites_it() {
        for (what, own, others, repair, is_undone) in [
            ("keeps both lines", "+b", "+a", "+b", false),
            ("takes its own side", "+b", "+a", "-a +b", true),
            ("takes its own side, reworded", "+*b", "+*a +*c", "-*a -*c +*b(done)", true),
            ("takes its own function, reformatted", "+def.mul(a) +a*b", "+def.sub(a) +a-b", "-def.sub(a) -a-b +def.mul(a) +(a*b)", true),
            ("hides it beside new work", "+*b", "+*a", "-*a +*b +*comment", true),
            ("sorts the lines", "+b", "+a", "+a +b | -a", false),
            ("joins two lists", "-[x] +[x,b,c]", "-[x] +[x,a]", "-[x,a] +[x,a,b,c]", false),
            ("joins a removal and an addition", "-[a,b] +[a,b,c]", "-[a,b] +[b]", "-[b] +[b,c]", false),
            ("adds up two counts", "-n=1 +n=3", "-n=1 +n=2", "-n=2 +n=4", false),
            ("overwrites an edit", "-n=1 +n=3", "-n=1 +n=2", "-n=2 +n=3", true),
            ("reverts a rename", "+call(old)", "-old +new", "-new +old | +call(old)", true),
            ("follows a rename", "-old +new +new(x)", "+old(x)", "-old +new | -old(x) +new(x)", false),
            ("follows a rename in a bare call", "-def.old() +def.new()", "+old()", "-def.old() +def.new() | -old() +new()", false),
            ("mends a call", "+b", "+call(1)", "+b | -call(1) +call(2)", false),
            ("deletes a new test", "+b", "+test", "+b | -test", true),
            ("brings back what was deleted", "+b", "-dead", "+b | +dead", true),
            ("drops a bracket", "+b", "+a +}", "-} +b", false),
        ] {
            assert_eq!(!changes(own, others, repair).files_undone().is_empty(), is_undone, "{what}");
        }
    }

    #[test]
    fn a_marker_counts_unless_it_is_the_tasks_own_or_may_be_an_underline() {
        let has_marker = |own, repair, conflicts: &[String]| {
            !changes(own, "", repair)
                .files_with_markers(conflicts)
                .is_empty()
        };
        assert!(has_marker("+b", "+>>>>>>>", &[]));
        assert!(!has_marker("+<<<<<<<", "+<<<<<<<", &[]));
        assert!(!has_marker("+b", "+=======", &[]));
        assert!(has_marker("+b", "+=======", &["f".to_owned()]));
    }
}
