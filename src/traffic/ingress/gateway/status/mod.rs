//! Writes the statuses that Gateway API asks for. Converged, it writes nothing.
//!
//! Each write is of a status that was just read, and only for the spec that was judged. One that does not stick, because
//! somebody disagrees or the CRD has no room for it, is made ever more rarely.

mod entries;
mod gateways;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_client::{Client, MERGE_PATCH, is_unreachable};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::watch;

pub use self::entries::{ANCESTORS, Entry, List, PARENTS, Shown, Siblings};
#[cfg(test)]
pub use self::gateways::FEATURES;
pub use self::gateways::{ClassStatus, GatewayStatus, GatewayVerdict, ListenerVerdict};
use super::Kinds;
use super::follow::{Followed, Name};
use super::spec::{Address, Class, Fault, Meta, RouteSpec, TlsPolicy, digest};

const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
/// Then it looks again, so that thousands of writes do not hold up the news of one more.
const BATCH: usize = 200;
const CONCURRENCY: usize = 8;
const FREE_TRIES: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Verdicts {
    pub class: Option<Arc<Class>>,
    pub gateways: Vec<GatewayVerdict>,
    /// Every one, since those that have left must lose their entries.
    pub routes: Vec<(Arc<RouteSpec>, Arc<[Entry]>)>,
    pub policies: Vec<(Arc<TlsPolicy>, Arc<[Entry]>)>,
    pub siblings: Siblings,
}

/// A condition, without its times.
#[derive(Clone, Copy, Hash)]
pub struct Finding<'a> {
    pub kind: &'a str,
    pub holds: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

pub struct Writer {
    hub: Client,
    kinds: Arc<Kinds>,
    addresses: Vec<Address>,
    /// The Gateways that may carry our addresses.
    served: BTreeSet<Name>,
    /// By a digest of the path.
    tries: HashMap<u64, Tries>,
}

struct Tries {
    news: u64,
    count: u32,
    last: Instant,
}

struct Write<'a> {
    path: String,
    meta: Meta,
    /// A digest of what is to be said.
    news: u64,
    status: Box<StatusOf<'a>>,
}

/// What to write in the object as it is now, if anything.
type StatusOf<'a> = dyn Fn(&Value) -> Option<Value> + Send + Sync + 'a;

impl Writer {
    pub fn new(hub: Client, kinds: Arc<Kinds>, addresses: Vec<Address>) -> Self {
        Self { hub, kinds, addresses, served: BTreeSet::new(), tries: HashMap::new() }
    }

    pub async fn run(mut self, mut verdicts: watch::Receiver<Arc<Verdicts>>) {
        let mut is_done = true;
        loop {
            tokio::select! {
                Ok(()) = verdicts.changed() => {}
                () = self.kinds.signals.status.notified() => {}
                () = tokio::time::sleep(RETRY), if !is_done || !self.tries.is_empty() => {}
            }
            tokio::time::sleep(PAUSE).await;
            let verdicts = verdicts.borrow_and_update().clone();
            is_done = self.turn(&verdicts).await;
        }
    }

    /// Whether there was nothing to write.
    async fn turn(&mut self, verdicts: &Verdicts) -> bool {
        self.tries.retain(|_, tries| tries.last.elapsed() < 2 * tries.wait() + Duration::from_mins(1));
        let (kinds, addresses) = (self.kinds.clone(), self.addresses.clone());
        let mut writes = Vec::from_iter(verdicts.class.as_ref().and_then(|class| for_class(&kinds, class)));
        writes.extend(verdicts.gateways.iter().filter_map(|verdict| for_gateway(&kinds, verdict, &addresses)));
        writes.extend(self.withdrawals(verdicts, &addresses));
        let siblings = &verdicts.siblings;
        let policies = (verdicts.policies.iter())
            .filter_map(|(spec, entries)| for_entries(&kinds.policies, &spec.meta, ANCESTORS, entries, siblings));
        let routes = (verdicts.routes.iter())
            .filter_map(|(spec, entries)| for_entries(kinds.routes(spec.kind), &spec.meta, PARENTS, entries, siblings));
        let due = writes.into_iter().chain(policies).chain(routes).filter(|write| self.is_due(write));
        let due = Vec::from_iter(due.take(BATCH));
        let sent = Vec::from_iter(due.iter().map(|write| send(&self.hub, write)));
        let outcomes: Vec<_> = futures::stream::iter(sent).buffered(CONCURRENCY).collect().await;
        for (write, outcome) in due.iter().zip(outcomes) {
            match outcome {
                Ok(false) => continue,
                Ok(true) => {}
                Err(error) if is_unreachable(&error) || matches!(error.code, 404 | 409) => continue,
                Err(error) => tracing::warn!(path = write.path, %error, "cannot write a status to the hub"),
            }
            let before = self.tries.get(&digest(&write.path)).filter(|tries| tries.news == write.news);
            let count = before.map_or(1, |tries| tries.count + 1);
            self.tries.insert(digest(&write.path), Tries { news: write.news, count, last: Instant::now() });
        }
        due.is_empty()
    }

    fn is_due(&self, write: &Write) -> bool {
        let tries = self.tries.get(&digest(&write.path));
        tries.is_none_or(|tries| tries.news != write.news || tries.last.elapsed() >= tries.wait())
    }

    /// Takes our addresses from the Gateways that have gone over to another class.
    fn withdrawals<'a>(&mut self, verdicts: &Verdicts, own: &'a [Address]) -> Vec<Write<'a>> {
        let now = BTreeSet::from_iter(verdicts.gateways.iter().map(|verdict| verdict.spec.meta.name.clone()));
        let (left, gateways) = (std::mem::replace(&mut self.served, now), self.kinds.gateways.lock());
        let mut writes = Vec::new();
        for name in Vec::from_iter(left.difference(&self.served).cloned()) {
            let Some((spec, _)) = gateways.objects.get(&name).filter(|(_, it)| it.without(own) != *it) else {
                continue;
            };
            let status = Box::new(move |now: &Value| Some(json!(GatewayStatus::of(now).without(own))));
            writes.push(Write { path: gateways.path_of(&name), meta: spec.meta.clone(), news: 0, status });
            self.served.insert(name);
        }
        writes
    }
}

impl Tries {
    fn wait(&self) -> Duration {
        self.count.checked_sub(FREE_TRIES).map_or(Duration::ZERO, |over| LONGEST_WAIT.min(RETRY * (2 << over.min(8))))
    }
}

fn for_class<'a>(kinds: &Kinds, class: &'a Class) -> Option<Write<'a>> {
    let status = move |shown: &ClassStatus| Some(shown.after(class)).filter(|new| new != shown);
    let classes = kinds.classes.lock();
    status(&classes.objects.get(&class.meta.name)?.1)?;
    let (path, news) = (classes.path_of(&class.meta.name), digest(&class.meta));
    let status = Box::new(move |now: &Value| status(&ClassStatus::of(now)).map(|new| json!(new)));
    Some(Write { path, meta: class.meta.clone(), news, status })
}

fn for_gateway<'a>(kinds: &Kinds, verdict: &'a GatewayVerdict, own: &'a [Address]) -> Option<Write<'a>> {
    let status = move |shown: &GatewayStatus| Some(shown.after(verdict, own)).filter(|new| new != shown);
    let (gateways, meta) = (kinds.gateways.lock(), &verdict.spec.meta);
    status(&gateways.objects.get(&meta.name)?.1)?;
    let news = digest(&(meta, &verdict.refused, &verdict.unresolved, &verdict.listeners));
    let status = Box::new(move |now: &Value| status(&GatewayStatus::of(now)).map(|new| json!(new)));
    Some(Write { path: gateways.path_of(&meta.name), meta: meta.clone(), news, status })
}

fn for_entries<'a, Spec>(
    followed: &Followed<Spec, Shown>,
    meta: &'a Meta,
    list: List,
    entries: &'a [Entry],
    siblings: &'a Siblings,
) -> Option<Write<'a>> {
    let state = followed.lock();
    let news = list.news(&state.objects.get(&meta.name)?.1, entries, meta.generation, siblings)?;
    let status = Box::new(move |now: &Value| {
        list.news(&list.shown(now), entries, meta.generation, siblings)?;
        Some(list.patch(now, entries, meta.generation, siblings))
    });
    Some(Write { path: state.path_of(&meta.name), meta: meta.clone(), news: digest(&(meta, news)), status })
}

/// Whether it had to write.
async fn send(hub: &Client, write: &Write<'_>) -> Result<bool, ApiError> {
    let Some(now) = hub.find(&write.path).await?.filter(|now| Meta::of(now) == write.meta) else { return Ok(false) };
    let Some(status) = (write.status)(&now) else { return Ok(false) };
    let patch = json!({"metadata": {"resourceVersion": now["metadata"]["resourceVersion"]}, "status": status});
    hub.patch(&format!("{}/status", write.path), MERGE_PATCH, &patch).await.map(|_| true)
}

impl<'a> Finding<'a> {
    /// The standard's reason for a condition that holds is its type.
    fn unless(kind: &'a str, fault: &'a Option<Fault>) -> Self {
        match fault {
            Some(fault) => Self { holds: false, ..Self::because(kind, fault) },
            None => Self { kind, holds: true, reason: kind, message: "" },
        }
    }

    fn because(kind: &'a str, fault: &'a Fault) -> Self {
        Self { kind, holds: true, reason: fault.reason, message: &fault.message }
    }
}

/// These findings in place of ours, with their times kept. Others' conditions stay.
fn restate<'a>(old: &[Condition], findings: impl IntoIterator<Item = Finding<'a>>, generation: i64) -> Vec<Condition> {
    let findings = Vec::from_iter(findings);
    let stays = |it: &&Condition| is_foreign(&it.kind) || findings.iter().any(|finding| finding.kind == it.kind);
    let mut conditions = Vec::from_iter(old.iter().filter(stays).cloned());
    for Finding { kind, holds, reason, message } in findings {
        let new = Condition { observed_generation: Some(generation), ..Condition::new(kind, holds, reason, message) };
        condition::set(&mut conditions, new);
    }
    conditions
}

/// The standard keeps the types without a domain for itself.
fn is_foreign(kind: &str) -> bool {
    kind.contains('/')
}
