use std::ffi::OsStr;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::command::{git_error, text_of};
use crate::{Error, Result};

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// The id of a commit, a tree or a blob. It is checked, because it can come from a journal or from
/// another machine, and becomes an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ObjectId(String);

impl ObjectId {
    /// The id that Git has printed on a line of its own.
    pub(crate) fn from_output(output: &[u8]) -> Result<Self> {
        text_of(output).try_into()
    }

    pub(crate) fn all_from_output(output: &[u8]) -> Result<Vec<Self>> {
        text_of(output)
            .lines()
            .map(|line| line.to_owned().try_into())
            .collect()
    }

    /// Git's way to write that there is no object, in each kind of hash.
    #[cfg(feature = "cluster")]
    pub(crate) fn nulls() -> [Self; 2] {
        [SHA1_DIGITS, SHA256_DIGITS].map(|digits| Self("0".repeat(digits)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn format(&self) -> ObjectFormat {
        match self.0.len() {
            SHA256_DIGITS => ObjectFormat::Sha256,
            _ => ObjectFormat::Sha1,
        }
    }

    /// The form that it has in a tree.
    #[cfg(feature = "cluster")]
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let byte_at = |start| u8::from_str_radix(&self.0[start..start + 2], 16).ok();
        (0..self.0.len()).step_by(2).filter_map(byte_at).collect()
    }
}

/// A repository's kind of hash.
#[cfg(feature = "cluster")]
#[derive(Clone, Copy)]
pub(crate) enum ObjectFormat {
    Sha1,
    Sha256,
}

#[cfg(feature = "cluster")]
impl ObjectFormat {
    /// Git's name for it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }
}

impl TryFrom<String> for ObjectId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hex && matches!(text.len(), SHA1_DIGITS | SHA256_DIGITS) {
            return Ok(Self(text));
        }
        Err(git_error(format!("{text:?} is no id of a Git object")))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl AsRef<OsStr> for ObjectId {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}
