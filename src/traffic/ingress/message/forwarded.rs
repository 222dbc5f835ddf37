//! What a back end is told about the client. Only a trusted proxy's own word on that is passed on.

use std::net::IpAddr;

use super::Request;
use super::fields::Kind;

const FOR: &str = "X-Forwarded-For";
const PROTO: &str = "X-Forwarded-Proto";

/// The other end of a connection.
pub struct Client {
    pub address: String,
    is_tls: bool,
    is_trusted: bool,
}

impl Client {
    pub fn new(address: IpAddr, is_tls: bool, is_trusted: bool) -> Self {
        Self { address: address.to_string(), is_tls, is_trusted }
    }

    /// Whether the user's own connection has TLS.
    pub fn is_secure(&self, request: &Request) -> bool {
        let claim = if self.is_trusted { request.header(PROTO) } else { None };
        claim.map_or(self.is_tls, |scheme| scheme.eq_ignore_ascii_case(b"https"))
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
            } else if self.is_trusted {
                emit(header.name, header.value);
            }
        }
        let mut user = self.address.as_bytes();
        if let Some(last) = chain.last().and_then(|line| line.rsplit(|byte| *byte == b',').next()) {
            chain.push(std::mem::replace(&mut user, last.trim_ascii()));
            emit(FOR, &chain.join(&b", "[..]));
        } else {
            emit(FOR, user);
        }
        let (scheme, port) = if self.is_secure(request) { ("https", "443") } else { ("http", "80") };
        for (name, value) in [
            (PROTO, scheme.as_bytes()),
            ("X-Forwarded-Host", request.authority.as_bytes()),
            ("X-Forwarded-Port", request.host_and_port().1.unwrap_or(port).as_bytes()),
            ("X-Real-IP", user),
        ] {
            if !self.is_trusted || request.fields.end_to_end().all(|header| !header.name.eq_ignore_ascii_case(name)) {
                emit(name, value);
            }
        }
    }
}

fn is_claim(name: &str) -> bool {
    name.get(..12).is_some_and(|start| start.eq_ignore_ascii_case("x-forwarded-"))
        || name.eq_ignore_ascii_case("x-real-ip")
        || name.eq_ignore_ascii_case("forwarded")
}

/// Many frameworks read `_` as `-`.
fn is_disguised(name: &str) -> bool {
    name.contains('_') && {
        let name = name.replace('_', "-");
        is_claim(&name) || Kind::of(&name) != Kind::Other
    }
}
