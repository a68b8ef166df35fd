//! What the kernel passes on to a child.

use std::ffi::OsStr;

use crate::error::{Error, Result};

/// Linux's limit on one argument or variable, less the NUL that ends it.
const MAX_TEXT_BYTES: usize = 128 * 1024 - 1;

/// Refuses an argument or a `name=value` of the environment that the kernel would not pass on. The
/// error says what `describe` returns and never quotes the text, which may hold a secret.
pub(in crate::transport) fn check_text(
    text: &OsStr,
    describe: impl FnOnce() -> String,
) -> Result<()> {
    let problem = if text.as_encoded_bytes().contains(&0) {
        "holds a NUL"
    } else if cfg!(target_os = "linux") && text.len() > MAX_TEXT_BYTES {
        "is too long: Linux allows 128 KiB for one argument or variable, so put the text in a file"
    } else {
        return Ok(());
    };
    Err(Error::invalid_input(format!("{} {problem}", describe())))
}
