//! Which permissions the CLI gives a new thread.

#[cfg(feature = "app-server")]
use std::path::Path;

use toml::{Table, Value};

use super::layers::Layers;
#[cfg(feature = "app-server")]
use super::{home::read_file, layers::value_at, project::Project};
use crate::options::SandboxMode;

/// An administrator's limits. The CLI applies them to whatever is asked for.
#[cfg(feature = "app-server")]
const REQUIREMENTS: &str = "/etc/codex/requirements.toml";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Permissions {
    Mode(SandboxMode),
    /// The name of one of the config's `permissions`, or of a built-in one such as `:workspace`.
    Profile(String),
}

impl Permissions {
    /// What the config asks for, if anything. `profile` is the one that the CLI is started with.
    pub(in crate::transport) fn configured(layers: &Layers, profile: Option<&str>) -> Option<Self> {
        // For 0.132, a profile is a table in the config.
        let profile = profile.or_else(|| layers.setting(&["profile"])?.as_str());
        let in_profile = profile.and_then(|it| layers.setting(&["profiles", it, "sandbox_mode"]));
        in_profile
            .and_then(Self::of_mode)
            .or_else(|| layers.tables().rev().find_map(Self::of_layer))
    }

    /// What a thread in that folder gets if nothing is asked for. It blocks.
    #[cfg(feature = "app-server")]
    pub(in crate::transport) fn by_default(layers: &Layers, directory: &Path) -> Self {
        if let Some(name) = administrators_default() {
            return Self::Profile(name);
        }
        if Project::containing(directory).has_trust_level(|folder| layers.trust_level(folder)) {
            Self::Mode(SandboxMode::WorkspaceWrite)
        } else {
            Self::Mode(SandboxMode::ReadOnly)
        }
    }

    pub(crate) fn is_full_access(&self) -> bool {
        match self {
            Self::Mode(mode) => *mode == SandboxMode::DangerFullAccess,
            Self::Profile(name) => name == ":danger-full-access",
        }
    }

    /// Within one layer a profile wins over a mode.
    fn of_layer(table: &Table) -> Option<Self> {
        match table.get("default_permissions") {
            Some(name) => Some(Self::Profile(name.as_str()?.to_owned())),
            None => Self::of_mode(table.get("sandbox_mode")?),
        }
    }

    fn of_mode(name: &Value) -> Option<Self> {
        SandboxMode::named(name.as_str()?).map(Self::Mode)
    }
}

#[cfg(feature = "tasks")]
impl Permissions {
    pub(crate) fn is_read_only(&self) -> bool {
        match self {
            Self::Mode(mode) => *mode == SandboxMode::ReadOnly,
            Self::Profile(name) => name == ":read-only",
        }
    }

    /// Any profile that the user has defined is taken to allow some writing.
    pub(crate) fn is_sandbox_for_writing(&self) -> bool {
        !self.is_read_only() && !self.is_full_access()
    }

    /// What an administrator's config asks for, which wins over any entry but not over a flag.
    pub(in crate::transport) fn managed(layers: &Layers) -> Option<Self> {
        let mut managed = layers.tables_from(|origin| origin == super::Origin::Managed);
        managed.find_map(Self::of_layer)
    }

    /// Whether this machine has an administrator's limits, so that an agent may get less. It blocks.
    pub(crate) fn may_be_overruled() -> bool {
        let files = [REQUIREMENTS, super::layers::MANAGED_CONFIG];
        files.iter().any(|file| Path::new(file).exists())
    }

    /// Whether an administrator allows only the profiles on a list. It blocks.
    pub(in crate::transport) fn profiles_are_restricted() -> bool {
        requirements().is_some_and(|it| it.contains_key("allowed_permission_profiles"))
    }
}

#[cfg(feature = "app-server")]
fn requirements() -> Option<Table> {
    read_file(Path::new(REQUIREMENTS))?.parse().ok()
}

#[cfg(feature = "app-server")]
fn administrators_default() -> Option<String> {
    let requirements = requirements()?;
    if let Some(Value::String(name)) = requirements.get("default_permissions") {
        return Some(name.clone());
    }
    let workspace = value_at(
        &requirements,
        &["allowed_permission_profiles", ":workspace"],
    );
    workspace?.as_bool()?.then(|| ":workspace".to_owned())
}
