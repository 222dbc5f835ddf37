//! Clients with a way of their own to the server: over TCP with keep-alives, through a proxy, or through a function.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceBuilder, service_fn};

use super::replicas::Replicas;
use super::{CONNECT_TIMEOUT, Client, PRODUCT, unusable};
use crate::api::error::ApiError;

/// So that a quiet watch or exec ends within a minute of its server vanishing.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;
/// The largest piece of a reply. A relay whose caller stops reading holds several, and hyper's own are 400 KiB.
const READ_BYTES: usize = 64 << 10;

impl Client {
    /// `proxy_headers` go to an HTTP proxy in `config`, and never to the server.
    pub fn dialing(mut config: kube::Config, proxy_headers: &BTreeMap<String, String>) -> Result<Self, ApiError> {
        // kube's own constructor does this, and its TLS set-up counts on it.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        config.headers.push((USER_AGENT, PRODUCT));
        dial(&config, proxy_headers).map(Self::single).map_err(|error| unusable(&config.cluster_url, &*error))
    }

    /// One whose requests `answer` answers. An error from it counts as no answer.
    pub fn from_fn<F, B>(answer: impl Fn(Request<Bytes>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Result<Response<B>, ApiError>> + Send + 'static,
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let service = service_fn(move |request: Request<Body>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.map_err(ApiError::internal)?;
                let answered = answer(Request::from_parts(head, body));
                answered.await
            }
        });
        Self::single(kube::Client::new(service, "default"))
    }

    fn single(client: kube::Client) -> Self {
        Self(Arc::new(Replicas { clients: vec![client], current: AtomicUsize::new(0) }))
    }
}

fn dial(config: &kube::Config, proxy_headers: &BTreeMap<String, String>) -> Result<kube::Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    let Some(proxy) = config.proxy_url.clone() else { return over(tcp, config) };
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
    });
    if proxy.scheme_str() == Some("socks5") {
        let socks = SocksV5::new(proxy, tcp);
        return over(login.into_iter().fold(socks, |socks, [user, password]| socks.with_auth(user, password)), config);
    }
    let mut headers = HeaderMap::new();
    if let Some(login) = login {
        headers.insert(PROXY_AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))).try_into()?);
    }
    for (name, values) in proxy_headers {
        let name = HeaderName::try_from(name)?;
        headers.remove(&name);
        // As in Karmada, commas part the values of one header.
        for value in values.split(',') {
            headers.append(&name, HeaderValue::try_from(value.trim())?);
        }
    }
    let mut trust = config.clone();
    trust.tls_server_name = None;
    over(Tunnel::new(proxy, trust.rustls_https_connector_with_connector(tcp)?).with_headers(headers), config)
}

fn over<C>(connector: C, config: &kube::Config) -> Result<kube::Client, BoxError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: std::error::Error + Send + Sync + 'static,
{
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(connector)?);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let pool: hyper_util::client::legacy::Client<_, Body> =
        hyper_util::client::legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(READ_BYTES)
            .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}
