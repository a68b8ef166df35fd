//! Keeps an agent's text from acting on a forge or a terminal. It does no I/O.

/// It is not seen, and ends a name or a number for a forge that looks for one.
const WORD_JOINER: char = '\u{2060}';
/// Each makes a reference to an issue of the number behind it. GitHub takes them in any letter case.
const REFERENCE_STARTS: [&str; 6] = ["#", "!", "gh-", "/issues/", "/pull/", "/pulls/"];

/// In a commit's message, each turns the CI off or puts a person's name on the commit.
const DIRECTIVES: [&str; 9] = [
    "[skip ci]",
    "[ci skip]",
    "[no ci]",
    "[skip actions]",
    "[actions skip]",
    "[skip-ci]",
    "skip-checks:",
    "co-authored-by:",
    "signed-off-by:",
];

/// In a pull request or a commit's message, the text mentions nobody, closes no issue and directs no CI.
pub(crate) fn inert(text: &str) -> String {
    broken_where(&without_mentions(text), |before, next| {
        let is_reference = next.is_ascii_digit()
            && REFERENCE_STARTS
                .iter()
                .any(|start| ends_in_any_case(before, start));
        let ends_directive = |directive: &&str| {
            directive
                .strip_suffix(next)
                .is_some_and(|start| ends_in_any_case(before, start))
        };
        is_reference || DIRECTIVES.iter().any(ends_directive)
    })
}

fn ends_in_any_case(text: &str, wanted: &str) -> bool {
    let end = text
        .len()
        .checked_sub(wanted.len())
        .and_then(|start| text.get(start..));
    end.is_some_and(|end| end.eq_ignore_ascii_case(wanted))
}

/// An e-mail address stays as it is.
pub(crate) fn without_mentions(text: &str) -> String {
    broken_where(text, |before, next| {
        let is_mention = before
            .strip_suffix('@')
            .is_some_and(|it| !it.ends_with(|last: char| last.is_ascii_alphanumeric()));
        is_mention && (next.is_alphanumeric() || matches!(next, '-' | '_'))
    })
}

fn broken_where(text: &str, is_live: impl Fn(&str, char) -> bool) -> String {
    let mut broken = String::with_capacity(text.len());
    for (position, next) in text.char_indices() {
        if is_live(&text[..position], next) {
            broken.push(WORD_JOINER);
        }
        broken.push(next);
    }
    broken
}

/// `git log` would pass them on to a terminal.
pub(crate) fn without_controls(text: &str) -> String {
    text.replace(
        |it: char| it.is_control() && !matches!(it, '\n' | '\t'),
        " ",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mentions_and_references_are_broken_and_all_else_stays() {
        for broken in [
            "@~ann (@~org/team) _@~b_",
            "Fixes #~1, o/r#~2, !~3 and Gh-~4",
            "[Skip CI~]\nCo-authored-by~: Ann",
            "https://a.test/o/r/issues/~5",
            "é a@b.test # 1 #x @ a!",
        ] {
            let text = inert(&broken.replace('~', ""));
            assert_eq!(text.replace(WORD_JOINER, "~"), broken);
            assert_eq!(inert(&text), text);
        }
    }
}
