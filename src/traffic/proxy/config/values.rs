//! The config file's scalars, each parsed into a type that cannot hold a bad one.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use http::uri::PathAndQuery;
use ipnet::IpNet;
use jiff::SignedDuration;
use rustls::pki_types::DnsName;
use serde::de::{Deserialize, Deserializer, Error};
use serde_saphyr::Spanned;

/// Parses the scalar as text, whatever YAML would take it for.
macro_rules! deserialize_with_parse {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = Spanned::<String>::deserialize(from)?.value;
                Self::parse(text.trim()).map_err(|problem| D::Error::custom(format!("{text:?} {problem}")))
            }
        }
    )*};
}
deserialize_with_parse!(Name, Time, Listen, Endpoint, Network, HostPattern, UrlPath);

/// Safe in a log line and in a metric's label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub String);

impl Name {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let name = (is_plain && (1..=63).contains(&text.len())).then(|| Self(text.into()));
        name.ok_or("is not a name: use up to 63 letters, digits, '-', '_' and '.'")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Time(pub Duration);

impl Time {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let time: SignedDuration = text.parse().map_err(|_| "is not a time: write it like 500ms, 5s, 10m or 24h")?;
        let allowed = SignedDuration::from_millis(1)..=SignedDuration::from_hours(8760);
        allowed.contains(&time).then(|| Self(time.unsigned_abs())).ok_or("must be from 1ms to 8760h")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Listen(pub SocketAddr);

impl Listen {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let port = text.strip_prefix("*:").or(text.strip_prefix(':')).unwrap_or(text).parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::UNSPECIFIED, port).into()).or_else(|_| text.parse()).ok();
        let listen = address.filter(|address: &SocketAddr| address.port() != 0).map(Self);
        listen.ok_or("is not an address to listen on: write it like 443, 192.0.2.1:443 or \"[::]:443\"")
    }

    /// Whether a connection to `address` is sure to arrive here.
    pub fn covers(self, address: SocketAddr) -> bool {
        let is_local = address.ip().is_loopback() || address.ip().is_unspecified();
        let same_kind = self.0.port() == address.port() && self.0.is_ipv4() == address.is_ipv4();
        self.0 == address || (same_kind && self.0.ip().is_unspecified() && is_local)
    }
}

/// A server's `HOST:PORT`, with every address that the host had when the file was read.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub host: String,
    pub addresses: Vec<SocketAddr>,
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once(':').filter(|(host, port)| {
            let is_host = text.parse::<SocketAddr>().is_ok() || DnsName::try_from(*host).is_ok();
            is_host && port.parse::<u16>().is_ok_and(|port| port != 0)
        });
        let (host, _) = parts.ok_or("is not a server's address: write HOST:PORT, with no scheme")?;
        let mut addresses =
            Vec::from_iter(text.to_socket_addrs().map_err(|error| format!("cannot be looked up: {error}"))?);
        addresses.sort();
        addresses.dedup();
        Ok(Self { host: host.trim_matches(['[', ']']).into(), addresses })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Network(pub IpNet);

impl Network {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "is not an IP address, or a network such as 192.0.2.0/24")
    }
}

/// A host name in lower case, or `*.` and a domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern(pub String);

impl HostPattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let name = DnsName::try_from(text.strip_prefix("*.").unwrap_or(text));
        name.map_err(|_| "is not a host name, or a pattern such as \"*.example.com\"")?;
        Ok(Self(text.trim_end_matches('.').to_ascii_lowercase()))
    }
}

#[derive(Clone, Debug)]
pub struct UrlPath(pub PathAndQuery);

impl UrlPath {
    fn parse(text: &str) -> Result<Self, &'static str> {
        text.parse().ok().filter(|_| text.starts_with('/')).map(Self).ok_or("is not a path such as /readyz")
    }
}
