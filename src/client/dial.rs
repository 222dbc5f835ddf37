//! The ways to a server: over TCP with keep-alives, directly or through a proxy, and then TLS.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use http::header::PROXY_AUTHORIZATION;
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::sign::CertifiedKey;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use super::Config;
use super::tls::{self, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// So that a quiet watch or exec ends within a minute of its server vanishing.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;

/// To a server, or to a proxy that may itself speak TLS.
pub type Link = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Stream = MaybeHttpsStream<Link>;
pub type Connector<S = Stream> = BoxCloneSyncService<Uri, S, BoxError>;

/// The same way to a server, twice.
pub(super) struct Connectors {
    pub http1: Connector,
    /// It offers HTTP/2 as well.
    pub either: Connector,
}

pub(super) fn connectors(
    config: &Config,
    identity: Option<CertifiedKey>,
    proxy_headers: &BTreeMap<String, String>,
) -> Result<Connectors> {
    let tls = tls::client_config(trust(config, &config.cluster_url), identity.clone())?;
    let route = route(config, identity, proxy_headers)?;
    let builder = || {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = &config.tls_server_name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
        }
        anyhow::Ok(builder)
    };
    let http1 = timed(builder()?.enable_http1().wrap_connector(route.clone()));
    Ok(Connectors { http1, either: timed(builder()?.enable_all_versions().wrap_connector(route)) })
}

fn timed(connector: HttpsConnector<Connector<Link>>) -> Connector {
    Connector::new(service_fn(move |server| {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, connector.clone().oneshot(server));
        connecting.map(|outcome| outcome.unwrap_or_else(|_| Err("the connection timed out".into())))
    }))
}

/// For gRPC over TLS. tonic's own takes no settings of ours, so it is given an `http` URL and this does the rest.
pub fn grpc_connector(tls: ClientConfig) -> Connector<Link> {
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2().wrap_connector(tcp());
    Connector::new(connector.map_request(|server: Uri| {
        let mut parts = server.into_parts();
        parts.scheme = Some(Scheme::HTTPS);
        Uri::from_parts(parts).unwrap_or_default()
    }))
}

/// The certificates that a server shows, unverified. The connection carries nothing else.
pub async fn shown_certificates(server: &Config) -> Result<Vec<Vec<u8>>> {
    let tls = HttpsConnectorBuilder::new().with_tls_config(tls::client_config(Trust::Anyone, None)?);
    let connector = tls.https_or_http().enable_http1().wrap_connector(route(server, None, &BTreeMap::new())?);
    match connector.oneshot(server.cluster_url.clone()).await.map_err(|error| anyhow!(error))? {
        MaybeHttpsStream::Https(tls) => {
            Ok(tls.inner().get_ref().1.peer_certificates().unwrap_or_default().iter().map(|one| one.to_vec()).collect())
        }
        MaybeHttpsStream::Http(_) => bail!("its URL must begin with https://"),
    }
}

fn trust<'a>(config: &'a Config, url: &Uri) -> Trust<'a> {
    match &config.root_cert {
        _ if config.accept_invalid_certs => Trust::Anyone,
        Some(roots) => Trust::Only(roots),
        None if url.scheme() == Some(&Scheme::HTTPS) => Trust::System,
        None => Trust::Only(&[]),
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // It is shared out among a name's addresses, so that one which is silent leaves time for the next.
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT - Duration::from_millis(500)));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    tcp
}

/// `proxy_headers` go only to a proxy that `config` itself names.
fn route(
    config: &Config,
    identity: Option<CertifiedKey>,
    proxy_headers: &BTreeMap<String, String>,
) -> Result<Connector<Link>> {
    let Some(proxy) = config.proxy()? else {
        return Ok(Connector::new(tcp().map_response(Link::Http).map_err(Into::into)));
    };
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
    });
    if matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) {
        let socks = SocksV5::new(proxy, tcp());
        let socks = login.into_iter().fold(socks, |socks, [user, password]| socks.with_auth(user, password));
        return Ok(Connector::new(socks.map_response(Link::Http).map_err(Into::into)));
    }
    let mut headers = HeaderMap::new();
    if let Some(login) = login {
        headers.insert(PROXY_AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))).try_into()?);
    }
    for (name, values) in proxy_headers.iter().filter(|_| config.proxy_url.is_some()) {
        let name = HeaderName::try_from(name)?;
        headers.remove(&name);
        // As in Karmada, commas part the values of one header.
        for value in values.split(',') {
            headers.append(&name, HeaderValue::try_from(value.trim())?);
        }
    }
    let tls = HttpsConnectorBuilder::new().with_tls_config(tls::client_config(trust(config, &proxy), identity)?);
    let tunnel = Tunnel::new(proxy, tls.https_or_http().enable_http1().wrap_connector(tcp())).with_headers(headers);
    Ok(Connector::new(tunnel.map_err(Into::into)))
}
