//! What a back end is told about the client. Only a trusted proxy's own word on that is passed on.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::Request;
use super::fields::Kind;

const FOR: &str = "X-Forwarded-For";
const REAL_IP: &str = "X-Real-IP";
const PROTO: &str = "X-Forwarded-Proto";

/// The other end of a connection.
pub struct Client {
    pub address: String,
    ip: IpAddr,
    is_tls: bool,
    is_trusted: bool,
    /// Empty unless it is one of them.
    proxies: Vec<IpNet>,
}

impl Client {
    pub fn new(address: IpAddr, is_tls: bool, trusted: &[IpNet]) -> Self {
        let is_trusted = trusted.iter().any(|network| network.contains(&address));
        Self {
            address: address.to_string(),
            ip: address,
            is_tls,
            is_trusted,
            proxies: if is_trusted { trusted.into() } else { Vec::new() },
        }
    }

    /// Whether the user's own connection has TLS.
    pub fn is_secure(&self, request: &Request) -> bool {
        let claim = if self.is_trusted { request.header(PROTO) } else { None };
        claim.map_or(self.is_tls, |scheme| scheme.eq_ignore_ascii_case(b"https"))
    }

    /// Each proxy adds whom it heard from, so the first that is not ours is the last that can be believed.
    pub fn user(&self, request: &Request) -> IpAddr {
        let mut user = self.ip;
        if self.is_trusted {
            let lines = Vec::from_iter(request.headers(FOR));
            for hop in lines.iter().flat_map(|line| line.split(|byte| *byte == b',')).rev() {
                let Some(address) = str::from_utf8(hop).ok().and_then(address_in) else { break };
                user = address;
                if !self.proxies.iter().any(|network| network.contains(&address)) {
                    break;
                }
            }
        }
        user
    }

    /// Gives `emit` every header for the back end, other than the host and the framing.
    pub fn forward(&self, request: &Request, mut emit: impl FnMut(&str, &[u8])) {
        let mut chain = Vec::new();
        for header in request.fields.end_to_end() {
            if !is_claim(header.name) {
                if !is_disguised(header.name) {
                    emit(header.name, header.value);
                }
            } else if self.is_trusted && header.name.eq_ignore_ascii_case(FOR) {
                chain.push(header.value);
            } else if self.is_trusted && !is_passed_on_unchecked(header.name) {
                emit(header.name, header.value);
            }
        }
        let other = Some(self.user(request)).filter(|user| *user != self.ip).map(|user| user.to_string());
        let user = other.as_ref().unwrap_or(&self.address).as_bytes();
        if chain.is_empty() {
            emit(FOR, self.address.as_bytes());
        } else {
            chain.push(self.address.as_bytes());
            emit(FOR, &chain.join(&b", "[..]));
        }
        let (scheme, port) = if self.is_secure(request) { ("https", "443") } else { ("http", "80") };
        for (name, value) in [
            (PROTO, scheme.as_bytes()),
            ("X-Forwarded-Host", request.authority.as_bytes()),
            ("X-Forwarded-Port", request.host_and_port().1.unwrap_or(port).as_bytes()),
        ] {
            if !self.is_trusted || request.fields.end_to_end().all(|header| !header.name.eq_ignore_ascii_case(name)) {
                emit(name, value);
            }
        }
        emit(REAL_IP, user);
    }
}

/// Azure's balancers add the port.
fn address_in(hop: &str) -> Option<IpAddr> {
    let address = hop.trim().parse().or_else(|_| hop.trim().parse::<SocketAddr>().map(|it| it.ip()));
    address.ok().map(|address| address.to_canonical())
}

/// The clouds' balancers do not write these, so what arrives is the client's own.
fn is_passed_on_unchecked(name: &str) -> bool {
    let is = |known: &str| name.eq_ignore_ascii_case(known);
    is(REAL_IP)
        || is("forwarded")
        || is("x-scheme")
        || is("x-original-forwarded-for")
        || starts_with(name, "ssl-client-")
}

/// Back ends that have stood behind ingress-nginx believe its headers too.
fn is_claim(name: &str) -> bool {
    starts_with(name, "x-forwarded-") || is_passed_on_unchecked(name)
}

fn starts_with(name: &str, start: &str) -> bool {
    name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
}

/// Many frameworks read `_` as `-`.
fn is_disguised(name: &str) -> bool {
    name.contains('_') && {
        let name = name.replace('_', "-");
        is_claim(&name) || Kind::of(&name) != Kind::Other
    }
}
