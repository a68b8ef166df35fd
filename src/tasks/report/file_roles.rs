//! Tells the files whose change deserves a closer look. It does no I/O.

use serde::Serialize;

use crate::tasks::work::{is_ci_file, is_install_input, is_test};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(super) enum FileRole {
    #[serde(rename = "CI")]
    Ci,
    #[serde(rename = "manifests")]
    Manifest,
    #[serde(rename = "tests")]
    Test,
}

impl FileRole {
    pub(super) fn of(path: &str) -> Option<Self> {
        if is_ci_file(path) {
            Some(Self::Ci)
        } else if is_install_input(path) {
            Some(Self::Manifest)
        } else {
            is_test(path).then_some(Self::Test)
        }
    }
}
