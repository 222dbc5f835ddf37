//! The ways to a server: over TCP with keep-alives, through a proxy, or through a function.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flotilla_api::error::ApiError;
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use kube::client::{Body, ConfigExt};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceExt, service_fn};

use super::failure::causes;
use super::pool::pooled;
use super::replicas::Replicas;
use super::{Client, Identity};

const PRODUCT: HeaderValue = HeaderValue::from_static(concat!("flotilla/", env!("CARGO_PKG_VERSION")));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// So that a quiet watch or exec ends within a minute of its server vanishing.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;

impl Client {
    pub fn new(config: kube::Config) -> Result<Self, ApiError> {
        Self::across(vec![config])
    }

    /// For the replicas of one hub, as [`load_replicas`](crate::load_replicas) gives them. It moves on to the next
    /// when one fails.
    pub fn across(configs: Vec<kube::Config>) -> Result<Self, ApiError> {
        if configs.is_empty() {
            return Err(ApiError::internal("a client needs a server"));
        }
        let clients = configs.into_iter().map(|config| connect(config, &BTreeMap::new(), None));
        Ok(Self::of(clients.collect::<Result<_, _>>()?))
    }

    /// One that talks only to the cluster with `identity`. `proxy_headers` go to an HTTP proxy in `config`, and never
    /// to the server.
    pub fn for_member(
        config: kube::Config,
        proxy_headers: &BTreeMap<String, String>,
        identity: Arc<Identity>,
    ) -> Result<Self, ApiError> {
        let client = connect(config, proxy_headers, Some(identity.clone()))?;
        Ok(Self { identity: Some(identity), ..Self::of(vec![client]) })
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
        Self::of(vec![kube::Client::new(service, "default")])
    }

    pub(super) fn of(clients: Vec<kube::Client>) -> Self {
        Self { replicas: Arc::new(Replicas { clients, current: AtomicUsize::new(0) }), identity: None, pace: None }
    }
}

fn connect(
    mut config: kube::Config,
    proxy_headers: &BTreeMap<String, String>,
    identity: Option<Arc<Identity>>,
) -> Result<kube::Client, ApiError> {
    // kube's own constructor does this, and its TLS set-up counts on it.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    config.headers.push((USER_AGENT, PRODUCT));
    dial(&config, proxy_headers, identity).map_err(|error| {
        ApiError::bad_request(format!("the credentials for {} cannot be used: {}", config.cluster_url, causes(&*error)))
    })
}

fn dial(
    config: &kube::Config,
    proxy_headers: &BTreeMap<String, String>,
    identity: Option<Arc<Identity>>,
) -> Result<kube::Client, BoxError> {
    match route(config, proxy_headers)? {
        Route::Direct(connector) => over(connector, config, identity),
        Route::Socks(connector) => over(connector, config, identity),
        Route::Tunnel(connector) => over(connector, config, identity),
    }
}

/// The certificates that a server shows, unverified. The connection carries nothing else.
pub async fn shown_certificates(server: &kube::Config) -> Result<Vec<Vec<u8>>, BoxError> {
    let mut trusting = kube::Config::new(server.cluster_url.clone());
    (trusting.accept_invalid_certs, trusting.root_cert) = (true, Some(Vec::new()));
    match route(server, &BTreeMap::new())? {
        Route::Direct(connector) => handshake(connector, &trusting).await,
        Route::Socks(connector) => handshake(connector, &trusting).await,
        Route::Tunnel(connector) => handshake(connector, &trusting).await,
    }
}

async fn handshake<C>(connector: C, config: &kube::Config) -> Result<Vec<Vec<u8>>, BoxError>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send + 'static>,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    match config.rustls_https_connector_with_connector(connector)?.oneshot(config.cluster_url.clone()).await? {
        MaybeHttpsStream::Https(tls) => {
            Ok(tls.inner().get_ref().1.peer_certificates().unwrap_or_default().iter().map(|one| one.to_vec()).collect())
        }
        MaybeHttpsStream::Http(_) => Err("its URL must begin with https://".into()),
    }
}

enum Route {
    Direct(HttpConnector),
    Socks(SocksV5<HttpConnector>),
    Tunnel(Tunnel<HttpsConnector<HttpConnector>>),
}

fn route(config: &kube::Config, proxy_headers: &BTreeMap<String, String>) -> Result<Route, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    let Some(proxy) = config.proxy_url.clone() else { return Ok(Route::Direct(tcp)) };
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
    });
    if matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) {
        let socks = SocksV5::new(proxy, tcp);
        let socks = login.into_iter().fold(socks, |socks, [user, password]| socks.with_auth(user, password));
        return Ok(Route::Socks(socks));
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
    Ok(Route::Tunnel(Tunnel::new(proxy, trust.rustls_https_connector_with_connector(tcp)?).with_headers(headers)))
}

fn over<C>(connector: C, config: &kube::Config, identity: Option<Arc<Identity>>) -> Result<kube::Client, BoxError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: std::error::Error + Send + Sync + 'static,
{
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(connector)?);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    pooled(connector, config, identity)
}
