//! What a key stands for, so that a stored answer is never given to another question.

use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::error::{Difference, Error, Result};
use crate::{Input, TurnOptions};

#[derive(Clone)]
pub(super) struct TurnRequest {
    pub(super) thread: String,
    pub(super) key: String,
    pub(super) prompt: String,
    /// By content, so that a moved project still matches and an edited image does not.
    pub(super) images: Vec<String>,
    pub(super) schema: Option<Value>,
    /// It may change from one run to the next.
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
        let hash = |path: &Path| digest(path).map_err(|cause| Error::storage(path, cause));
        Ok(Self {
            thread: thread.to_owned(),
            key: key.to_owned(),
            prompt: input.prompt().to_owned(),
            images: input
                .images()
                .iter()
                .map(|path| hash(path))
                .collect::<Result<_>>()?,
            schema: options.get_output_schema().cloned(),
            keep_items: options.get_keep_items(),
        })
    }

    pub(super) fn check_against(
        &self,
        prompt: &str,
        images: &[String],
        schema: Option<&Value>,
    ) -> Result<()> {
        let changes = [
            (Difference::Prompt, prompt != self.prompt),
            (Difference::Images, images != self.images),
            (Difference::Schema, schema != self.schema.as_ref()),
        ];
        match changes.into_iter().find(|&(_, differs)| differs) {
            Some((changed, _)) => Err(Error::Conflict {
                thread: self.thread.clone(),
                key: self.key.clone(),
                changed,
            }),
            None => Ok(()),
        }
    }
}

fn digest(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
