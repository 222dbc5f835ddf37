//! Passing a caller's request on to another server, and that server's reply back.
//!
//! Nothing that says who the caller is travels, and two connections are joined only once the server has agreed to the
//! upgrade: otherwise the caller could send requests of its own down a connection that is ours.

use flotilla_api::error::ApiError;
use http::header::{CONNECTION, LOCATION, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
/// A browser cannot set headers on a WebSocket, so it offers its token as a subprotocol.
const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// The caller's headers, without those about itself or its connection.
pub fn passing(theirs: &HeaderMap) -> HeaderMap {
    let passes = |name: &str| {
        !["x-remote-", "x-forwarded-", "impersonate-", "proxy-"].iter().any(|prefix| name.starts_with(prefix))
            && !["authorization", "content-length", "expect", "host", "sec-websocket-protocol"].contains(&name)
            && !["forwarded", "x-real-ip"].contains(&name)
            && !HOP_BY_HOP.contains(&name)
    };
    let kept = theirs.iter().filter(|(name, _)| passes(name.as_str()));
    let mut headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();

    let offers = theirs.get_all(SEC_WEBSOCKET_PROTOCOL).into_iter().filter_map(|line| line.to_str().ok());
    let offers = offers.flat_map(|line| line.split(',')).map(str::trim);
    let offers = Vec::from_iter(offers.filter(|offer| !offer.starts_with(TOKEN_PROTOCOL))).join(", ");
    if let Some(offers) = HeaderValue::try_from(offers).ok().filter(|offers| !offers.is_empty()) {
        headers.insert(SEC_WEBSOCKET_PROTOCOL, offers);
    }
    headers
}

/// Adds one part of an identity.
pub fn identify(headers: &mut HeaderMap, name: &str, text: &str) -> Result<(), ApiError> {
    // HTTP drops the spaces around a value, which would make it someone else's name.
    let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim() == text);
    let header = HeaderName::try_from(name).ok().zip(value);
    let (name, value) =
        header.ok_or_else(|| ApiError::forbidden("this identity cannot be passed on in HTTP headers"))?;
    headers.append(name, value);
    Ok(())
}

/// If the caller asks for an upgrade, asks for the same in `headers`, and returns the caller's connection.
pub fn repeat_upgrade(head: &Parts, headers: &mut HeaderMap) -> Option<OnUpgrade> {
    let (protocol, caller) = head.headers.get(UPGRADE).zip(head.extensions.get::<OnUpgrade>())?;
    name_upgrade(headers, protocol.clone());
    Some(caller.clone())
}

pub fn name_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(UPGRADE, protocol);
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
}

/// In the extensions of a reply: the caller's connection and the server's, which are still to be [`join`]ed.
#[derive(Clone)]
pub struct Upgraded(pub OnUpgrade, pub OnUpgrade);

/// Readies the reply of `server` for the caller.
pub fn conclude<B>(reply: &mut Response<B>, caller: Option<OnUpgrade>, server: &str) -> Result<(), ApiError> {
    let unwanted = |what| Err(ApiError::new(502, "InternalError", format!("{server} sent {what}")));
    match (reply.status(), caller) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(caller)) => {
            let both = Upgraded(caller, hyper::upgrade::on(&mut *reply));
            reply.extensions_mut().insert(both);
        }
        (StatusCode::SWITCHING_PROTOCOLS, None) => return unwanted("an upgrade that nobody asked for"),
        // The caller would follow it with its credentials.
        (code, _) if code.is_redirection() && reply.headers().contains_key(LOCATION) => return unwanted("a redirect"),
        _ => HOP_BY_HOP.iter().for_each(|name| drop(reply.headers_mut().remove(*name))),
    }
    Ok(())
}

/// Copies both ways until the connections end.
pub async fn join(caller: OnUpgrade, server: OnUpgrade) {
    if let Ok((caller, server)) = futures::future::try_join(caller, server).await
        && let Err(error) = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(server)).await
    {
        tracing::debug!(%error, "an upgraded connection ended");
    }
}
