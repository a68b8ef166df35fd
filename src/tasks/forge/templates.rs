//! Fills in the templates of a title and a body, so that an agent's text stays text. It does no I/O.

use super::description::Description;
use crate::secrets::{Secrets, shorten};
use crate::tasks::error::{Error, Result, refuse_unless};
use crate::tasks::list::Template;
use crate::tasks::work::{inert, without_controls, without_mentions, wrapped};

const DEFAULT_TITLE: &str = "{subject}";
const DEFAULT_BODY: &str = "### Task{prompt}### The agent's summary{summary}### Check\n\n{check}";
const PLACEHOLDERS: [&str; 7] = [
    "name", "subject", "prompt", "summary", "check", "branch", "commit",
];

/// Both forges take titles of 255 characters, and GitHub takes bodies of 65,536.
const TITLE_CHARS: usize = 200;
const BODY_CHARS: usize = 60_000;
const QUOTE_CHARS: usize = 8000;
/// A block of code is not wrapped by the browser.
const LINE_CHARS: usize = 100;

/// What a description says of a task or a landing. None of it is safe to show yet.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) name: String,
    pub(super) subject: String,
    pub(super) prompt: String,
    pub(super) summary: String,
    /// Our own sentence on how the check went.
    pub(super) verdict: String,
    /// The check's command and its output.
    pub(super) evidence: String,
    pub(super) branch: String,
    pub(super) commit: String,
}

pub(super) struct Templates {
    title: Template,
    body: Template,
}

impl Templates {
    pub(super) fn parse(title: Option<&str>, body: Option<&str>) -> Result<Self> {
        Ok(Self {
            title: parse("the title", title.unwrap_or(DEFAULT_TITLE))?,
            body: parse("the body", body.unwrap_or(DEFAULT_BODY))?,
        })
    }

    pub(super) fn fill_in(&self, facts: &Facts, secrets: &Secrets) -> Description {
        let safe = |text: &str| {
            shorten(
                &inert(&without_controls(secrets.redacted(text).trim_end())),
                QUOTE_CHARS,
            )
        };
        let line = |text: &str| safe(text.trim().lines().next().unwrap_or_default());
        let block = |text: &str| quoted(&wrapped(&safe(text), LINE_CHARS));
        // A name is the user's own, and may be meant as the number of an issue.
        let [name, branch] =
            [&facts.name, &facts.branch].map(|text| without_mentions(&without_controls(text)));
        let expand = |template: &Template, show: &dyn Fn(&str) -> String, check: String| {
            let [subject, prompt, summary] =
                [&facts.subject, &facts.prompt, &facts.summary].map(|text| show(text));
            let values = [
                &name,
                &subject,
                &prompt,
                &summary,
                &check,
                &branch,
                &facts.commit,
            ];
            let value_of = |placeholder: &str| {
                Some(values[PLACEHOLDERS.iter().position(|it| *it == placeholder)?].as_str())
            };
            secrets.redacted(&template.expand(value_of).unwrap_or_default())
        };
        let mut title = expand(&self.title, &line, facts.verdict.clone());
        if title.trim().is_empty() {
            title.clone_from(&name);
        }
        let body = expand(
            &self.body,
            &block,
            facts.verdict.clone() + &quoted(&safe(&facts.evidence)),
        );
        Description {
            title: shorten(
                &Vec::from_iter(title.split_whitespace()).join(" "),
                TITLE_CHARS,
            ),
            body: shorten(body.trim(), BODY_CHARS),
        }
    }
}

fn parse(setting: &'static str, source: &str) -> Result<Template> {
    let template = Template::text(setting, source).map_err(Error::refused)?;
    for placeholder in template.columns() {
        refuse_unless!(
            PLACEHOLDERS.contains(&placeholder),
            "{setting} has {{{placeholder}}}, but knows only {{{}}}",
            PLACEHOLDERS.join("}, {")
        );
    }
    Ok(template)
}

/// A block of code that no line of the text can end. In it no link, image or HTML is live.
fn quoted(text: &str) -> String {
    if text.trim().is_empty() {
        return "\n\n".to_owned();
    }
    let longest_run = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("\n\n{fence}text\n{text}\n{fence}\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::SecretList;

    #[test]
    fn the_users_template_is_live_and_the_agents_text_is_not() {
        let facts = Facts {
            name: "#7".into(),
            summary: "Fixes #1, @all {name}\n```\n<img src=x>".into(),
            ..Facts::default()
        };
        let templates =
            Templates::parse(Some("{summary}"), Some("Closes {name}, @team. {summary}")).unwrap();
        let Description { title, body } =
            templates.fill_in(&facts, &SecretList::default().finish());
        assert_eq!(title.replace('\u{2060}', "_"), "Fixes #_1, @_all {name}");
        assert_eq!(
            body,
            format!("Closes #7, @team. \n\n````text\n{title}\n```\n<img src=x>\n````")
        );
    }
}
