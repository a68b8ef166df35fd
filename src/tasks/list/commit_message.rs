//! The template of a commit's message, which is filled in twice: with a row, and later with the agent's answer.

use anyhow::{Result, anyhow, ensure};

use super::template::{NAMES_OF_SUMMARY, Template};

/// The message that a task's key gives.
pub(crate) fn fill_in_commit_message(template: &str, name: &str, summary: &str) -> Result<String> {
    let value_of = |placeholder: &str| match placeholder {
        "name" => Some(name),
        _ => NAMES_OF_SUMMARY.contains(&placeholder).then_some(summary),
    };
    let template = Template::text("the commit-message", template)?;
    let message = template.expand(value_of).map_err(|unknown| {
        anyhow!("the commit-message has {{{unknown}}}, but knows only {{name}} and {{summary}}")
    })?;
    ensure!(!message.trim().is_empty(), "the commit-message is blank");
    Ok(message.trim().to_owned())
}
