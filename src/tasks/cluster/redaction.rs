//! Keeps a machine's secrets out of the logs and conversations that it pushes.

use std::env;

use serde_json::json;

use crate::secrets::Secrets;
use crate::tasks::options::RunOptions;
use crate::transport::Shell;
use crate::transport::portable::login_secrets;

/// A variable whose name ends in one of these holds a secret. A looser rule would blank paths and
/// words that are none.
const SECRET_NAME_ENDS: [&str; 5] = ["KEY", "KEY_DATA", "PASSWORD", "SECRET", "TOKEN"];
/// A secret can be in the JSON of a tool's output, in that of an event, in that of a snapshot.
const JSON_LEVELS: usize = 3;

/// The secrets, in each form that they would have in a snapshot's JSON if an agent printed them.
pub(super) struct Redaction(Vec<String>);

impl Redaction {
    pub(super) fn new(options: &RunOptions) -> crate::Result<Self> {
        let mut values = Shell::new(&options.codex, &options.thread)?
            .secrets
            .into_values();
        values.extend(login_secrets(&options.codex)?);
        values.extend(secret_variables());

        let mut forms = Vec::new();
        for mut value in values {
            for _ in 0..JSON_LEVELS {
                let quoted = json!(value).to_string();
                value = quoted[1..quoted.len() - 1].to_owned();
                if !forms.contains(&value) {
                    forms.push(value.clone());
                }
            }
        }
        Ok(Self(forms))
    }

    /// `sent` is the JSON of all that the run sends as it is. What stands there is no secret any more,
    /// and has to stay, since the run knows a turn by its prompt.
    pub(super) fn apply(&self, json: &mut String, sent: &str) {
        let mut secrets = Secrets::default();
        for form in &self.0 {
            if !sent.contains(form) {
                secrets.add(form);
            }
        }
        secrets.redact(json);
    }
}

fn secret_variables() -> Vec<String> {
    let mut values = Vec::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy().to_uppercase();
        let value = value.to_string_lossy();
        // A plain word or number would also be found in JSON's own keys and numbers.
        let is_plain = value.bytes().all(|byte| byte.is_ascii_lowercase())
            || value.bytes().all(|byte| byte.is_ascii_digit());
        if !is_plain && SECRET_NAME_ENDS.iter().any(|end| name.ends_with(end)) {
            values.push(value.into_owned());
        }
    }
    values
}
