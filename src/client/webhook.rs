//! HTTPS to an [`Endpoint`]. Connections are kept for each name and CA, and redirects are not followed.
//!
//! `address` is where the endpoint's Service leads. Without one, its name is left to DNS.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flotilla_api::codec;
use flotilla_api::extension::endpoint::Endpoint;
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;
use serde_json::Value;

use super::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 64 << 20;
/// Pools are not told when their endpoint goes, so at this many they are all dropped.
const MAX_POOLS: usize = 256;

type Pool = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;
type Credential = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);
type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
pub struct Client {
    credential: Option<Box<dyn Fn() -> Credential + Send + Sync>>,
    pools: Mutex<HashMap<Trust, Pool>>,
}

/// What the server's certificate is held to.
#[derive(PartialEq, Eq, Hash)]
struct Trust {
    name: String,
    ca_bundle: String,
    insecure: bool,
}

impl Client {
    /// One that shows a certificate, which is asked for at each new endpoint.
    pub fn with_credential(credential: impl Fn() -> Credential + Send + Sync + 'static) -> Self {
        Self { credential: Some(Box::new(credential)), ..Self::default() }
    }

    /// Makes later requests connect anew, with the certificate of that time.
    pub fn disconnect(&self) {
        self.pools.lock().clear();
    }

    /// Posts a review to a webhook, and returns its reply.
    pub async fn post(
        &self,
        address: Option<String>,
        endpoint: &Endpoint,
        review: &Value,
        limit: Duration,
    ) -> Result<Value, String> {
        let url = endpoint.url.parse::<Uri>().unwrap_or_default();
        let path = endpoint.service.as_ref().map_or(url.path(), |service| &service.path);
        let request = Request::post(format!("/{}?timeout={}s", path.trim_start_matches('/'), limit.as_secs()))
            .header(CONTENT_TYPE, "application/json")
            .body(review.to_string().into());
        self.fetch(address, endpoint, request.map_err(|error| error.to_string())?, limit).await
    }

    /// Sends a request whose reply is JSON.
    pub async fn fetch(
        &self,
        address: Option<String>,
        endpoint: &Endpoint,
        mut request: Request<Bytes>,
        limit: Duration,
    ) -> Result<Value, String> {
        request.headers_mut().insert(ACCEPT, http::HeaderValue::from_static("application/json"));
        let exchange = async {
            let response = self.send(address, endpoint, request).await?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()));
            }
            let body = Limited::new(response.into_body(), MAX_REPLY).collect().await.map_err(explain)?;
            codec::decode("", &body.to_bytes()).map(|decoded| decoded.value).map_err(|error| error.message)
        };
        tokio::time::timeout(limit, exchange)
            .await
            .map_err(|_| format!("it did not answer in {} s", limit.as_secs()))?
    }

    /// Of the request's URI, only the path and the query count.
    pub async fn send(
        &self,
        address: Option<String>,
        endpoint: &Endpoint,
        request: Request<Bytes>,
    ) -> Result<Response<Incoming>, String> {
        self.try_send(address, endpoint, request.map(Full::new)).await.map_err(explain)
    }

    async fn try_send(
        &self,
        address: Option<String>,
        endpoint: &Endpoint,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, Failure> {
        let (name, address) = match &endpoint.service {
            Some(service) => {
                let name = format!("{}.{}.svc", service.name, service.namespace);
                request.headers_mut().insert(HOST, format!("{name}:{}", service.port).try_into()?);
                let address = address.unwrap_or_else(|| format!("{name}:{}", service.port));
                (name, address)
            }
            None => {
                let authority = endpoint.url.parse::<Uri>()?.into_parts().authority.ok_or("its URL has no host")?;
                (authority.host().trim_matches(['[', ']']).to_owned(), authority.to_string())
            }
        };
        let path = request.uri().path_and_query().ok_or("the request has no path")?.clone();
        *request.uri_mut() = Uri::builder().scheme("https").authority(address).path_and_query(path).build()?;
        let trust = Trust { name, ca_bundle: endpoint.ca_bundle.clone(), insecure: endpoint.insecure_skip_tls_verify };
        let pool = self.pool(trust)?;
        Ok(pool.request(request).await?)
    }

    fn pool(&self, trust: Trust) -> Result<Pool, Failure> {
        if let Some(pool) = self.pools.lock().get(&trust) {
            return Ok(pool.clone());
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls(&trust)?)
            .https_only()
            .with_server_name_resolver(FixedServerNameResolver::new(ServerName::try_from(trust.name.clone())?))
            .enable_http1()
            .wrap_connector(tcp);
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector);
        let mut pools = self.pools.lock();
        if pools.len() >= MAX_POOLS {
            pools.clear();
        }
        Ok(pools.entry(trust).or_insert(pool).clone())
    }

    fn tls(&self, trust: &Trust) -> Result<rustls::ClientConfig, Failure> {
        let roots = tls::certificates(&BASE64_STANDARD.decode(&trust.ca_bundle)?);
        let trusted = match &roots {
            _ if trust.insecure => tls::Trust::Anyone,
            Some(roots) => tls::Trust::Only(roots),
            None if trust.ca_bundle.is_empty() => tls::Trust::System,
            None => return Err("its caBundle holds no PEM certificate".into()),
        };
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let shown = self.credential.as_ref().map(|credential| credential());
        let identity = shown.map(|(chain, key)| CertifiedKey::from_der(chain, key, &provider)).transpose()?;
        Ok(tls::client_config(trusted, identity)?)
    }
}

/// hyper's own message is only "client error"; the causes say what happened.
fn explain(error: Failure) -> String {
    format!("{:#}", anyhow::Error::from_boxed(error))
}
