//! Tells the files whose change deserves a closer look. It does no I/O.

use serde::Serialize;

use crate::tasks::work::{is_install_input, is_test};

/// A path that has one of these as a folder, or as its name, belongs to a CI service.
const CI_NAMES: [&str; 19] = [
    ".buildkite",
    ".ci",
    ".circleci",
    ".cirrus.yml",
    ".drone.yml",
    ".forgejo",
    ".gitea",
    ".github",
    ".gitlab",
    ".gitlab-ci.yml",
    ".teamcity",
    ".travis.yml",
    ".woodpecker",
    ".woodpecker.yml",
    "Jenkinsfile",
    "appveyor.yml",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "cloudbuild.yaml",
];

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
        if path.split('/').any(|part| CI_NAMES.contains(&part)) {
            Some(Self::Ci)
        } else if is_install_input(path) {
            Some(Self::Manifest)
        } else {
            is_test(path).then_some(Self::Test)
        }
    }
}
