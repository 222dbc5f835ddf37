//! The names in certificates: whom one stands for, and where a server can be reached.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use rustls::pki_types::DnsName;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Name;

/// Whom a certificate names, as Kubernetes reads it: the common name is the user, the organizations are the groups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub user: String,
    pub groups: Vec<String>,
}

impl Subject {
    /// `None` if a name is not text. Signing and authentication share this function, so they cannot read one
    /// subject in two ways.
    pub fn of(name: &X509Name) -> Option<Self> {
        let user = name.iter_common_name().last().map_or(Ok(""), |user| user.as_str()).ok()?.to_owned();
        let groups = name.iter_organization().map(|group| group.as_str().map(str::to_owned));
        Some(Self { user, groups: groups.collect::<Result<_, _>>().ok()? })
    }
}

/// A name or an address under which the server can be reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AltName {
    Dns(String),
    Ip(IpAddr),
}

impl FromStr for AltName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(address) = text.parse() {
            return Ok(Self::Ip(address));
        }
        match DnsName::try_from(text.strip_prefix("*.").unwrap_or(text)) {
            Ok(_) => Ok(Self::Dns(text.trim_end_matches('.').to_ascii_lowercase())),
            Err(_) => Err("expected a DNS name or an IP address, with no scheme or port".into()),
        }
    }
}

impl fmt::Display for AltName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

pub(super) fn alt_names(cert: &X509Certificate) -> BTreeSet<AltName> {
    let extension = cert.subject_alternative_name().ok().flatten();
    let names = extension.iter().flat_map(|extension| &extension.value.general_names);
    names
        .filter_map(|name| match *name {
            GeneralName::DNSName(name) => Some(AltName::Dns(name.to_owned())),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(AltName::Ip)
            }
            _ => None,
        })
        .collect()
}

/// `https://HOST[:PORT]`, as a kubeconfig names a server.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerUrl {
    pub host: AltName,
    port: Option<u16>,
}

impl From<SocketAddr> for ServerUrl {
    fn from(address: SocketAddr) -> Self {
        Self { host: AltName::Ip(address.ip()), port: Some(address.port()) }
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let authority = text.strip_prefix("https://")?.trim_end_matches('/');
            let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
                Some((host, port)) => (host, Some(port.parse().ok()?)),
                None => (authority, None),
            };
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let host = bracketed.or(Some(host).filter(|host| !host.contains([':', '*'])))?;
            Some(Self { host: host.parse().ok()?, port })
        };
        parse().ok_or("expected a URL such as https://hub.example.com:32443, with no path")
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            AltName::Ip(IpAddr::V6(address)) => write!(f, "https://[{address}]")?,
            host => write!(f, "https://{host}")?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

/// This machine's name, or `""`.
pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_scheme_or_port() {
        for text in ["https://hub.example", "hub.example:443", "10.0.0.1:443", "10.0.0.256", "", "a b", "*"] {
            assert!(text.parse::<AltName>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_is_https_with_a_host_and_nothing_after_its_port() {
        for text in ["https://hub.example", "https://10.0.0.1:32443", "https://[::1]:443", "https://[fd00::1]"] {
            assert_eq!(format!("{text}/").parse::<ServerUrl>().unwrap().to_string(), text);
        }
        for text in
            ["hub.example:443", "http://hub.example", "https://a/b", "https://a:b", "https://::1", "https://*.a"]
        {
            assert!(text.parse::<ServerUrl>().is_err(), "{text}");
        }
    }
}
