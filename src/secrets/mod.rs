//! What a secret is, and how the known ones are kept out of all that is stored or printed.

mod events;
mod rule;
#[cfg(feature = "tasks")]
mod stream;

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, Weak};

use memchr::memmem::Finder;
use parking_lot::Mutex;
use serde_json::Value;

#[cfg(feature = "cluster")]
pub(crate) use rule::secret_after_flag;
#[cfg(feature = "tasks")]
pub(crate) use rule::without_logins;
pub(crate) use rule::{SecretEntry, is_secret, secret_entries};
#[cfg(feature = "tasks")]
pub(crate) use stream::RedactedStream;

/// What stands in the place of a secret.
pub(crate) const BLANK: &str = "[redacted]";
const EXCERPT_CHARS: usize = 300;

/// Gathers the texts of [`Secrets`].
#[derive(Default)]
pub(crate) struct SecretList(Vec<String>);

#[cfg(feature = "forge")]
impl From<&Secrets> for SecretList {
    fn from(secrets: &Secrets) -> Self {
        Self(secrets.texts().cloned().collect())
    }
}

impl SecretList {
    /// Adds a value that is known to be a secret.
    pub(crate) fn add(&mut self, secret: &str) {
        for form in rule::forms_of(secret).filter(|form| rule::is_distinctive(form)) {
            self.add_text(form);
        }
    }

    /// Adds what is secret in the value of a variable or an entry, if anything is.
    pub(crate) fn add_named(&mut self, name: &str, value: &str) {
        for part in rule::recognizable_parts(name, value) {
            self.add_text(part);
        }
    }

    pub(crate) fn add_entry(&mut self, entry: &SecretEntry<'_>) {
        if is_secret(entry.name(), entry.text) {
            self.add_named(entry.name(), entry.text);
        } else {
            // It is a secret by its place alone, as after `--token` among arguments.
            self.add(entry.text);
        }
    }

    fn add_text(&mut self, text: &str) {
        // A name such as `GOOGLE_APPLICATION_CREDENTIALS` has the path of a secret for its value.
        if text.starts_with('/') && std::path::Path::new(text).exists() {
            return;
        }
        self.0.push(text.to_owned());
        // A command may print the secret inside JSON.
        self.0.push(escaped_for_json(text));
    }

    pub(crate) fn finish(mut self) -> Secrets {
        /// Nearly all turns have the same secrets, and a login's tokens take kilobytes.
        static LATEST: Mutex<Weak<Vec<Secret>>> = Mutex::new(Weak::new());

        // The longest goes first, so that no rest is left of a secret that has another in it.
        self.0
            .sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        self.0.dedup();
        let mut latest = LATEST.lock();
        if let Some(secrets) = latest.upgrade().map(Secrets)
            && secrets.texts().eq(&self.0)
        {
            return secrets;
        }
        let secrets = Arc::new(self.0.into_iter().map(Secret::new).collect());
        *latest = Arc::downgrade(&secrets);
        Secrets(secrets)
    }
}

/// The secrets that the host knows. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Secrets(Arc<Vec<Secret>>);

struct Secret {
    text: String,
    finder: Finder<'static>,
}

impl Secret {
    fn new(text: String) -> Self {
        let finder = Finder::new(&text).into_owned();
        Self { text, finder }
    }

    fn is_in(&self, text: &str) -> bool {
        self.finder.find(text.as_bytes()).is_some()
    }
}

impl Secrets {
    pub(crate) fn texts(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|secret| &secret.text)
    }

    pub(crate) fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| secret.is_in(text))
    }

    /// Whether a command line, or the value of a flag, has one of these in it or else looks as if it had a secret.
    #[cfg(feature = "tasks")]
    pub(crate) fn may_be_in(&self, text: &str) -> bool {
        let words: Vec<_> = text
            .split_whitespace()
            .map(|word| word.trim_matches(['"', '\'']))
            .collect();
        let is_secret_entry = |word: &&str| {
            let (key, value) = word.split_once('=').unwrap_or_default();
            let value = value.trim_matches(['"', '\'']);
            // A value that begins with `$` is a script's way to name a secret.
            !value.starts_with('$') && !secret_entries(key, &value.into()).is_empty()
        };
        self.are_in(text)
            || is_secret("", text)
            || words.iter().any(is_secret_entry)
            || has_login_flag(&words)
            || rule::secret_after_flag(&words).is_some_and(|value| !value.starts_with('$'))
    }

    pub(crate) fn redact(&self, text: &mut String) {
        for secret in self.0.iter() {
            if secret.is_in(text) {
                *text = text.replace(&secret.text, BLANK);
            }
        }
    }

    pub(crate) fn redacted(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.redact(&mut text);
        text
    }

    /// Redacts before it shortens, so that no half of a key is left.
    pub(crate) fn excerpt(&self, text: &str) -> String {
        shorten(&self.redacted(text), EXCERPT_CHARS)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BLANK)
    }
}

/// Whether the words have curl's `-u USER:PASSWORD`, or MySQL's `-pPASSWORD`.
#[cfg(feature = "tasks")]
fn has_login_flag(words: &[&str]) -> bool {
    let is_password =
        |text: &str| !text.is_empty() && !text.starts_with('$') && text.parse::<u32>().is_err();
    let has_login = |pair: &[&str]| {
        matches!(pair[0], "-u" | "--user")
            && pair[1]
                .split_once(':')
                .is_some_and(|(_, password)| is_password(password))
    };
    let mut after_mysql = words
        .iter()
        .skip_while(|word| !word.contains("mysql") && !word.contains("mariadb"));
    words.windows(2).any(has_login)
        || after_mysql.any(|word| word.strip_prefix("-p").is_some_and(is_password))
}

/// The text as it stands between the quotes of a JSON string.
pub(crate) fn escaped_for_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

pub(crate) fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
