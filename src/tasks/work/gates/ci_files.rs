//! Tells the files that say what a CI service runs. It does no I/O.

/// A path that has one of these as a folder, or as its name, belongs to a CI service.
const CI_NAMES: &[&str] = &[
    ".appveyor.yml",
    ".buildkite",
    ".ci",
    ".circleci",
    ".cirrus.star",
    ".cirrus.yml",
    ".drone.star",
    ".drone.yaml",
    ".drone.yml",
    ".forgejo",
    ".gitea",
    ".github",
    ".gitlab",
    ".gitlab-ci.yml",
    ".semaphore",
    ".teamcity",
    ".tekton",
    ".travis.yml",
    ".woodpecker",
    ".woodpecker.yaml",
    ".woodpecker.yml",
    "Jenkinsfile",
    "appveyor.yml",
    "azure-pipelines.yaml",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "buildspec.yml",
    "cloudbuild.yaml",
    "cloudbuild.yml",
];

pub(crate) fn is_ci_file(path: &str) -> bool {
    path.split('/')
        .any(|part| CI_NAMES.contains(&part) || part.starts_with("Jenkinsfile."))
}
