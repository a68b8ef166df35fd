//! Text with `{column}` placeholders.

use anyhow::{Result, bail, ensure};

use super::shell_words::{Quoting, ShellScanner};
use crate::tasks::spec::in_kebab_case;

/// In a commit's message, each stands for the agent's answer unless the list has a column of that name.
pub(super) const NAMES_OF_SUMMARY: [&str; 2] = ["summary", "answer"];

pub(crate) struct Template {
    /// The setting that it belongs to, for messages.
    pub(super) setting: &'static str,
    parts: Vec<Part>,
    escape: Escape,
}

/// How text is kept from meaning something to whoever reads the result.
#[derive(Clone, Copy, PartialEq)]
enum Escape {
    None,
    Glob,
    /// The result is a template again, which keeps the placeholders for the agent's answer.
    Template,
}

enum Part {
    Text(String),
    /// In a shell command, it has the quoting that it stands in.
    Column(String, Option<Quoting>),
}

impl Template {
    pub(crate) fn text(setting: &'static str, source: &str) -> Result<Self> {
        Self::parse(setting, source, None)
    }

    /// Its values are quoted, and `${VAR}` is no placeholder.
    pub(super) fn shell(setting: &'static str, source: &str) -> Result<Self> {
        Self::parse(setting, source, Some(ShellScanner::default()))
    }

    /// A value in it stands for itself, even with `*` or `[` in it.
    pub(super) fn glob(setting: &'static str, source: &str) -> Result<Self> {
        Ok(Self {
            escape: Escape::Glob,
            ..Self::text(setting, source)?
        })
    }

    pub(super) fn commit_message(setting: &'static str, source: &str) -> Result<Self> {
        Ok(Self {
            escape: Escape::Template,
            ..Self::text(setting, source)?
        })
    }

    /// Whether the placeholder has a meaning even if there is no such column.
    pub(super) fn can_leave(&self, name: &str) -> bool {
        self.escape == Escape::Template && NAMES_OF_SUMMARY.contains(&name)
    }

    fn parse(setting: &'static str, source: &str, mut shell: Option<ShellScanner>) -> Result<Self> {
        let mut parts = Vec::new();
        let mut text = String::new();
        let mut rest = source;
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            if rest.starts_with("{{") || rest.starts_with("}}") {
                text.push(next);
                length = 2;
            } else if shell.is_some() && rest.starts_with("${") {
                length = variable_length(rest);
                text += &rest[..length];
            } else if next == '{' {
                let Some((name, _)) = rest[1..].split_once('}') else {
                    bail!("{setting} has a `{{` that is not closed: write `{{{{` for a brace");
                };
                length = name.len() + 2;
                let mut quoting = None;
                if let Some(shell) = &mut shell {
                    quoting = shell.quoting_after(&text);
                    // Empty quotes end a `$NAME`, which the value would otherwise make longer.
                    let in_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
                    if text.trim_end_matches(in_name).ends_with('$')
                        && !matches!(quoting, Some(Quoting::Single))
                    {
                        text += "\"\"";
                    }
                    ensure!(
                        quoting.is_some(),
                        "{setting} has {{{name}}} where no value can be quoted: take it out of \
                         backticks, comments, arithmetic and here-documents, and away from a backslash"
                    );
                }
                parts.push(Part::Text(std::mem::take(&mut text)));
                parts.push(Part::Column(in_kebab_case(name), quoting));
            } else {
                text.push(next);
            }
            rest = &rest[length..];
        }
        parts.push(Part::Text(text));
        Ok(Self {
            setting,
            parts,
            escape: Escape::None,
        })
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Column(name, _) => Some(name.as_str()),
        })
    }

    /// It fails with the name of a column that has no value.
    pub(crate) fn expand<'a>(
        &self,
        value_of: impl Fn(&str) -> Option<&'a str>,
    ) -> Result<String, &str> {
        let mut expanded = String::new();
        for part in &self.parts {
            let (value, quoting) = match part {
                Part::Text(text) if self.escape == Escape::Template => (text.as_str(), &None),
                Part::Text(text) => {
                    expanded += text;
                    continue;
                }
                Part::Column(name, _) if value_of(name).is_none() && self.can_leave(name) => {
                    expanded += &format!("{{{name}}}");
                    continue;
                }
                Part::Column(name, quoting) => (value_of(name).ok_or(name.as_str())?, quoting),
            };
            match (quoting, self.escape) {
                (Some(quoting), _) => expanded += &quoting.quote(value),
                (None, Escape::None) => expanded += value,
                (None, Escape::Glob) => expanded += &glob::Pattern::escape(value),
                (None, Escape::Template) => {
                    expanded += &value.replace('{', "{{").replace('}', "}}")
                }
            }
        }
        Ok(expanded)
    }
}

/// The length of the `${…}` that the text begins with. Another may stand inside it.
fn variable_length(text: &str) -> usize {
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 1 => return index + 1,
            '}' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn braces_and_variables_are_text() {
        let template = Template::shell("check", "{{ {Id} }} ${A:-${B}} {{{id}}}").unwrap();
        assert_eq!(
            template.expand(|_| Some("x")).unwrap(),
            "{ x } ${A:-${B}} {x}"
        );
        let template = Template::text("prompt", "It costs ${price}.").unwrap();
        assert_eq!(
            template.expand(|_| Some("{a b}")).unwrap(),
            "It costs ${a b}."
        );
    }

    #[test]
    fn the_shell_gets_any_value_as_one_word_wherever_it_stands() {
        let pieces = [
            "'",
            "\"",
            "$(echo no)",
            "`",
            "\\",
            " ",
            "\n",
            ";",
            "*",
            "é",
            "#",
            "a",
            ")",
            "~",
        ];
        let commands = [
            "printf '<%s>' {v}",
            "printf '<%s>' '{v}'",
            "printf '<%s>' \"{v}\"",
            "printf %s \"$(printf '<%s>' {v})\"",
            "printf %s \"$( (printf '<%s>' \"{v}\") )\"",
            "E=; printf '<%s>' $E{v}",
            "E=; printf '<%s>' \"$E{v}\"",
            ": \\' # it's\nprintf '<%s>' {v}",
        ];
        let mut rng = fastrand::Rng::with_seed(14);
        for command in commands.iter().cycle().take(240) {
            let value: String = (0..rng.usize(..5))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            let template = Template::shell("check", command).unwrap();
            let script = template.expand(|_| Some(&value)).unwrap();
            let output = Command::new("/bin/sh")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8_lossy(&output.stdout),
                format!("<{value}>"),
                "{script}"
            );
        }
    }

    #[test]
    fn a_place_where_no_quoting_holds_is_refused() {
        for command in [
            "echo `cat {v}`",
            "echo \\{v}",
            "true # {v}",
            "cat <<E\n{v}\nE",
            "echo $(({v}))",
        ] {
            assert!(Template::shell("check", command).is_err(), "{command}");
        }
    }
}
