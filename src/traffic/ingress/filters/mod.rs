//! What a route's rules make of one request: its URL, its CORS headers, its cookie. No I/O.

mod cors;
mod sticky;
mod url;

use std::net::IpAddr;

pub use self::cors::{cors_headers, is_preflight};
pub use self::sticky::Preference;
use super::message::Request;

/// A request, with what has been worked out about it.
pub struct Facts<'a> {
    pub request: &'a Request<'a>,
    pub host: &'a str,
    /// Decoded.
    pub path: &'a str,
    pub user: IpAddr,
    pub is_secure: bool,
}

#[cfg(test)]
mod tests;
