//! Tells from their lines whether a repair has settled a conflict, or only got rid of it. It does no I/O.

use std::collections::HashSet;

use crate::tasks::git::{Hunk, Hunks};

const MARKER_CHARS: usize = 7;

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
    /// removed, and writes nothing new in that place. To move or to rewrite such a line undoes nothing.
    pub(super) fn files_undone(&self) -> Vec<&String> {
        let whole_repair = Lines::of(self.repair.values().flatten());
        let is_undone = |(file, hunks): &(&String, &Vec<Hunk>)| {
            let own = Lines::of(self.own.get(*file).into_iter().flatten());
            let others = Lines::of(self.others.get(*file).into_iter().flatten());
            let is_lost = |line| {
                others.added.contains(line)
                    && !own.removed.contains(line)
                    && !whole_repair.added.contains(line)
            };
            let is_back = |line| {
                others.removed.contains(line)
                    && !own.added.contains(line)
                    && !whole_repair.removed.contains(line)
            };
            let is_new = |line| {
                [&own.added, &others.added, &others.removed]
                    .iter()
                    .all(|known| !known.contains(line))
            };
            hunks.iter().any(|Hunk { removed, added }| {
                let takes_back = meaningful(removed).any(is_lost) || meaningful(added).any(is_back);
                takes_back && !meaningful(added).any(is_new)
            })
        };
        self.repair
            .iter()
            .filter(is_undone)
            .map(|(file, _)| file)
            .collect()
    }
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
    fn only_a_repair_that_takes_back_a_line_and_writes_nothing_in_its_place_undoes_it() {
        for (what, own, others, repair, is_undone) in [
            ("keeps both lines", "+b", "+a", "+b", false),
            ("takes its own side", "+b", "+a", "-a +b", true),
            ("sorts the lines", "+b", "+a", "+a +b | -a", false),
            ("joins two edits of a line", "-x +xb", "-x +xa", "-xa +xab", false),
            ("overwrites an edit", "-x +xb", "-x +xa", "-xa +xb", true),
            ("reverts a rename", "+call(old)", "-old +new", "-new +old | +call(old)", true),
            ("follows a rename", "-old +new", "+call(old)", "-old +new | -call(old) +call(new)", false),
            ("deletes a new test", "+b", "+test", "+b | -test", true),
            ("brings back what was deleted", "+b", "-dead", "+b | +dead", true),
            ("hides it beside new work", "+b", "+a", "-a +b | +comment", true),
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
