//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` as Go reads them, so that whatever kubectl reaches is reached the same way.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use http::Uri;
use ipnet::IpNet;

pub(super) fn from_environment(server: &Uri) -> Result<Option<Uri>> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let read = |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|it| !it.is_empty());
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let (port, exempt) = (server.port_u16().unwrap_or(usual_port), read("NO_PROXY").unwrap_or_default().to_lowercase());
    let is_direct = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || exempt.split(',').any(|entry| exempts(entry.trim(), &host, port));
    let Some(proxy) = read(name).filter(|_| !is_direct) else { return Ok(None) };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // It is not quoted, as it may hold a password.
    url.parse().map(Some).map_err(|_| anyhow!("{name} is not a URL"))
}

/// An entry is `*`, a network, an address, a domain with its subdomains, or `.domain` for those alone. The last three
/// may have a port.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let with_port = entry.rsplit_once(':').filter(|(name, _)| !name.contains(':') || name.ends_with(']'));
    let (name, its_port) = with_port.unwrap_or((entry, ""));
    let fits =
        match (name.trim_matches(['[', ']']).parse::<IpAddr>(), name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Ok(listed), _) => address == Some(listed),
            _ if address.is_some() || name.is_empty() => false,
            (_, Some(parent)) => host.ends_with(&format!(".{parent}")),
            (_, None) => host == name || host.ends_with(&format!(".{name}")),
        };
    entry == "*" || fits && (its_port.is_empty() || its_port.parse() == Ok(port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_reached_directly_where_go_would() {
        for (server, exempt, is_proxied) in [
            ("https://api.corp.io", "", true),
            ("http://api.corp.io", "", false),
            ("https://127.0.0.2:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost", "", false),
            ("https://api.corp.io", "a.io,, ", true),
            ("https://api.corp.io", "a.io, CORP.io,", false),
            ("https://api.corp.io", "orp.io", true),
            ("https://corp.io", ".corp.io,*.corp.io", true),
            ("https://api.corp.io", "*.corp.io", false),
            ("https://api.corp.io", "corp.io:6443", true),
            ("https://api.corp.io", "corp.io:443", false),
            ("https://10.1.2.3", "10.0.0.0/8", false),
            ("https://10.1.2.3", "2.3,10.1.2.4", true),
            ("https://[fd00::1]:1", "[fd00::1]:1", false),
            ("https://[fd00::1]:1", "fd00:0::1", false),
            ("https://10.1.2.3", "a.io,*", false),
        ] {
            let variable = |name: &str| match name {
                "HTTPS_PROXY" => Some(String::new()),
                "https_proxy" => Some("gate:3128".into()),
                "NO_PROXY" => Some(exempt.into()),
                _ => None,
            };
            let proxy = choose(&server.parse().unwrap(), variable).unwrap().map(|url| url.to_string());
            assert_eq!(proxy.as_deref(), is_proxied.then_some("http://gate:3128/"), "{server} {exempt}");
        }
    }
}
