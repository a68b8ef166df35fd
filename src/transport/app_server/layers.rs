//! The layers of the config, as a server tells them for a working directory.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::server::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::cli::{Layers, Origin};

/// The reply to `config/read`.
#[derive(Deserialize)]
pub(super) struct ServerConfig {
    /// The entries in effect.
    #[serde(default)]
    pub(super) config: Value,
    /// The first wins.
    #[serde(default)]
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    name: LayerName,
    config: Value,
    disabled_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LayerName {
    #[serde(rename = "type")]
    kind: String,
    file: Option<PathBuf>,
    dot_codex_folder: Option<PathBuf>,
}

impl ServerConfig {
    pub(super) async fn read(server: &Server, working_directory: &str) -> Result<Self> {
        let params = json!({"cwd": working_directory, "includeLayers": true});
        let reply = server.call("config/read", &params).await?;
        serde_json::from_value(reply).map_err(|cause| {
            let cause = server.settings.secrets.excerpt(&cause.to_string());
            let message = format!("cannot read what codex says of its config: {cause}");
            Error::new(ErrorKind::Protocol, message)
        })
    }

    /// The server's layers, with the entries that a thread is opened with.
    pub(super) fn layers_with(&self, thread_config: &Value) -> Layers {
        let as_table = |config| toml::Table::try_from(config).unwrap_or_default();
        let mut layers = Layers::default();
        for layer in self.layers_in_effect().rev() {
            layers.add(layer.name.origin(), as_table(&layer.config));
        }
        layers.add(Origin::CommandLine, as_table(thread_config));
        layers
    }

    /// The folders in which the server looks for `.rules` files.
    pub(super) fn rules_folders(&self) -> Vec<PathBuf> {
        let folders = self.layers_in_effect().filter_map(|it| it.name.folder());
        folders.map(|folder| folder.join("rules")).collect()
    }

    fn layers_in_effect(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.layers.iter().filter(|it| it.disabled_reason.is_none())
    }
}

impl LayerName {
    fn origin(&self) -> Origin {
        match self.kind.as_str() {
            "project" => Origin::Project,
            "sessionFlags" => Origin::CommandLine,
            kind if kind.starts_with("legacyManaged") => Origin::Managed,
            _ => Origin::Machine,
        }
    }

    fn folder(&self) -> Option<&Path> {
        match self.kind.as_str() {
            "system" | "user" => self.file.as_ref()?.parent(),
            _ => self.dot_codex_folder.as_deref(),
        }
    }
}
