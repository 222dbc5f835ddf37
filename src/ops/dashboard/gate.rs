//! Who may read the dashboard: a page of its own origin that has traded a link's token for the key.
//!
//! Loopback is open to every local user and to every page in the browser. So the token travels in a link's fragment,
//! which is never sent or logged, and the key in a header: a cookie would go to every other port of this host too.

use std::net::SocketAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use parking_lot::Mutex;

pub struct Gate {
    address: SocketAddr,
    /// The one token that has not been spent.
    token: Mutex<String>,
    key: String,
}

impl Gate {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, token: Mutex::new(secret()), key: secret() }
    }

    pub fn link(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token.lock())
    }

    /// Trades the token for the key. A new token takes its place.
    pub fn redeem(&self, headers: &HeaderMap) -> Option<&str> {
        let mut token = self.token.lock();
        bears(headers, &token).then(|| {
            *token = secret();
            self.key.as_str()
        })
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        bears(headers, &self.key)
    }
}

/// Any other name may be someone's DNS record for 127.0.0.1. The port is free, since a tunnel may have another.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| !host.as_str().contains('@') && ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()))
}

/// Whether the browser says that another origin asks, which may be another port of this host.
pub fn is_foreign(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(|host| host.as_bytes());
    headers.get(ORIGIN).is_some_and(|origin| host.is_none() || origin.as_bytes().strip_prefix(b"http://") != host)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin")
}

fn bears(headers: &HeaderMap, secret: &str) -> bool {
    let offered = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    offered.is_some_and(|offered| verify_slices_are_equal(offered, secret.as_bytes()).is_ok())
}

fn secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())
}
