//! Turns an error into words for a reader. It does no I/O.

use serde_json::Value;

/// A service puts its own words under one of these keys.
const MESSAGE_KEYS: [&str; 5] = ["error", "message", "detail", "error_description", "code"];

/// The error with a capital letter, and with a service's words in place of the JSON that holds them.
pub(super) fn sentence_of(error: &str) -> String {
    let text = without_json(error.trim());
    // A first word such as `src/a.rs` or `npm:` is a name, and stays as it is.
    let is_plain = text
        .split(' ')
        .next()
        .is_some_and(|word| word.bytes().all(|it| it.is_ascii_lowercase()));
    match text.split_at_checked(1).filter(|_| is_plain) {
        Some((first, rest)) => first.to_uppercase() + rest,
        None => text,
    }
}

fn without_json(text: &str) -> String {
    let Some(start) = text.find('{') else {
        return text.to_owned();
    };
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter();
    match values
        .next()
        .and_then(Result::ok)
        .as_ref()
        .and_then(message_in)
    {
        Some(message) => format!(
            "{}{message}{}",
            &text[..start],
            &text[start + values.byte_offset()..]
        ),
        None => text.to_owned(),
    }
}

fn message_in(json: &Value) -> Option<String> {
    match json {
        // A proxy may pass on the JSON of the service behind it as a string.
        Value::String(text) => Some(without_json(text)),
        _ => MESSAGE_KEYS
            .iter()
            .find_map(|key| message_in(json.get(key)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_services_words_take_the_place_of_its_json() {
        for (error, sentence) in [
            (
                r#"status 400: {"error": {"code": "x", "message": "No such model."}}, url: u"#,
                "Status 400: No such model., url: u",
            ),
            (
                r#"{"detail": "{\"error\": {\"code\": \"quota\"}}"}"#,
                "Quota",
            ),
            (
                r#"the check failed: {"a": 1} {"#,
                r#"The check failed: {"a": 1} {"#,
            ),
            ("src/é.rs is too large", "src/é.rs is too large"),
            ("", ""),
        ] {
            assert_eq!(sentence_of(error), sentence);
        }
    }
}
