//! Decides who may use the page.
//!
//! Any web site can make a browser send requests to loopback, and can have its own name resolve to that. The token
//! is in the path, since a cookie would go to every other port too.

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use sha2::{Digest, Sha256};

use crate::ErrorKind;

const LOOPBACK_NAMES: [&str; 2] = ["127.0.0.1", "localhost"];

pub(super) fn random_token() -> crate::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|cause| {
        crate::Error::new(
            ErrorKind::Spawn,
            format!("cannot make a random token: {cause}"),
        )
    })?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Why a request is refused, if it is.
pub(super) fn objection(path: &str, headers: &HeaderMap, token: &str) -> Option<&'static str> {
    let host = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    // The port may be any, as a tunnel may lead here from another.
    let (name, port) = host.split_once(':').unwrap_or((host, "80"));
    if !LOOPBACK_NAMES.contains(&name) || port.parse::<u16>().is_err() {
        return Some("This page answers only as 127.0.0.1 or localhost.");
    }
    if headers
        .get_all(ORIGIN)
        .iter()
        .any(|origin| *origin != format!("http://{host}"))
    {
        return Some("This page answers no other site.");
    }
    // Hashes are compared, so that the time which that takes tells nothing of the token.
    let given = path.split('/').nth(1).unwrap_or_default();
    (Sha256::digest(given) != Sha256::digest(token))
        .then_some("This link is not valid. Use the one that the server has printed.")
}
