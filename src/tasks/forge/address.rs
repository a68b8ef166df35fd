//! Where a remote's URL leads. It does no I/O.

use std::net::IpAddr;

use super::options::Forge;

const GITHUB: &str = "github.com";

/// A repository on a server. It has nothing of a login that the URL may have had.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub(super) scheme: Scheme,
    /// It is in lower case, and in brackets if it is an IPv6 address.
    pub(super) host: String,
    port: Option<u16>,
    /// The folder that a server has its pages in, such as `/git`. It is usually empty.
    prefix: String,
    pub(super) owner: String,
    pub(super) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    Http,
    Https,
    Ssh,
}

impl Address {
    /// It is `None` for a URL that no forge has, such as a folder's.
    pub(super) fn parse(url: &str) -> Option<Self> {
        let (scheme, (authority, path)) = match url.split_once("://") {
            Some(("http", rest)) => (Scheme::Http, rest.split_once('/')?),
            Some(("https", rest)) => (Scheme::Https, rest.split_once('/')?),
            Some(("ssh" | "git+ssh", rest)) => (Scheme::Ssh, rest.split_once('/')?),
            Some(_) => return None,
            None => (Scheme::Ssh, url.split_once(':')?),
        };
        let server = authority.rsplit('@').next()?;
        let (host, port) = match server.rsplit_once(':') {
            Some((host, port)) if !server.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (server, None),
        };
        let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let (name, owner) = (parts.pop()?, parts.pop()?);
        let is_plain = |text: &str, others: &str| {
            !text.starts_with('-')
                && text
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || others.contains(it))
        };
        let is_valid = !host.is_empty()
            && is_plain(host, "-._[:]")
            && is_plain(&path.replace('-', "_"), "._/");
        is_valid.then(|| Self {
            scheme,
            host: host.to_ascii_lowercase(),
            // The port of SSH says nothing of the pages.
            port: port.filter(|_| scheme != Scheme::Ssh),
            prefix: parts.iter().flat_map(|part| ["/", part]).collect(),
            owner: owner.to_owned(),
            name: name.strip_suffix(".git").unwrap_or(name).to_owned(),
        })
    }

    /// It is the same for the SSH and the HTTPS form of a URL.
    pub(super) fn key(&self) -> String {
        let host = self.host_of_github().unwrap_or(&self.host);
        format!("{host}/{}/{}", self.owner, self.name).to_ascii_lowercase()
    }

    /// The name by which `gh` knows the host, if that is one of GitHub's own.
    pub(super) fn host_of_github(&self) -> Option<&str> {
        match self.host.as_str() {
            GITHUB | "ssh.github.com" | "www.github.com" => Some(GITHUB),
            host => host.ends_with(".ghe.com").then_some(host),
        }
    }

    pub(super) fn host_and_port(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.clone(),
        }
    }

    pub(super) fn is_loopback(&self) -> bool {
        let address = self.host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    /// The URL that the paths of that forge's API go behind.
    pub(super) fn root_of_api(&self, forge: Forge) -> String {
        let scheme = if self.scheme == Scheme::Http {
            "http"
        } else {
            "https"
        };
        let pages = format!("{scheme}://{}{}", self.host_and_port(), self.prefix);
        match (forge, self.host_of_github()) {
            (Forge::GitHub, Some(host)) => format!("https://api.{host}"),
            (Forge::GitHub, None) => format!("{pages}/api/v3"),
            (Forge::Gitea, _) => format!("{pages}/api/v1"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_url_leads_to_its_own_host_and_keeps_no_login() {
        for (url, forge, root, key) in [
            (
                "git@github.com:O/r.git",
                Forge::GitHub,
                "https://api.github.com",
                "github.com/o/r",
            ),
            (
                "ssh://git@ssh.github.com:443/o/r",
                Forge::GitHub,
                "https://api.github.com",
                "github.com/o/r",
            ),
            (
                "https://me:a@b@GitHub.com/o/r.js/",
                Forge::GitHub,
                "https://api.github.com",
                "github.com/o/r.js",
            ),
            (
                "https://acme.ghe.com/o/r",
                Forge::GitHub,
                "https://api.acme.ghe.com",
                "acme.ghe.com/o/r",
            ),
            (
                "https://github.com@a.test/o/r",
                Forge::GitHub,
                "https://a.test/api/v3",
                "a.test/o/r",
            ),
            (
                "https://a.test:8443/git/o/r.git",
                Forge::Gitea,
                "https://a.test:8443/git/api/v1",
                "a.test/o/r",
            ),
            (
                "ssh://git@a.test:2222/o/r.git",
                Forge::Gitea,
                "https://a.test/api/v1",
                "a.test/o/r",
            ),
            (
                "http://[::1]:3000/o/r",
                Forge::Gitea,
                "http://[::1]:3000/api/v1",
                "[::1]/o/r",
            ),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!(
                (address.root_of_api(forge).as_str(), address.key().as_str()),
                (root, key)
            );
        }
        for url in [
            "../o/r.git",
            "/a:b/o/r",
            "file:///o/r",
            "git://a.test/o/r",
            "a.test:r",
            "https://a.test/o/r?x",
        ] {
            assert_eq!(Address::parse(url), None, "{url}");
        }
    }

    #[test]
    fn a_name_that_only_looks_like_github_or_loopback_is_neither() {
        for host in [
            "github.com.a.test",
            "notgithub.com",
            "ghe.com",
            "127.0.0.1.a.test",
            "localhost.a.test",
        ] {
            let address = Address::parse(&format!("http://{host}/o/r")).unwrap();
            assert_eq!(
                (address.host_of_github(), address.is_loopback()),
                (None, false)
            );
        }
    }
}
