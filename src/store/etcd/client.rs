//! The connection to etcd: several endpoints, of which one is in use until it fails.
//!
//! Every call has a deadline. A call that changes data moves on to the next endpoint only if it
//! was never sent.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::RwLock;
use tokio::time::Instant;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use super::EtcdOptions;
use super::endpoints::{Credentials, Endpoints};
use super::failure::{describe, is_compacted, is_election, refusal, was_unsent};
use super::wire::kv_client::KvClient;
use super::wire::lease_client::LeaseClient;
use super::wire::maintenance_client::MaintenanceClient;
use super::wire::watch_client::WatchClient;
use super::wire::*;
use crate::{EtcdMember, StoreError};

/// Longer than etcd's own limit of 7 s, whose error says more.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Short enough to try another endpoint before a lease runs out.
const LEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// A member is passed over if a caller has given up on it after so long.
const PATIENCE: Duration = Duration::from_secs(1);
const START_TIMEOUT: Duration = Duration::from_secs(20);
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Client {
    options: EtcdOptions,
    endpoints: RwLock<Endpoints>,
    current: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    Freely,
    IfUnsent,
}

/// A call that has no answer yet. Health probes give up before the deadline, and an unready replica gets no other calls.
struct Pending<'a> {
    client: &'a Client,
    index: usize,
    since: Option<Instant>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= PATIENCE) {
            self.client.pass_over(self.index);
        }
    }
}

impl Client {
    pub fn new(options: &EtcdOptions) -> anyhow::Result<Self> {
        let endpoints = RwLock::new(Endpoints::new(&options.servers, Credentials::read(options)?)?);
        Ok(Self { options: options.clone(), endpoints, current: AtomicUsize::new(0) })
    }

    /// Takes up renewed TLS files. Files that are caught half-way through a renewal are left for the next time.
    pub fn reload_credentials(&self) {
        if let Ok(credentials) = Credentials::read(&self.options)
            && credentials != self.endpoints.read().credentials
            && let Ok(endpoints) = Endpoints::new(&self.options.servers, credentials)
        {
            *self.endpoints.write() = endpoints;
            tracing::info!("reloaded the TLS files for etcd");
        }
    }

    /// The number of the endpoint in use.
    pub fn current(&self) -> usize {
        self.current.load(Relaxed)
    }

    /// Gives an etcd that is starting beside us time to listen and to elect. Any other fault is for the next call to report.
    pub async fn await_start(&self, probe: &(Bytes, Bytes)) {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
        let mut has_warned = false;
        while let Err(StoreError::Unavailable(why)) = self.read(probe).await
            && (why.contains("Connection refused") || is_election(&why))
            && began.elapsed() < START_TIMEOUT
        {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("waiting up to {START_TIMEOUT:?} for etcd to start: {why}");
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
    }

    pub async fn write(&self, txn: TxnRequest) -> Result<TxnResponse, StoreError> {
        self.call(Repeat::IfUnsent, CALL_TIMEOUT, |channel| {
            let request = led(txn.clone());
            async move { KvClient::new(channel).txn(request).await }
        })
        .await
    }

    /// With no condition. Returns the revision at which the key went, if it was there.
    pub async fn delete(&self, key: &Bytes) -> Result<Option<u64>, StoreError> {
        let reply = self.call(Repeat::IfUnsent, CALL_TIMEOUT, |channel| {
            let request = led(DeleteRequest { key: key.clone(), range_end: Bytes::new() });
            async move { KvClient::new(channel).delete_range(request).await }
        });
        reply.await.map(|reply| reply.header.filter(|_| reply.deleted > 0).map(|header| header.revision))
    }

    /// Reads a few small keys at one linearizable revision. Not with a transaction: once it is full, etcd 3.4 refuses
    /// even one that only reads, and raises its alarm again.
    pub async fn read(&self, range: &(Bytes, Bytes)) -> Result<RangeResponse, StoreError> {
        let send = |channel| async move { KvClient::new(channel).range(led(RangeRequest::of(range))).await };
        // In an election a member can lose its question to the leader, and then holds all reads for 5 s or more.
        if self.options.servers.len() > 1 {
            let began = Instant::now();
            match self.call(Repeat::Freely, PATIENCE, send).await {
                Err(StoreError::Unavailable(_)) if began.elapsed() >= PATIENCE => {}
                reply => return reply,
            }
        }
        self.call(Repeat::Freely, CALL_TIMEOUT, send).await
    }

    /// `None` if the revision asked for has been compacted.
    pub async fn page(&self, range: &RangeRequest) -> Result<Option<RangeResponse>, StoreError> {
        self.call(Repeat::Freely, 6 * CALL_TIMEOUT, |channel| async move {
            let mut kv = KvClient::new(channel).max_decoding_message_size(usize::MAX);
            match kv.range(led(range.clone())).await {
                Err(status) if is_compacted(&status) => Ok(Response::new(None)),
                reply => Ok(reply?.map(Some)),
            }
        })
        .await
    }

    pub async fn compact(&self, revision: u64) -> Result<(), StoreError> {
        self.call(Repeat::Freely, CALL_TIMEOUT, |channel| async move {
            match KvClient::new(channel).compact(led(CompactionRequest { revision })).await {
                // Another replica has been there first.
                Err(status) if is_compacted(&status) => Ok(Response::new(())),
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

    /// Whether a second or more has passed since the lease was renewed.
    pub async fn is_overdue(&self, id: i64) -> Result<bool, StoreError> {
        self.call(Repeat::Freely, LEASE_TIMEOUT, |channel| async move {
            let reply = LeaseClient::new(channel).lease_time_to_live(led(LeaseId { id })).await?;
            // What is left is rounded down.
            Ok(reply.map(|age| age.granted_ttl - age.ttl > 1))
        })
        .await
    }

    /// Whether the member in use has a leader. Unlike its status, its list of members does not wait for the disk.
    pub async fn has_quorum(&self) -> bool {
        let channel = self.endpoints.read().channels[self.current()].clone();
        cluster_client::ClusterClient::new(channel).member_list(led(Empty {})).await.is_ok()
    }

    pub async fn revoke(&self, id: i64) -> Result<(), StoreError> {
        self.call(Repeat::Freely, LEASE_TIMEOUT, |channel| async move {
            Ok(LeaseClient::new(channel).lease_revoke(led(LeaseId { id })).await?.map(drop))
        })
        .await
    }

    /// Whether etcd has raised its alarm for space. Any member knows.
    pub async fn is_full(&self) -> bool {
        let channel = self.endpoints.read().channels[self.current()].clone();
        member(channel).await.is_ok_and(|member| member.errors.iter().any(|error| error.contains("NOSPACE")))
    }

    /// What each endpoint says about itself.
    pub async fn members(&self) -> BTreeMap<String, Result<EtcdMember, String>> {
        let channels = self.endpoints.read().channels.clone();
        let members = futures::future::join_all(channels.into_iter().map(member)).await;
        self.options.servers.iter().cloned().zip(members).collect()
    }

    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        repeat: Repeat,
        timeout: Duration,
        send: impl Fn(Channel) -> F,
    ) -> Result<T, StoreError> {
        let (first, count) = (self.current(), self.options.servers.len());
        let mut failures = Vec::new();
        for index in (first..first + count).map(|index| index % count) {
            let (url, channel) = (&self.options.servers[index], self.endpoints.read().channels[index].clone());
            let mut pending = Pending { client: self, index, since: Some(Instant::now()) };
            let reply = tokio::time::timeout(timeout, send(channel)).await;
            pending.since.take();
            let status = match reply {
                Ok(Ok(response)) => {
                    if index != first {
                        self.current.store(index, Relaxed);
                    }
                    return Ok(response.into_inner());
                }
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded(format!("no answer within {timeout:?}")),
            };
            if let Some(refusal) = refusal(&status) {
                return Err(refusal);
            }
            // An election is no fault of this member, and the next may be the very one whose silence caused it.
            if !is_election(status.message()) {
                self.pass_over(index);
            }
            self.reload_credentials();
            failures.push(format!("etcd at {url}: {}", describe(&status)));
            if repeat == Repeat::IfUnsent && !was_unsent(&status) {
                break;
            }
        }
        Err(StoreError::Unavailable(failures.join("; ")))
    }

    fn pass_over(&self, index: usize) {
        self.current.compare_exchange(index, (index + 1) % self.options.servers.len(), Relaxed, Relaxed).ok();
    }
}

async fn member(channel: Channel) -> Result<EtcdMember, String> {
    let reply = tokio::time::timeout(STATUS_TIMEOUT, MaintenanceClient::new(channel).status(Empty {})).await;
    let reply = reply.map_err(|_| format!("no answer within {STATUS_TIMEOUT:?}"))?;
    let StatusResponse { header, version, db_size, leader, errors, .. } =
        reply.map_err(|status| describe(&status))?.into_inner();
    let leads = header.is_some_and(|header| header.member_id == leader);
    Ok(EtcdMember { version, bytes: db_size, leads, errors })
}

/// Asks a member that is cut off from its cluster to fail the call rather than let it hang.
pub(super) fn led<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}
