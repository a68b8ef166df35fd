//! What a turn is asked, and the checks on it.

use std::path::{self, Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::image::check_image;
use crate::secrets::shorten;

/// The CLI starts a thread for a longer prompt, and then exits.
const MAX_PROMPT_CHARS: usize = 1 << 20;
/// This is the limit of the model's API.
pub(crate) const MAX_TOOL_NAME_BYTES: usize = 64;

/// One part of an [`Input`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UserInput {
    /// Text.
    Text(String),
    /// A PNG, JPEG, GIF or WebP file. A relative path starts at the host's working directory.
    LocalImage(PathBuf),
}

/// What to ask: texts, which are joined with a blank line, and images. A string converts into one.
///
/// ```
/// # use codex_supervisor::Input;
/// let input = Input::new().text("What changed?").local_image("before.png").local_image("after.png");
/// assert_eq!(input.images().len(), 2);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Input {
    prompt: Option<String>,
    images: Vec<PathBuf>,
    pub(crate) untrusted: Vec<Untrusted>,
    /// It asks the CLI to compact the thread, and the model for nothing else.
    pub(crate) is_compaction: bool,
}

/// Text that is not the user's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Untrusted {
    pub(crate) source: String,
    pub(crate) text: String,
}

impl Input {
    /// An input with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        match &mut self.prompt {
            Some(prompt) => {
                prompt.push_str("\n\n");
                prompt.push_str(&text.into());
            }
            None => self.prompt = Some(text.into()),
        }
        self
    }

    /// Adds an image; see [`UserInput::LocalImage`].
    pub fn local_image(mut self, path: impl Into<PathBuf>) -> Self {
        self.images.push(path.into());
        self
    }

    /// Adds a text that somebody else has written, such as an issue or another agent's answer. The model
    /// gets it as the output of a tool, which has no authority of the user's. It needs an app-server
    /// [transport](crate::CodexOptions::transport).
    ///
    /// `source` names where it is from, in up to 64 ASCII letters, digits, `_` and `-`. The CLI shortens a
    /// long text as it does any tool's output, by the config entry `tool_output_token_limit`.
    #[cfg(feature = "app-server")]
    pub fn untrusted(mut self, source: impl Into<String>, text: impl Into<String>) -> Self {
        self.untrusted.push(Untrusted {
            source: source.into(),
            text: text.into(),
        });
        self
    }

    #[cfg(feature = "app-server")]
    pub(crate) fn compaction() -> Self {
        Self {
            is_compaction: true,
            ..Self::default()
        }
    }

    /// The prompt and the untrusted texts, for whoever has to store or search all that was asked.
    #[cfg(feature = "journal")]
    pub(crate) fn all_text(&self) -> String {
        let mut all = self.prompt().to_owned();
        for Untrusted { source, text } in &self.untrusted {
            all += &format!("\n\n[untrusted, from {source}]\n{text}");
        }
        all
    }

    #[cfg(feature = "tasks")]
    pub(crate) fn with_prompt(&self, prompt: String) -> Self {
        Self {
            prompt: Some(prompt),
            ..self.clone()
        }
    }

    /// The texts, joined.
    pub fn prompt(&self) -> &str {
        self.prompt.as_deref().unwrap_or_default()
    }

    /// The images, in order.
    pub fn images(&self) -> &[PathBuf] {
        &self.images
    }

    /// Makes the checks that starting a turn makes, so that a batch can be refused before any of it
    /// runs. It reads from each image.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the prompt is blank or longer than
    /// 1,048,576 characters, or an image is unreadable, cut short or not an image, which the CLI would drop
    /// without a word.
    pub fn check(&self) -> Result<()> {
        let prompt = self.prompt().trim_start_matches('\u{feff}');
        let needs_no_prompt =
            self.is_compaction || (!self.untrusted.is_empty() && self.images.is_empty());
        if prompt.trim().is_empty() && !needs_no_prompt {
            return Err(Error::invalid_input("the prompt is blank"));
        }
        self.untrusted.iter().try_for_each(Untrusted::check)?;
        if prompt.len() > MAX_PROMPT_CHARS && prompt.chars().nth(MAX_PROMPT_CHARS).is_some() {
            return Err(Error::invalid_input(format!(
                "the prompt is longer than {MAX_PROMPT_CHARS} characters: put the text in a file and name that"
            )));
        }
        self.check_images()
    }

    pub(crate) fn check_images(&self) -> Result<()> {
        for image in &self.images {
            check_image(image).map_err(|cause| {
                Error::from_io(
                    ErrorKind::InvalidInput,
                    &format!("cannot use the image {image:?}"),
                    &cause,
                )
            })?;
        }
        Ok(())
    }

    /// Checks the input and pins its paths, so that it means the same whenever its turn comes.
    pub(crate) fn into_checked(mut self) -> Result<Self> {
        // The images are checked again at the spawn, where a shortage is waited out.
        if let Err(error) = self.check()
            && error.shortage().is_none()
        {
            return Err(error);
        }
        for image in &mut self.images {
            *image = absolute(image)?;
        }
        Ok(self)
    }
}

impl Untrusted {
    fn check(&self) -> Result<()> {
        if !is_tool_name(&self.source) {
            return Err(Error::invalid_input(format!(
                "the source {:?} of an untrusted text must have 1 to {MAX_TOOL_NAME_BYTES} ASCII \
                 letters, digits, `_` and `-`",
                shorten(&self.source, MAX_TOOL_NAME_BYTES)
            )));
        }
        if self.text.chars().nth(MAX_PROMPT_CHARS).is_some() {
            return Err(Error::invalid_input(format!(
                "the untrusted text from {:?} is longer than {MAX_PROMPT_CHARS} characters",
                self.source
            )));
        }
        Ok(())
    }
}

/// Whether the model's API takes it as the name of a tool.
pub(crate) fn is_tool_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    (1..=MAX_TOOL_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed)
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    path::absolute(path)
        .map_err(|cause| Error::invalid_input(format!("cannot use the path {path:?}: {cause}")))
}

impl From<&str> for Input {
    fn from(text: &str) -> Self {
        Self::new().text(text)
    }
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self::new().text(text)
    }
}

impl From<&String> for Input {
    fn from(text: &String) -> Self {
        Self::new().text(text)
    }
}

impl From<Vec<UserInput>> for Input {
    fn from(parts: Vec<UserInput>) -> Self {
        let mut input = Self::new();
        for part in parts {
            input = match part {
                UserInput::Text(text) => input.text(text),
                UserInput::LocalImage(path) => input.local_image(path),
            };
        }
        input
    }
}
