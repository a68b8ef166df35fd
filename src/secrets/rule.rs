//! The one rule for what a secret is. It goes by a value's name and by its form.

use serde_json::Value;

/// A name with one of these as a word is that of a secret.
const SECRET_WORDS: [&str; 14] = [
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "COOKIES",
    "CREDENTIAL",
    "CREDENTIALS",
    "CREDS",
    "JWT",
    "KEY",
    "PAT",
    "PW",
    "PWD",
    "WEBHOOK",
];

/// So is a name with a word that ends in one of these, such as `PGPASSWORD`.
const SECRET_WORD_ENDS: [&str; 11] = [
    "ACCESSKEY",
    "APIKEY",
    "PASS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PRIVATEKEY",
    "SECRET",
    "SECRETKEY",
    "SECRETS",
    "TOKEN",
];

/// So is a name with one of these in it. The last two are unlocked vaults of password managers.
const SECRET_PHRASES: [&str; 3] = [" API KEYS", " BW SESSION", " OP SESSION"];

/// These words only happen to end in `PASS`.
const HARMLESS_WORDS: [&str; 3] = ["ASKPASS", "BYPASS", "COMPASS"];

/// A name that ends in one of these only says something about a secret, as `TOKEN_FILE` does, or is of
/// another kind of key.
const HARMLESS_ENDS: [&str; 36] = [
    " ALGORITHM",
    " AUTH URL",
    " BACKEND",
    " CACHE KEY",
    " COUNT",
    " DIR",
    " DOMAIN",
    " ENABLED",
    " ENDPOINT",
    " FILE",
    " FOREIGN KEY",
    " HELPER",
    " HOST",
    " LENGTH",
    " LIMIT",
    " METHOD",
    " MODE",
    " NAME",
    " PARTITION KEY",
    " PATH",
    " PORT",
    " PREFIX",
    " PRIMARY KEY",
    " PROVIDER",
    " PUBLIC KEY",
    " RATE",
    " SECONDS",
    " SIZE",
    " SOCK",
    " SORT KEY",
    " STORE",
    " TIMEOUT",
    " TOKEN URL",
    " TTL",
    " TYPE",
    " VAR",
];

/// Well-known kinds of token begin with these.
const TOKEN_STARTS: [&str; 21] = [
    "AIza",
    "AKIA",
    "ASIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "pypi-",
    "rk_live_",
    "sk-",
    "sk_live_",
    "sk_test_",
    "xapp-",
    "xoxb-",
    "xoxp-",
];
const MIN_TOKEN_BYTES: usize = 20;

/// Blanking anything shorter would mangle ordinary text.
const MIN_DISTINCTIVE_BYTES: usize = 8;
/// More letters in a row than this are a passphrase or a token, and no longer a word.
const MAX_WORD_BYTES: usize = 15;

/// In these tables of the CLI's config, each key is the name of a variable or a header.
const NAMED_VALUE_TABLES: [&str; 3] = ["env", "http_headers", "set"];

/// Whether the value of a variable or a header is a secret, or has one in it.
pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let is_switch = matches!(value, "" | "0" | "1" | "true" | "false");
    (!is_switch && is_secret_by_name(name, value)) || !secrets_within(value).is_empty()
}

/// The texts by which that secret can be recognized elsewhere. There are none if it is no secret.
pub(crate) fn recognizable_parts<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    let mut parts = secrets_within(value);
    if is_secret_by_name(name, value) || is_private_key(value) {
        parts.extend(forms_of(value));
    }
    parts.retain(|part| is_distinctive(part));
    parts
}

/// A value that is known to be a secret, and the pieces of it that may be printed alone.
pub(super) fn forms_of(secret: &str) -> impl Iterator<Item = &str> {
    // In `Bearer abc` the key is the last word, and a terminal changes the ends of a key file's lines.
    let last_words = secret
        .lines()
        .filter(|line| !line.starts_with("-----"))
        .filter_map(|line| line.split_whitespace().next_back());
    [secret.trim()].into_iter().chain(last_words)
}

/// Whether the text can be blanked wherever it stands, as it is no short text, number or plain word.
pub(super) fn is_distinctive(text: &str) -> bool {
    let is_number = text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    let has_one_case = |text: &[u8]| {
        text.iter().all(u8::is_ascii_lowercase) || text.iter().all(u8::is_ascii_uppercase)
    };
    let is_word = match text.as_bytes() {
        [first, rest @ ..] if rest.len() < MAX_WORD_BYTES => {
            first.is_ascii_alphabetic() && has_one_case(rest)
        }
        _ => false,
    };
    text.len() >= MIN_DISTINCTIVE_BYTES && !is_number && !is_word
}

/// A secret in an entry of the CLI's config, or in a table of variables.
pub(crate) struct SecretEntry<'a> {
    /// The keys that lead to it, or to the array that holds it.
    pub(crate) path: Vec<&'a str>,
    pub(crate) text: &'a str,
}

impl SecretEntry<'_> {
    pub(crate) fn name(&self) -> &str {
        self.path.last().copied().unwrap_or_default()
    }
}

/// The secrets in the value of the entry with that dotted key.
pub(crate) fn secret_entries<'a>(key: &'a str, value: &'a Value) -> Vec<SecretEntry<'a>> {
    let mut found = Vec::new();
    let mut unvisited = vec![(Vec::from_iter(key.trim().split('.')), value)];
    while let Some((path, value)) = unvisited.pop() {
        match value {
            Value::String(text) if is_secret_entry(&path, text) => {
                found.push(SecretEntry { path, text });
            }
            Value::Object(table) => {
                for (key, value) in table {
                    let mut path = path.clone();
                    // In a task's `config`, the keys of the table itself are dotted.
                    match path[..] {
                        ["config"] => path.extend(key.split('.')),
                        _ => path.push(key),
                    }
                    unvisited.push((path, value));
                }
            }
            Value::Array(items) => {
                let arguments: Vec<_> = items.iter().filter_map(Value::as_str).collect();
                if let Some(text) = secret_after_flag(&arguments) {
                    let path = path.clone();
                    found.push(SecretEntry { path, text });
                }
                unvisited.extend(items.iter().map(|item| (path.clone(), item)));
            }
            _ => {}
        }
    }
    found
}

/// The first value in a command line such as `--token abc` that is a secret by the flag before it.
pub(crate) fn secret_after_flag<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let is_match = |pair: &&[&str]| {
        let is_flag = |text: &str| text.starts_with('-') && !text.contains('=');
        is_flag(pair[0]) && !is_flag(pair[1]) && is_secret_name(pair[0]) && is_distinctive(pair[1])
    };
    arguments.windows(2).find(is_match).map(|pair| pair[1])
}

fn is_secret_entry(path: &[&str], text: &str) -> bool {
    match path {
        [.., table, name] if NAMED_VALUE_TABLES.contains(table) => is_secret(name, text),
        // These name the variable that has the secret.
        [.., "env_key"] | [.., "env_http_headers", _] => false,
        [.., "experimental_bearer_token"] => !text.is_empty(),
        // Any other key may also be a path or a host, with a word such as `deny` for its value.
        [.., name] => {
            !secrets_within(text).is_empty() || is_secret_name(name) && is_distinctive(text)
        }
        [] => false,
    }
}

/// `GH_TOKENS` has secrets, and `MAX_TOKENS` a number.
fn is_secret_by_name(name: &str, value: &str) -> bool {
    is_secret_name(name) || (is_distinctive(value) && in_words(name).ends_with(" TOKENS"))
}

fn is_secret_name(name: &str) -> bool {
    // Git refuses to run if one of these is blank, and they only name entries of its config.
    if name == "PWD" || name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    let phrase = in_words(name);
    if HARMLESS_ENDS.iter().any(|end| phrase.ends_with(end)) {
        return false;
    }
    let words = phrase.split_whitespace();
    let mut words = words.filter(|word| !HARMLESS_WORDS.contains(word));
    let is_secret_word = |word: &str| {
        let word = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        SECRET_WORDS.contains(&word) || SECRET_WORD_ENDS.iter().any(|end| word.ends_with(end))
    };
    words.any(is_secret_word) || SECRET_PHRASES.iter().any(|it| phrase.contains(it))
}

/// Gives `x-api-key` and `xApiKey` as ` X API KEY`, with a space before each word.
fn in_words(name: &str) -> String {
    let mut words = String::with_capacity(name.len() + 1);
    words.push(' ');
    let mut follows_small_letter = false;
    for letter in name.chars() {
        if !letter.is_ascii_alphanumeric() || (follows_small_letter && letter.is_ascii_uppercase())
        {
            words.push(' ');
        }
        if letter.is_ascii_alphanumeric() {
            words.push(letter.to_ascii_uppercase());
        }
        follows_small_letter = letter.is_ascii_lowercase();
    }
    words
}

/// The secrets that a text shows by their form, whatever its name.
fn secrets_within(text: &str) -> Vec<&str> {
    if is_private_key(text) {
        return vec![text];
    }
    let mut secrets: Vec<_> = logins_in(text).filter_map(secret_of_login).collect();
    secrets.extend(password_of_go_address(text));
    secrets.extend(secrets_in_json(text));
    let mut previous = "";
    for word in text.split([' ', '\t', '\n', '"', '\'', ',', ';', '?', '&']) {
        let (name, value) = word.split_once('=').unwrap_or(("", word));
        // A value that begins with `$` is a script's way to name a secret.
        let is_named = is_distinctive(value) && !value.starts_with('$') && is_secret_name(name);
        let is_password = name.eq_ignore_ascii_case("password") && !value.is_empty();
        if is_credential_of_scheme(previous, word) {
            secrets.push(word);
        } else if is_named || is_password || is_token(value) {
            secrets.push(value);
        }
        previous = value;
    }
    secrets
}

/// Whether the two words are as in an `Authorization` header, and not as in "Bearer authentication."
fn is_credential_of_scheme(scheme: &str, word: &str) -> bool {
    let is_scheme = ["basic", "bearer"]
        .iter()
        .any(|it| scheme.eq_ignore_ascii_case(it));
    let is_prose = !is_distinctive(word.trim_end_matches(['.', ':', ')', '!']));
    is_scheme && !is_prose && (scheme.eq_ignore_ascii_case("bearer") || looks_random(word))
}

/// Go's drivers take `user:password@tcp(host)/database`.
fn password_of_go_address(text: &str) -> Option<&str> {
    let (login, _) = text.split_once("@tcp(").or(text.split_once("@unix("))?;
    Some(login.split_once(':')?.1)
}

/// The texts that stand under the name of a secret in a JSON object, unless they have escapes.
fn secrets_in_json(text: &str) -> Vec<&str> {
    if !text.starts_with('{') {
        return Vec::new();
    }
    let pieces: Vec<_> = text.split('"').collect();
    let is_match = |entry: &&[&str]| {
        entry[1].trim() == ":" && is_secret_name(entry[0]) && !entry[2].is_empty()
    };
    pieces
        .windows(3)
        .filter(is_match)
        .map(|entry| entry[2])
        .collect()
}

/// Without a digit or mixed case, a text is more likely a name such as `npm_config_registry`.
fn looks_random(text: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| text.as_bytes().iter().any(kind);
    has(u8::is_ascii_digit) || (has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase))
}

fn is_private_key(text: &str) -> bool {
    text.contains("PRIVATE KEY-----")
}

fn is_token(word: &str) -> bool {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let mut rests = TOKEN_STARTS.iter().filter_map(|it| word.strip_prefix(it));
    word.len() >= MIN_TOKEN_BYTES && rests.any(looks_random) && word.bytes().all(is_token_byte)
}

/// For each URL in the text that has a login: all that stands before its `://`, and the login.
fn logins_in(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices("://").filter_map(|(start, separator)| {
        let rest = &text[start + separator.len()..];
        let url = rest.split([' ', '\n']).next()?;
        let authority = url.split('/').next()?;
        // What follows a host's colon is a number, so any other text is a password with a slash in it.
        let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let is_cut = !authority.contains(['@', '['])
            && authority
                .split_once(':')
                .is_some_and(|(_, rest)| !is_port(rest));
        let (login, _host) = if is_cut { url } else { authority }.rsplit_once('@')?;
        Some((&text[..start], login))
    })
}

/// A login without a password is a token on the web, and a mere name elsewhere, as in `ssh://git@`.
fn secret_of_login<'a>((before, login): (&str, &'a str)) -> Option<&'a str> {
    match login.split_once(':') {
        Some((token, "" | "x-oauth-basic")) => Some(token),
        Some((_, password)) => Some(password),
        None => (before.ends_with("http") || before.ends_with("https")).then_some(login),
    }
}

/// The text without the logins of its URLs.
#[cfg(feature = "tasks")]
pub(crate) fn without_logins(text: &str) -> String {
    let mut cleaned = text.to_owned();
    for (_, login) in logins_in(text) {
        cleaned = cleaned.replace(&format!("://{login}@"), "://");
    }
    cleaned
}

#[cfg(test)]
mod tests;
