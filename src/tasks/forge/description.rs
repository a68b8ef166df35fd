//! The title and the body of a pull request, and which of them are still ours to change. It does no I/O.
//!
//! A body ends with a comment that names the state folder, and has a hash of each text as we wrote it. So the pull
//! request itself tells whose it is and what a person has edited, even if the journal never learned of it.

use sha2::{Digest, Sha256};

const MARKER_START: &str = "<!-- codex-supervisor ";
const MARKER_END: &str = " -->";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Description {
    pub(super) title: String,
    pub(super) body: String,
}

struct Marker<'a> {
    run_id: &'a str,
    title_hash: &'a str,
    body_hash: &'a str,
}

impl Description {
    /// The description as it goes to the forge.
    pub(super) fn marked(&self, run_id: &str) -> Self {
        let marker = Marker {
            run_id,
            title_hash: &hash_of(&self.title),
            body_hash: &hash_of(&self.body),
        };
        marker.added_to(&self.title, &self.body)
    }

    /// What a forge's description has to become, if anything. A text that a person has edited stays.
    pub(super) fn updated_to(&self, wanted: &Self, run_id: &str) -> Option<Self> {
        let (body, old) = split(&self.body)?;
        let choose = |present: &str, written_hash: &str, wanted: &str| match hash_of(present)
            == written_hash
        {
            true => (wanted.to_owned(), hash_of(wanted)),
            false => (present.to_owned(), written_hash.to_owned()),
        };
        let (title, title_hash) = choose(&self.title, old.title_hash, &wanted.title);
        let (body, body_hash) = choose(&body, old.body_hash, &wanted.body);
        let has_changed =
            (run_id, &*title_hash, &*body_hash) != (old.run_id, old.title_hash, old.body_hash);
        let marker = Marker {
            run_id,
            title_hash: &title_hash,
            body_hash: &body_hash,
        };
        has_changed.then(|| marker.added_to(&title, &body))
    }
}

impl Marker<'_> {
    fn added_to(&self, title: &str, body: &str) -> Description {
        let Self {
            run_id,
            title_hash,
            body_hash,
        } = self;
        Description {
            title: title.to_owned(),
            body: format!(
                "{}\n\n{MARKER_START}{run_id} {title_hash} {body_hash}{MARKER_END}",
                body.trim()
            ),
        }
    }
}

/// Whether that state folder has written the body.
pub(super) fn is_marked_by(body: &str, run_id: &str) -> bool {
    split(body).is_some_and(|(_, marker)| marker.run_id == run_id)
}

/// The body without its marker, and the marker.
fn split(body: &str) -> Option<(String, Marker<'_>)> {
    let (before, rest) = body.rsplit_once(MARKER_START)?;
    let (words, after) = rest.split_once(MARKER_END)?;
    let mut words = words.split(' ');
    let marker = Marker {
        run_id: words.next()?,
        title_hash: words.next()?,
        body_hash: words.next()?,
    };
    Some((format!("{before}{after}"), marker))
}

/// A browser sends a text back with other line ends, and a forge trims it.
fn hash_of(text: &str) -> String {
    format!("{:.12x}", Sha256::digest(text.trim().replace("\r\n", "\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description(title: &str, body: &str) -> Description {
        Description {
            title: title.into(),
            body: body.into(),
        }
    }

    #[test]
    fn only_what_has_changed_and_no_person_has_edited_is_written_again() {
        let (first, second) = (description("one", "a\nb"), description("two", "c"));
        let mut present = first.marked("run");
        assert_eq!(
            present.updated_to(&second, "run"),
            Some(second.marked("run"))
        );
        present.body = present.body.replace('\n', "\r\n");
        assert_eq!(present.updated_to(&first, "run"), None);

        present.body += "\nA note.";
        assert_eq!(present.updated_to(&description("one", "c"), "run"), None);
        let updated = present.updated_to(&second, "run").unwrap();
        assert!(
            updated.title == "two"
                && updated.body.contains("A note.")
                && is_marked_by(&updated.body, "run")
        );
        assert_eq!(updated.updated_to(&second, "run"), None);
        assert_eq!(description("theirs", "").updated_to(&second, "run"), None);
    }
}
