//! Tells a test from other files, by the usual names. It does no I/O.

const FOLDERS: [&str; 5] = ["__tests__", "spec", "specs", "test", "tests"];

/// The tests among files that are gone. One that has been renamed counts only if it is no test any more.
pub(crate) fn tests_among(gone: Vec<(String, Option<String>)>) -> Vec<String> {
    let is_lost = |(old, new): &(String, Option<String>)| {
        let is_still_test = |new: &str| {
            is_test(new) && has_name_of_test(old) <= has_name_of_test(new) && !is_switched_off(new)
        };
        is_test(old) && !new.as_deref().is_some_and(is_still_test)
    };
    gone.into_iter()
        .filter(is_lost)
        .map(|(old, _)| old)
        .collect()
}

pub(crate) fn is_test(path: &str) -> bool {
    let mut folders = path.rsplit('/').skip(1);
    has_name_of_test(path) || folders.any(|folder| FOLDERS.contains(&folder))
}

/// Such as `test_a.py`, `a_test.go`, `a.spec.ts` or `ParserTest.java`.
fn has_name_of_test(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let words: Vec<_> = stem.split(['_', '-', '.']).collect();
    matches!(
        words[..],
        ["test" | "tests", ..] | [_, .., "test" | "tests" | "spec"]
    ) || stem.ends_with("Test")
        || stem.ends_with("Tests")
}

/// A test may move to another language, but a file such as `test_a.py.off` is no test.
fn is_switched_off(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| {
        matches!(
            name.rsplit('.').next(),
            Some("bak" | "disabled" | "off" | "old" | "orig" | "skip" | "txt")
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_lost_if_it_is_deleted_or_renamed_to_what_no_runner_finds() {
        for (old, new, is_lost) in [
            ("test_a.py", None, true),
            ("pkg/a_test.go", None, true),
            ("src/a.spec.ts", None, true),
            ("tests/parse.rs", None, true),
            ("src/ParserTest.java", None, true),
            ("src/latest.rs", None, false),
            ("spec.md", None, false),
            ("test_a.py", Some("tests/test_b.py"), false),
            ("a.test.js", Some("a.test.ts"), false),
            ("tests/test_a.py", Some("tests/a.py"), true),
            ("test_a.py", Some("test_a.py.skip"), true),
        ] {
            let gone = vec![(old.to_owned(), new.map(str::to_owned))];
            assert_eq!(!tests_among(gone).is_empty(), is_lost, "{old} {new:?}");
        }
    }
}
