//! What joins an agent to its member and to the hub, with the faults of a watch on either side.
//!
//! Events come late, come again from an earlier point, or are lost until the watch ends with 410.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use flotilla_agent::estimator::Follower;
use flotilla_agent::{Agent, Hub, Thresholds};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::ClusterStatus;
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, WORK_FINALIZER, WORKS, execution_namespace};
use flotilla_client::Client;
use flotilla_controllers::Context;
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::flows::MEMBERS;
use super::fuse::Fuse;
use super::model::Model;

/// The longest that an event is held up.
const STALENESS_MILLIS: u64 = 3000;

/// All that is outside the hub.
pub struct World {
    pub model: Mutex<Model>,
    pub fuse: Fuse,
    /// Rung when the model may have changed.
    pub bell: watch::Sender<()>,
    pub dice: Mutex<StdRng>,
    pub has_faulty_watches: bool,
    pub watch_faults: AtomicUsize,
}

type Works = Mutex<HashMap<Arc<str>, Arc<Object>>>;
type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

impl World {
    /// Runs a member's agent, which hears of its Works as one in pull mode does: in order, and perhaps late.
    pub async fn run_agent(self: Arc<Self>, context: Arc<Context>, member: usize) {
        let (world, name, queue) = (self.clone(), MEMBERS[member], Queue::new("agent"));
        let client = Client::from_fn(move |request| world.clone().answer(member, request));
        let (sender, mut changes) = mpsc::unbounded_channel();
        let (namespace, works) = (execution_namespace(name), Arc::<Works>::default());
        let _observer = context.registry.cache().observe(move |change| {
            if change.key().collection == WORKS && *change.key().namespace == *namespace {
                sender.send((Instant::now(), change.clone())).ok();
            }
        });
        let mut listed = changes.len();
        let feed = async {
            while let Some((at, change)) = changes.recv().await {
                match listed.checked_sub(1) {
                    Some(left) => listed = left,
                    None => sleep_until(at + self.staleness()).await,
                }
                let name = change.key().name.clone();
                let held = works.lock().remove(&name);
                let newest =
                    change.new.clone().and_then(|new| held.into_iter().chain([new]).max_by_key(|it| it.revision));
                works.lock().extend(newest.map(|work| (name.clone(), work)));
                if !change.is_only_status() || self.strikes() {
                    queue.add(name);
                }
            }
        };
        let hub = Lagging { registry: context.registry.clone(), cluster: name, works: works.clone() };
        let inventory = Follower::start(name, client.clone());
        let agent = Agent::new(hub, client, context.interpreter.clone(), inventory, queue.clone());
        let at_once = Thresholds { success: Duration::ZERO, failure: Duration::ZERO };
        tokio::join!(feed, agent.with_thresholds(at_once).run());
    }

    async fn answer(self: Arc<Self>, member: usize, request: Request<Bytes>) -> Result<Response<Body>, ApiError> {
        // So that the seed decides which member is the first to answer.
        let latency = self.dice.lock().random_range(1..20);
        sleep(Duration::from_millis(latency)).await;
        if self.fuse.is_blown() || self.model.lock().is_down[member] {
            return Err(ApiError::unavailable("no answer"));
        }
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or(""));
        if query.contains("watch=true") {
            let version = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion=")).unwrap();
            return Ok(reply(200, self.watch(member, path.into(), Model::position_after(version.parse().unwrap()))));
        }
        let outcome = if request.method() == Method::GET {
            self.model.lock().read(member, path, query)
        } else {
            let body = serde_json::from_slice(request.body()).unwrap();
            let outcome = self.model.lock().write(member, request.method(), path, body);
            self.bell.send_replace(());
            outcome.inspect(|_| self.fuse.count(None))
        };
        let (code, body) = outcome.map_or_else(|code| (code, refusal(code)), |body| (200, body));
        Ok(reply(code, stream::iter([body]).boxed()))
    }

    fn watch(self: Arc<Self>, member: usize, collection: String, start: usize) -> BoxStream<'static, Value> {
        let (sender, mut events) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let (mut bell, mut position, mut furthest) = (self.bell.subscribe(), start, start);
            while !sender.is_closed() {
                if position == self.model.lock().log.len() {
                    bell.changed().await.unwrap();
                    sleep(self.staleness()).await;
                    continue;
                }
                let event = self.model.lock().watch_event(member, &collection, position);
                let is_new = position == furthest;
                position += 1;
                furthest = furthest.max(position);
                let Some(event) = event else { continue };
                if is_new && self.strikes() {
                    sleep(self.staleness()).await;
                    return drop(sender.send(json!({"type": "ERROR", "object": refusal(410)})));
                }
                sender.send(event).ok();
                if is_new && self.strikes() {
                    position = self.dice.lock().random_range(start..position);
                }
                // So that the agent may act on an old event before it has the next.
                if !is_new {
                    sleep(Duration::from_millis(50)).await;
                }
            }
        });
        stream::poll_fn(move |context| events.poll_recv(context)).boxed()
    }

    fn staleness(&self) -> Duration {
        let is_stale = self.strikes();
        Duration::from_millis(if is_stale { self.dice.lock().random_range(0..STALENESS_MILLIS) } else { 0 })
    }

    fn strikes(&self) -> bool {
        let strikes = self.has_faulty_watches && self.dice.lock().random_bool(0.2);
        self.watch_faults.fetch_add(strikes.into(), Relaxed);
        strikes
    }
}

fn reply(code: u16, lines: BoxStream<'static, Value>) -> Response<Body> {
    let frames = lines.map(|line| Ok(Frame::data(Bytes::from(format!("{line}\n")))));
    Response::builder().status(code).body(StreamBody::new(frames.boxed())).unwrap()
}

fn refusal(code: u16) -> Value {
    let reason = match code {
        404 => "NotFound",
        409 => "Conflict",
        _ => "Expired",
    };
    json!({"kind": "Status", "code": code, "reason": reason, "message": reason})
}

struct Lagging {
    registry: Registry,
    cluster: &'static str,
    works: Arc<Works>,
}

impl Hub for Lagging {
    fn id(&self) -> &str {
        "hub"
    }

    fn cluster(&self) -> Option<Arc<Object>> {
        self.registry.cache().get(&CLUSTERS.key("", self.cluster))
    }

    fn work(&self, name: &str) -> Option<Arc<Object>> {
        self.works.lock().get(name).cloned()
    }

    fn works(&self) -> Vec<Arc<Object>> {
        self.works.lock().values().cloned().collect()
    }

    async fn report_cluster(&self, cluster: &Arc<Object>, status: ClusterStatus) -> Result<(), ApiError> {
        self.registry.edit(cluster, |new| new.set(&["status"], json!(status))).await.map(drop)
    }

    /// As in pull mode, the answer takes the place of the version that it replaced.
    async fn report_work(&self, work: &Arc<Object>, status: WorkStatus) -> Result<(), ApiError> {
        let new = self.registry.edit(work, |new| new.set(&["status"], json!(status))).await?;
        if let Some(held) = self.works.lock().get_mut(&work.key.name).filter(|held| held.revision == work.revision) {
            *held = new;
        }
        Ok(())
    }

    async fn release_work(&self, work: &Arc<Object>) -> Result<(), ApiError> {
        self.registry.set_finalizer(work, WORK_FINALIZER, false).await.map(drop)
    }
}
