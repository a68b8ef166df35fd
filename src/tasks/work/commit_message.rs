//! What a task's commits say of themselves. It does no I/O.

use super::inert::{inert, without_controls};
use crate::secrets::shorten;
use crate::tasks::list::fill_in_commit_message;
use crate::tasks::spec::Task;

/// Git's own tools, and the usual linters of messages, want no longer line.
const LINE_CHARS: usize = 72;
/// With less room than this after the task's name, a subject has none of the prompt.
const MIN_PROMPT_CHARS: usize = 10;
const SUMMARY_CHARS: usize = 2000;

/// The message by the task's template, unless it has none, or that gives nothing without an answer.
pub(super) fn by_template(task: &Task, answer: &str) -> Option<String> {
    let template = task.keys.commit_message.as_deref()?;
    let message = fill_in_commit_message(template, &task.name, &summary_of(answer));
    message.ok().map(|message| without_controls(&message))
}

/// The message of the one commit that has all of a task's work.
pub(crate) fn for_landing(task: &Task, prompt: &str, answer: &str) -> String {
    by_template(task, answer).unwrap_or_else(|| {
        let message = format!(
            "{}\n\n{}",
            subject_of(&task.name, &quotable(task, prompt)),
            summary_of(answer)
        );
        without_controls(message.trim_end())
    })
}

/// A prompt is the user's own text, unless it may have the answers of other agents in it.
pub(super) fn quotable(task: &Task, prompt: &str) -> String {
    match task.keys.use_answers {
        Some(true) => inert(prompt),
        _ => prompt.to_owned(),
    }
}

pub(crate) fn subject_of(name: &str, prompt: &str) -> String {
    let name = name.replace('\n', " ");
    let line = prompt.trim().lines().next().unwrap_or_default();
    let line = line.trim_end().trim_end_matches('.');
    // The colon, the space and an ellipsis take three.
    match LINE_CHARS.saturating_sub(name.chars().count() + 3) {
        room if room < MIN_PROMPT_CHARS || line.is_empty() => name,
        room => format!("{name}: {}", shorten(line, room)),
    }
}

/// A forge acts on the messages of the commits that are pushed to it.
fn summary_of(answer: &str) -> String {
    wrapped(&inert(&shorten(answer.trim(), SUMMARY_CHARS)), LINE_CHARS)
}

pub(crate) fn wrapped(text: &str, line_chars: usize) -> String {
    Vec::from_iter(text.lines().map(|line| wrapped_line(line, line_chars))).join("\n")
}

fn wrapped_line(line: &str, line_chars: usize) -> String {
    let mut text = String::new();
    let mut column = 0;
    for word in line.split_inclusive(' ') {
        if column > 0 && column + word.trim_end().chars().count() > line_chars {
            text.truncate(text.trim_end().len());
            text.push('\n');
            column = 0;
        }
        text += word;
        column += word.chars().count();
    }
    text.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_has_a_short_subject_and_a_wrapped_body_that_is_only_text() {
        let task = Task::new("parser", "");
        let long = "word ".repeat(30);
        let message = for_landing(&task, &long, &format!("\x1b[2J{long}\n\n  - indented"));
        assert!(message.starts_with("parser: word word"), "{message}");
        assert!(message.ends_with("word\n\n  - indented"), "{message}");
        assert!(message.lines().all(|it| it.chars().count() <= LINE_CHARS));
        assert!(!message.contains('\x1b'));
        assert_eq!(for_landing(&task, "Fix it.\nNow.", ""), "parser: Fix it");
    }

    #[test]
    fn only_the_users_own_words_can_close_an_issue() {
        let message =
            |task: Task| for_landing(&task, "Fix #1", "Fixes #2").replace('\u{2060}', "_");
        assert_eq!(message(Task::new("a", "")), "a: Fix #1\n\nFixes #_2");
        assert_eq!(
            message(Task::new("a", "").use_answers(true)),
            "a: Fix #_1\n\nFixes #_2"
        );
    }

    #[test]
    fn an_answer_is_no_template_and_a_blank_message_gives_way_to_the_default() {
        let task = Task::new("a", "").commit_message("fix({name}): {summary}");
        assert_eq!(for_landing(&task, "go", "{name}"), "fix(a): {name}");
        let task = task.commit_message("{summary}");
        assert_eq!(for_landing(&task, "go", ""), "a: go");
    }
}
