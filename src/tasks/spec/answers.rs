//! The placeholders by which a prompt takes the answers of earlier tasks.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

/// The final answers of tasks, by their names.
pub(crate) type Answers = BTreeMap<String, String>;

const ALL: &str = "{answers}";
const ONE: &str = "{answer:";

pub(super) fn check_placeholders<'a>(
    prompts: impl Iterator<Item = &'a str>,
    after: &[String],
) -> Result<()> {
    ensure!(!after.is_empty(), "`use-answers` needs `after`");
    let mut has_placeholder = false;
    for prompt in prompts {
        has_placeholder |= prompt.contains(ALL) || prompt.contains(ONE);
        for rest in prompt.split(ONE).skip(1) {
            ensure!(
                after.iter().any(|name| after_name(rest, name).is_some()),
                "a prompt has {ONE}NAME}} with a name that is not in `after`"
            );
        }
    }
    ensure!(
        has_placeholder,
        "`use-answers` needs {ALL} or {ONE}NAME}} in a prompt"
    );
    Ok(())
}

/// What is filled in is not searched again, so an answer stays text.
pub(super) fn fill_in(prompt: &str, answers: &Answers) -> String {
    let mut filled = String::new();
    let mut rest = prompt;
    while let Some(start) = rest.find('{') {
        filled += &rest[..start];
        rest = &rest[start..];
        let (text, after) =
            replacement(rest, answers).unwrap_or_else(|| ("{".to_owned(), &rest[1..]));
        filled += &text;
        rest = after;
    }
    filled + rest
}

/// If the text begins with a placeholder: what that stands for, and the text after it.
fn replacement<'a>(text: &'a str, answers: &Answers) -> Option<(String, &'a str)> {
    if let Some(rest) = text.strip_prefix(ALL) {
        let sections = answers
            .iter()
            .map(|(name, answer)| format!("## {name}\n\n{answer}"));
        return Some((Vec::from_iter(sections).join("\n\n"), rest));
    }
    let rest = text.strip_prefix(ONE)?;
    let mut answers = answers.iter();
    answers.find_map(|(name, answer)| after_name(rest, name).map(|rest| (answer.clone(), rest)))
}

fn after_name<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.strip_prefix(name)?.strip_prefix('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_are_filled_in_and_only_once() {
        let answers = Answers::from([
            ("a".into(), "{answer:b}".into()),
            ("b".into(), "two".into()),
        ]);
        for (prompt, expected) in [
            ("{answer:a}, {answer:b}", "{answer:b}, two"),
            ("{answers}", "## a\n\n{answer:b}\n\n## b\n\ntwo"),
            ("fn f() {{answer:b}} {é", "fn f() {two} {é"),
        ] {
            assert_eq!(fill_in(prompt, &answers), expected);
        }
    }
}
