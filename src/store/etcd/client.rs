//! The connection to etcd: several endpoints, of which one is in use until it fails.
//!
//! Every call has a deadline. A call that changes data moves on to the next endpoint only if it
//! was never sent.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Response, Status, Streaming};

use super::EtcdOptions;
use super::wire::kv_client::KvClient;
use super::wire::lease_client::LeaseClient;
use super::wire::watch_client::WatchClient;
use super::wire::*;
use crate::store::StoreError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than etcd's own limit of 7 s, whose error says more.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Short enough to try another endpoint before a lease runs out.
const LEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// etcd hangs up on clients that ping more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Client {
    endpoints: Vec<(String, Channel)>,
    current: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    Freely,
    IfUnsent,
}

impl Client {
    pub fn new(options: &EtcdOptions) -> anyhow::Result<Self> {
        ensure!(!options.servers.is_empty(), "--etcd-servers names no server");
        let tls = tls(options)?;
        let connect = |url: &String| {
            let endpoint =
                endpoint(url.trim(), tls.as_ref()).with_context(|| format!("cannot use {url:?} in --etcd-servers"))?;
            Ok((url.clone(), endpoint.connect_lazy()))
        };
        let endpoints = options.servers.iter().map(connect).collect::<anyhow::Result<_>>()?;
        Ok(Self { endpoints, current: AtomicUsize::new(0) })
    }

    pub async fn write(&self, request: TxnRequest) -> Result<TxnResponse, StoreError> {
        self.transact(Repeat::IfUnsent, request).await
    }

    /// Reads single keys at one linearizable revision.
    pub async fn read(&self, keys: &[&bytes::Bytes]) -> Result<TxnResponse, StoreError> {
        let success = keys.iter().copied().map(Operation::get).collect();
        self.transact(Repeat::Freely, TxnRequest { success, ..TxnRequest::default() }).await
    }

    async fn transact(&self, repeat: Repeat, txn: TxnRequest) -> Result<TxnResponse, StoreError> {
        self.call(repeat, CALL_TIMEOUT, |channel| {
            let request = led(txn.clone());
            async move { KvClient::new(channel).txn(request).await }
        })
        .await
    }

    pub async fn range(&self, range: &RangeRequest) -> Result<RangeResponse, StoreError> {
        self.call(Repeat::Freely, 6 * CALL_TIMEOUT, |channel| async move {
            let mut kv = KvClient::new(channel).max_decoding_message_size(usize::MAX);
            kv.range(led(range.clone())).await
        })
        .await
    }

    pub async fn compact(&self, revision: u64) -> Result<(), StoreError> {
        self.call(Repeat::Freely, CALL_TIMEOUT, |channel| async move {
            match KvClient::new(channel).compact(led(CompactionRequest { revision })).await {
                // Another replica has been there first.
                Err(status) if status.code() == Code::OutOfRange => Ok(Response::new(())),
                reply => Ok(reply?.map(drop)),
            }
        })
        .await
    }

    pub async fn watch(&self, create: &watch_request::Create) -> Result<Streaming<WatchResponse>, StoreError> {
        self.call(Repeat::Freely, CALL_TIMEOUT, |channel| async move {
            let request = WatchRequest { create: Some(create.clone()) };
            let requests = stream::iter([request]).chain(stream::pending());
            let mut client = WatchClient::new(channel).max_decoding_message_size(usize::MAX);
            client.watch(led(requests)).await
        })
        .await
    }

    pub async fn grant(&self, ttl: Duration) -> Result<LeaseState, StoreError> {
        self.call(Repeat::Freely, CALL_TIMEOUT, |channel| async move {
            let request = led(LeaseGrantRequest { ttl: ttl.as_secs() });
            LeaseClient::new(channel).lease_grant(request).await
        })
        .await
    }

    /// Whether the lease is still alive.
    pub async fn renew(&self, id: i64) -> Result<bool, StoreError> {
        self.call(Repeat::Freely, LEASE_TIMEOUT, |channel| async move {
            let request = led(stream::iter([LeaseId { id }]));
            let mut replies = LeaseClient::new(channel).lease_keep_alive(request).await?.into_inner();
            let lease = replies.message().await?.ok_or_else(|| Status::unavailable("no reply"))?;
            // Reading to the end spares the connection a reset stream.
            replies.message().await?;
            Ok(Response::new(lease.ttl > 0))
        })
        .await
    }

    pub async fn revoke(&self, id: i64) -> Result<(), StoreError> {
        self.call(Repeat::Freely, LEASE_TIMEOUT, |channel| async move {
            Ok(LeaseClient::new(channel).lease_revoke(led(LeaseId { id })).await?.map(drop))
        })
        .await
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        repeat: Repeat,
        timeout: Duration,
        send: impl Fn(Channel) -> F,
    ) -> Result<T, StoreError> {
        let (first, count) = (self.current.load(Relaxed), self.endpoints.len());
        let mut failures = Vec::new();
        for index in (first..first + count).map(|index| index % count) {
            let (url, channel) = &self.endpoints[index];
            let status = match tokio::time::timeout(timeout, send(channel.clone())).await {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded(format!("no answer within {timeout:?}")),
            };
            if let Some(refusal) = refusal(&status) {
                return Err(refusal);
            }
            self.current.compare_exchange(index, (index + 1) % count, Relaxed, Relaxed).ok();
            failures.push(format!("etcd at {url}: {}", describe(&status)));
            if repeat == Repeat::IfUnsent && !was_unsent(&status) {
                break;
            }
        }
        Err(StoreError::Unavailable(failures.join("; ")))
    }
}

/// The deepest cause, since the layers above it say only "transport error".
pub fn describe(status: &Status) -> String {
    causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// The errors that every endpoint would give.
fn refusal(status: &Status) -> Option<StoreError> {
    let says = |text| status.message().contains(text);
    if says("database space exceeded") {
        Some(StoreError::Full)
    } else if says("request is too large") || says("larger than max") {
        Some(StoreError::TooLarge)
    } else {
        None
    }
}

fn was_unsent(status: &Status) -> bool {
    status.message() == "etcdserver: no leader"
        || causes(status).any(|cause| {
            cause.is::<tonic::ConnectError>() || cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
        })
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}

/// Asks a member that is cut off from its cluster to fail the call rather than let it hang.
fn led<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

fn endpoint(url: &str, tls: Option<&ClientTlsConfig>) -> anyhow::Result<Endpoint> {
    let url = match tls {
        _ if url.contains("://") => url.to_owned(),
        Some(_) => format!("https://{url}"),
        None => format!("http://{url}"),
    };
    let endpoint = Endpoint::from_shared(url)
        .context("write it like https://10.0.0.11:2379")?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("https"), Some(tls)) => {
            // tonic would take the brackets of an IPv6 address as part of the name.
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let tls = tls.clone().domain_name(host);
            endpoint.tls_config(tls).context("check --etcd-cafile, --etcd-certfile and --etcd-keyfile")
        }
        (Some("https"), None) => bail!("https needs --etcd-cafile"),
        (Some("http"), Some(_)) => bail!("with --etcd-cafile it must start with https://"),
        _ => bail!("it must start with https:// or http://"),
    }
}

fn tls(options: &EtcdOptions) -> anyhow::Result<Option<ClientTlsConfig>> {
    let read = |flag: &str, path: &PathBuf| {
        let shown = path.display();
        let pem = fs::read(path).with_context(|| format!("cannot read {flag} {shown}"))?;
        let pem = String::from_utf8_lossy(&pem).replace('\u{feff}', "");
        ensure!(pem.contains("-----BEGIN "), "{flag} {shown} is not a PEM file");
        Ok(pem)
    };
    let identity = match (&options.cert_file, &options.key_file) {
        (Some(cert), Some(key)) => {
            Some(Identity::from_pem(read("--etcd-certfile", cert)?, read("--etcd-keyfile", key)?))
        }
        (None, None) => None,
        _ => bail!("--etcd-certfile and --etcd-keyfile must be given together"),
    };
    let Some(ca) = &options.ca_file else {
        ensure!(identity.is_none(), "--etcd-certfile needs --etcd-cafile");
        return Ok(None);
    };
    let ca = Certificate::from_pem(read("--etcd-cafile", ca)?);
    let tls = ClientTlsConfig::new().ca_certificate(ca).timeout(CONNECT_TIMEOUT).assume_http2(true);
    Ok(Some(identity.into_iter().fold(tls, ClientTlsConfig::identity)))
}
