//! What the two ends of a pull cluster's tunnel agree on.
//!
//! The agent upgrades a connection to the hub, and the roles swap: on it the hub is an HTTP/2 client, and the agent the
//! server. Each CONNECT stream carries one HTTP/1.1 exchange with the member, so that exec can upgrade as it does anywhere.

use std::time::Duration;

use flotilla_api::error::ApiError;
use http::{HeaderValue, Request, StatusCode};
use hyper::upgrade::OnUpgrade;

use super::{Client, REQUEST_TIMEOUT, relay, within};

pub const PROTOCOL: HeaderValue = HeaderValue::from_static("flotilla-tunnel/1");

/// Well within the idle limits of balancers and NATs.
pub const PING_EVERY: Duration = Duration::from_secs(10);
pub const PING_TIMEOUT: Duration = Duration::from_secs(20);

pub const MAX_STREAMS: u32 = 1000;
/// What one stream may have in flight.
pub const STREAM_WINDOW: u32 = 512 << 10;
/// Room for every stream at once, so that a caller who stops reading holds up no other.
pub const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS;

impl Client {
    /// Has the server at `path` switch a connection to [`PROTOCOL`].
    pub async fn open_tunnel(&self, path: &str) -> Result<OnUpgrade, ApiError> {
        let mut request = Request::post(path);
        request.headers_mut().into_iter().for_each(|headers| relay::name_upgrade(headers, PROTOCOL));
        let reply = within(REQUEST_TIMEOUT, self.open(request, Vec::new())).await?;
        match reply.status() {
            StatusCode::SWITCHING_PROTOCOLS => Ok(hyper::upgrade::on(reply)),
            code => Err(ApiError::new(502, "BadGateway", format!("the reply was {code}, and not an upgrade"))),
        }
    }
}
