//! The calls that come before any other.

use serde::Deserialize;
use serde_json::json;

use super::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::app_server::replies::Initialized;

/// The oldest version that is tested. Older ones ignore options that keep threads apart.
const OLDEST_VERSION: [u64; 3] = [0, 169, 0];

pub(super) async fn shake_hands(server: &Server) -> Result<()> {
    let params = json!({
        "clientInfo": {"name": "codex_sdk_rust", "version": env!("CARGO_PKG_VERSION")},
        "capabilities": {"experimentalApi": true},
    });
    let result = server.call("initialize", &params).await?;
    let initialized = Initialized::deserialize(result).map_err(|cause| {
        let cause = server.settings.secrets.excerpt(&cause.to_string());
        let message = format!("cannot read the reply of codex to initialize: {cause}");
        Error::new(ErrorKind::Protocol, message)
    })?;
    check_version(&initialized.user_agent)?;
    server
        .router()
        .send(json!({"method": "initialized"}).to_string());

    if let Some(key) = &server.settings.api_key {
        let params = json!({"type": "apiKey", "apiKey": key});
        server.call("account/login/start", &params).await?;
    }
    Ok(())
}

fn check_version(user_agent: &str) -> Result<()> {
    match version_in(user_agent) {
        // A CLI that was built from its source calls itself 0.0.0.
        Some(version @ [major, minor, patch]) if version != [0; 3] && version < OLDEST_VERSION => {
            let [oldest_major, oldest_minor, _] = OLDEST_VERSION;
            Err(Error::invalid_input(format!(
                "codex {major}.{minor}.{patch} is too old for an app-server transport: install \
                 {oldest_major}.{oldest_minor} or later, or use Transport::Exec"
            )))
        }
        _ => Ok(()),
    }
}

/// Reads `originator/0.177.3 (…)`. The originator is the user's, and may hold a slash itself.
fn version_in(user_agent: &str) -> Option<[u64; 3]> {
    let (product, _) = user_agent.split_once(" (")?;
    let (_, version) = product.rsplit_once('/')?;
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_that_is_known_to_be_too_old_is_refused() {
        for (user_agent, is_accepted) in [
            ("sdk/0.177.3 (Debian 12; x86_64) xterm/1 (sdk; 0.1.0)", true),
            ("sdk/0.169.0-alpha.2 (Debian 12; x86_64)", true),
            ("sdk/1.0.0 (Debian 12; x86_64)", true),
            ("sdk/0.0.0 (Debian 12; x86_64)", true),
            ("ours/0.1.0/0.177.3 (Debian 12; x86_64)", true),
            ("something else", true),
            ("sdk/0.132.0 (Debian 12; x86_64)", false),
            ("sdk/0.99.0 (Debian 12; x86_64)", false),
        ] {
            assert_eq!(
                check_version(user_agent).is_ok(),
                is_accepted,
                "{user_agent}"
            );
        }
    }
}
