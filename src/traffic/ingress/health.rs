//! Which endpoints and clusters to pass over. Workers report what they meet, and probes find out the rest.
//!
//! What has failed comes back only when a probe has reached it, so no user's request pays for that. One silent endpoint
//! sets its whole cluster aside, until anything there answers.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use super::Snapshot;
use crate::backends::Group;
use crate::proxy::sockets::is_local;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A route may allow minutes, which would keep all others waiting for the verdict.
const LONGEST_PROBE: Duration = Duration::from_secs(5);
/// How many of a cluster's endpoints are probed at once: of the Service that met the silence, and again of any.
const WITNESSES: usize = 8;
const MAX_PROBES: usize = 256;

#[derive(Clone, Default)]
pub struct Shunned {
    pub endpoints: HashMap<SocketAddr, Failure>,
    /// With whether its probes have all met silence. Until then it is only suspected.
    clusters: HashMap<Arc<str>, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// Its host is there.
    Refused,
    Silent,
}

pub struct Health {
    shunned: watch::Sender<Shunned>,
    /// When each was last probed for a slow answer.
    doubted: Mutex<HashMap<SocketAddr, Instant>>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    probes: Semaphore,
    runtime: Handle,
}

/// An endpoint, and the time that its route gives it to take a connection.
#[derive(Clone, Copy)]
pub struct Patient {
    pub address: SocketAddr,
    pub limit: Duration,
}

impl Shunned {
    pub fn has(&self, group: &Group, address: SocketAddr) -> bool {
        self.endpoints.contains_key(&address) || self.clusters.contains_key(&group.cluster)
    }

    /// A session is not moved on a suspicion.
    pub fn surely_has(&self, group: &Group, address: SocketAddr) -> bool {
        self.endpoints.contains_key(&address) || self.clusters.get(&group.cluster) == Some(&true)
    }
}

impl Failure {
    /// `None` if it is this machine's.
    pub fn of(error: &std::io::Error) -> Option<Self> {
        match error.kind() {
            _ if is_local(error) => None,
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Some(Self::Refused),
            _ => Some(Self::Silent),
        }
    }
}

impl Health {
    /// Its probes run on the caller's runtime.
    pub fn new(snapshots: watch::Receiver<Arc<Snapshot>>) -> Arc<Self> {
        let (shunned, probes) = (watch::Sender::default(), Semaphore::new(MAX_PROBES));
        Arc::new(Self { shunned, doubted: Mutex::default(), snapshots, probes, runtime: Handle::current() })
    }

    pub fn subscribe(&self) -> watch::Receiver<Shunned> {
        self.shunned.subscribe()
    }

    pub fn failed(self: &Arc<Self>, patient: Patient, failure: Failure) {
        if !self.shun(patient, failure) || failure == Failure::Refused {
            return;
        }
        let snapshot = self.snapshots.borrow().clone();
        let group = snapshot.directory.groups().find(|group| group.addresses.contains(&patient.address));
        let Some(group) = group.filter(|group| !group.cluster.is_empty()) else { return };
        let suspect = |shunned: &mut Shunned| {
            let is_new = !shunned.clusters.contains_key(&group.cluster);
            shunned.clusters.entry(group.cluster.clone()).or_default();
            is_new
        };
        if self.shunned.send_if_modified(suspect) {
            self.runtime.spawn(self.clone().watch_cluster(group.clone(), patient.limit));
        }
    }

    /// For one that is slow to answer on a connection that was open already, which says nothing of whether it is there.
    pub fn doubt(self: &Arc<Self>, patient: Patient) {
        let mut doubted = self.doubted.lock();
        if doubted.get(&patient.address).is_some_and(|time| time.elapsed() < LONGEST_PAUSE) {
            return;
        }
        doubted.retain(|_, time| time.elapsed() < LONGEST_PAUSE);
        doubted.insert(patient.address, Instant::now());
        let health = self.clone();
        self.runtime.spawn(async move {
            // One that refuses may be finishing its requests.
            if health.probe(patient).await == Err(Some(Failure::Silent)) {
                health.failed(patient, Failure::Silent);
            }
        });
    }

    /// Says whether that is news.
    fn shun(self: &Arc<Self>, patient: Patient, failure: Failure) -> bool {
        let mut before = None;
        self.shunned.send_if_modified(|shunned| {
            before = shunned.endpoints.insert(patient.address, failure);
            before != Some(failure)
        });
        if before.is_none() {
            self.runtime.spawn(self.clone().watch_endpoint(patient));
        }
        before != Some(failure)
    }

    async fn watch_endpoint(self: Arc<Self>, patient: Patient) {
        for pause in pauses() {
            tokio::time::sleep(pause).await;
            let is_listed =
                self.snapshots.borrow().directory.groups().any(|it| it.addresses.contains(&patient.address));
            if !is_listed || self.probe(patient).await.is_ok() {
                break;
            }
        }
        self.shunned.send_if_modified(|shunned| shunned.endpoints.remove(&patient.address).is_some());
    }

    async fn watch_cluster(self: Arc<Self>, group: Group, limit: Duration) {
        let (cluster, mut has_warned) = (&*group.cluster, false);
        let restore = || self.shunned.send_if_modified(|shunned| shunned.clusters.remove(cluster).is_some());
        for pause in pauses() {
            let (health, mut has_answered) = (&self, false);
            let probe = |address| async move { (address, health.probe(Patient { address, limit }).await) };
            let mut probes = FuturesUnordered::from_iter(self.witnesses(&group).into_iter().map(probe));
            if probes.is_empty() {
                restore();
                return;
            }
            while let Some((address, outcome)) = probes.next().await {
                if let Err(Some(failure)) = outcome {
                    self.shun(Patient { address, limit }, failure);
                }
                if matches!(outcome, Ok(()) | Err(Some(Failure::Refused))) && !has_answered {
                    has_answered = restore();
                }
            }
            if has_answered {
                if has_warned {
                    tracing::info!(cluster, "the cluster answers again");
                }
                return;
            }
            if !std::mem::replace(&mut has_warned, true) {
                self.shunned.send_if_modified(|shunned| shunned.clusters.insert(cluster.into(), true) != Some(true));
                tracing::warn!(cluster, "nothing in the cluster answers, so it gets only what has nowhere else to go");
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// From other Services too, or one that a firewall hides would set the cluster aside for all.
    fn witnesses(&self, own: &Group) -> HashSet<SocketAddr> {
        let (snapshot, random) = (self.snapshots.borrow().clone(), &mut rand::rng());
        let groups = Vec::from_iter(snapshot.directory.groups().filter(|group| group.cluster == own.cluster));
        let listed = || groups.iter().flat_map(|group| group.addresses.iter().copied());
        let mut witnesses =
            HashSet::from_iter(listed().filter(|it| own.addresses.contains(it)).sample(random, WITNESSES));
        let others = Vec::from_iter(groups.iter().filter_map(|group| group.addresses.iter().choose(random).copied()));
        witnesses.extend(others.into_iter().sample(random, WITNESSES));
        witnesses
    }

    async fn probe(&self, Patient { address, limit }: Patient) -> Result<(), Option<Failure>> {
        let _place = self.probes.acquire().await;
        let connected = tokio::time::timeout(limit.min(LONGEST_PROBE), TcpStream::connect(address))
            .await
            .map_err(|_| Failure::Silent)?;
        connected.map(drop).map_err(|error| Failure::of(&error))
    }
}

fn pauses() -> impl Iterator<Item = Duration> + Send {
    std::iter::successors(Some(FIRST_PAUSE), |pause| Some(LONGEST_PAUSE.min(*pause * 2)))
}
