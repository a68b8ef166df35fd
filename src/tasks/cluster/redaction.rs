//! Keeps a machine's secrets out of the logs and conversations that it pushes.

use crate::secrets::{BLANK, escaped_for_json};
use crate::tasks::options::RunOptions;

/// A secret can be in the JSON of a tool's output, in that of an event, in that of a parcel.
const JSON_LEVELS: usize = 3;

/// The secrets, in each form that they would have in a parcel's JSON if an agent printed them.
pub(super) struct Redaction(Vec<String>);

impl Redaction {
    pub(super) fn new(options: &RunOptions) -> crate::Result<Self> {
        let secrets = options.secrets()?;
        let mut forms = Vec::new();
        for mut value in secrets.texts().cloned() {
            for _ in 0..JSON_LEVELS {
                value = escaped_for_json(&value);
                if !forms.contains(&value) {
                    forms.push(value.clone());
                }
            }
        }
        Ok(Self(forms))
    }

    /// `sent` is the JSON of all that the run sends as it is. What stands there is no secret any more,
    /// and has to stay, since the run knows a turn by its prompt.
    pub(super) fn apply(&self, mut json: String, sent: &str) -> Vec<u8> {
        for form in &self.0 {
            if json.contains(form) && !sent.contains(form) {
                json = json.replace(form, BLANK);
            }
        }
        json.into_bytes()
    }
}
