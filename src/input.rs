//! What a turn is asked, and the checks on it.

use std::path::{self, Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::image::check_image;

/// The CLI starts a thread for a longer prompt, and then exits.
const MAX_PROMPT_CHARS: usize = 1 << 20;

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
        if prompt.trim().is_empty() {
            return Err(Error::invalid_input("the prompt is blank"));
        }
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
