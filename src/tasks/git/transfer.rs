//! The flags that keep the user's config from making a push or a fetch do more than it is asked.

pub(super) const PUSH: [&str; 5] = [
    "push",
    "--quiet",
    "--no-follow-tags",
    "--no-signed",
    "--recurse-submodules=no",
];
pub(super) const FETCH: [&str; 8] = [
    "fetch",
    "--quiet",
    "--no-tags",
    "--no-prune",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-maintenance",
    "--refmap=",
];
/// A remote that is a folder is served by a child of ours. A collection that it started would be killed
/// with it, and would leave its locks.
pub(super) const WITHOUT_COLLECTION: &str =
    "--receive-pack=git -c receive.autogc=false receive-pack";
