//! What a key stands for, so that a stored answer is never given to another question.

use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::error::{Difference, Error, Result};
use super::record::{TurnRecord, TurnState};
use crate::secrets::Secrets;
use crate::{ErrorKind, Input, TurnOptions};

#[derive(Clone)]
pub(super) struct TurnRequest {
    pub(super) thread: String,
    pub(super) key: String,
    pub(super) prompt: String,
    /// The hashes of the images' contents, so that a moved project still matches and an edited
    /// image does not.
    pub(super) images: Vec<String>,
    pub(super) schema: Option<Value>,
    /// This is not compared with what was recorded, so it may change from one run to the next.
    pub(super) keep_items: bool,
}

impl TurnRequest {
    pub(super) fn new(
        thread: &str,
        key: &str,
        input: &Input,
        options: &TurnOptions,
    ) -> Result<Self> {
        input.check()?;
        let mut images = Vec::new();
        for path in input.images() {
            let hash = digest(path).map_err(|cause| {
                let action = format!("cannot use the image {path:?}");
                crate::Error::from_io(ErrorKind::InvalidInput, &action, &cause)
            })?;
            images.push(hash);
        }
        Ok(Self {
            thread: thread.to_owned(),
            key: key.to_owned(),
            prompt: input.all_text(),
            images,
            schema: options.get_output_schema().cloned(),
            keep_items: options.get_keep_items(),
        })
    }

    /// The prompt as it is stored. If secrets are blanked in it, a hash tells it from other prompts.
    pub(super) fn stored_prompt(&self, secrets: &Secrets) -> (String, Option<String>) {
        let hash = secrets.are_in(&self.prompt).then(|| self.prompt_hash());
        (secrets.redacted(&self.prompt), hash)
    }

    fn prompt_hash(&self) -> String {
        format!("{:x}", Sha256::digest(&self.prompt))
    }

    /// The order of fields makes no difference, in `properties` or in `required`.
    pub(super) fn has_schema(&self, schema: Option<&Value>) -> bool {
        self.schema.as_ref().map(with_required_sorted) == schema.map(with_required_sorted)
    }

    /// Fails with [`Error::Conflict`] if this request differs from what was recorded for its key.
    /// A schema can be corrected until the turn has completed.
    pub(super) fn check_against(
        &self,
        record: &TurnRecord,
        prompt_hash: Option<&str>,
        images: &[String],
        schema: Option<&Value>,
    ) -> Result<()> {
        let is_same_prompt = match prompt_hash {
            Some(hash) => hash == self.prompt_hash(),
            None => record.prompt == self.prompt,
        };
        let changed = if !is_same_prompt {
            Difference::Prompt
        } else if images != self.images {
            Difference::Images
        } else if record.state == TurnState::Completed && !self.has_schema(schema) {
            Difference::Schema
        } else {
            return Ok(());
        };
        Err(Error::Conflict {
            thread: self.thread.clone(),
            key: self.key.clone(),
            changed,
        })
    }
}

fn with_required_sorted(schema: &Value) -> Value {
    let mut schema = schema.clone();
    let mut unvisited = vec![&mut schema];
    while let Some(value) = unvisited.pop() {
        match value {
            Value::Array(items) => unvisited.extend(items),
            Value::Object(object) => {
                if let Some(Value::Array(names)) = object.get_mut("required") {
                    names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
                }
                unvisited.extend(object.values_mut());
            }
            _ => {}
        }
    }
    schema
}

fn digest(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
