//! Caps the requests in flight, the open watches and the bytes of large bodies, and shares each cap out.
//!
//! One over a cap is refused at once, so that waiting requests cannot pile up. A tenant gets no more once it holds twice
//! what is still free. So one alone gets two thirds, there is room for the next, and busy ones tend to equal shares.
//!
//! A pull agent's heartbeats and watches are capped for each agent alone. So no load on the hub makes a cluster look
//! dead, and the caps do not bound the fleet.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use flotilla_api::enrolment::{AGENT_PATH, AGENTS};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::user::User;
use parking_lot::Mutex;

use super::action::{Action, Target};

const MAX_WATCHES: usize = 30_000;
/// A tunnel carries 1,000, and short requests need some too.
const MAX_MEMBER_STREAMS: usize = 750;
/// Many times what an agent needs, since those of a connection that has died linger for a while.
const MAX_AGENT_WATCHES: usize = 100;
const MAX_HEARTBEATS: usize = 8;
const MAX_BODY_BYTES: usize = 48 << 20;

pub(super) struct Limits {
    reads: Arc<Pool>,
    writes: Arc<Pool>,
    watches: Arc<Pool>,
    bodies: Arc<Pool>,
    agent_watches: Arc<Pool>,
    heartbeats: Arc<Pool>,
}

/// What one request holds, until it is dropped.
pub(super) struct Slot {
    request: Claim,
    body: Option<Claim>,
}

/// Requests are admitted after authorization, so nobody can use up the share of a namespace that is not theirs.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Tenant {
    Namespace(Arc<str>),
    /// For requests that name no namespace.
    User(Arc<str>),
}

struct Pool {
    what: &'static str,
    size: usize,
    /// The most that one tenant may hold, however much is free.
    share: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_tenant: HashMap<Tenant, usize>,
}

pub(super) struct Claim {
    pool: Arc<Pool>,
    tenant: Tenant,
    amount: usize,
}

impl Limits {
    /// Zero means no limit.
    pub fn new(reads: u32, writes: u32) -> Self {
        let pool = |what, size| Pool::new(what, size, usize::MAX);
        let slots = |limit| if limit == 0 { usize::MAX } else { limit as usize };
        Self {
            reads: pool("reads in flight", slots(reads)),
            writes: pool("writes in flight", slots(writes)),
            watches: pool("open watches", MAX_WATCHES),
            bodies: pool("bytes of large bodies in flight", MAX_BODY_BYTES),
            agent_watches: Pool::new("open watches", usize::MAX, MAX_AGENT_WATCHES),
            heartbeats: Pool::new("heartbeats in flight", usize::MAX, MAX_HEARTBEATS),
        }
    }

    pub fn admit(&self, user: &User, action: &Action) -> Result<Slot, ApiError> {
        let own = self.for_agents(action).filter(|_| user.groups.iter().any(|group| group == AGENTS));
        let tenant = match action.namespace() {
            namespace if namespace.is_empty() || own.is_some() => Tenant::User(user.username.as_str().into()),
            namespace => Tenant::Namespace(namespace.into()),
        };
        let pool = own.unwrap_or(match &*action.verb {
            "watch" => &self.watches,
            _ if action.is_read() => &self.reads,
            _ => &self.writes,
        });
        Ok(Slot { request: pool.claim(tenant, 1)?, body: None })
    }

    fn for_agents(&self, action: &Action) -> Option<&Arc<Pool>> {
        match &action.target {
            _ if action.verb == "watch" => Some(&self.agent_watches),
            Target::Resource(target) => (target.resource == "leases").then_some(&self.heartbeats),
            Target::Path(path) => (path == AGENT_PATH).then_some(&self.heartbeats),
        }
    }

    /// Adds room for a large body to a slot that has none.
    pub fn admit_body(&self, slot: &mut Slot, bytes: usize) -> Result<(), ApiError> {
        if slot.body.is_none() {
            slot.body = Some(self.bodies.claim(slot.request.tenant.clone(), bytes)?);
        }
        Ok(())
    }
}

/// The pod watches, logs and execs that are open in each member.
#[derive(Default)]
pub(super) struct MemberStreams(Mutex<HashMap<String, Arc<Pool>>>);

impl MemberStreams {
    pub fn admit(&self, cluster: &str, namespace: &str) -> Result<Claim, ApiError> {
        let new = || Pool::new("streams to one member", MAX_MEMBER_STREAMS, usize::MAX);
        self.0.lock().entry(cluster.into()).or_insert_with(new).claim(Tenant::Namespace(namespace.into()), 1)
    }
}

impl Pool {
    fn new(what: &'static str, size: usize, share: usize) -> Arc<Self> {
        Arc::new(Self { what, size, share, taken: Mutex::default() })
    }

    fn claim(self: &Arc<Self>, tenant: Tenant, amount: usize) -> Result<Claim, ApiError> {
        let Self { what, size, share, .. } = &**self;
        let mut taken = self.taken.lock();
        let (free, held) = (size - taken.total, taken.by_tenant.get(&tenant).copied().unwrap_or(0));
        if amount > free {
            return Err(too_many(format_args!("the server is at its limit of {size} {what}")));
        }
        if held >= *share {
            return Err(too_many(format_args!("{tenant} is at its limit of {share} {what}")));
        }
        if held / 2 >= free {
            return Err(too_many(format_args!("{tenant} has its share of the server's {size} {what}")));
        }
        taken.total += amount;
        taken.by_tenant.insert(tenant.clone(), held + amount);
        Ok(Claim { pool: self.clone(), tenant, amount })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut taken = self.pool.taken.lock();
        taken.total -= self.amount;
        match taken.by_tenant.get_mut(&self.tenant) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(taken.by_tenant.remove(&self.tenant)),
        }
    }
}

impl Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace(name) => write!(f, "the namespace {name:?}"),
            Self::User(name) => write!(f, "the user {name:?}"),
        }
    }
}

pub(super) fn too_many(why: impl Display) -> ApiError {
    let mut error = ApiError::new(429, "TooManyRequests", format!("Too many requests, please try again later: {why}"));
    error.details.set(&["retryAfterSeconds"], 1);
    error
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::action::ResourceTarget;

    fn admit(limits: &Limits, user: &str, verb: &'static str, namespace: &str) -> Option<Slot> {
        let user = User { username: user.into(), ..User::default() };
        limits.admit(&user, &Action::on(verb, ResourceTarget::new("", "pods").within(namespace))).ok()
    }

    #[test]
    fn reads_writes_and_watches_have_their_own_slots() {
        let limits = Limits::new(1, 1);
        let admits = |verb| admit(&limits, "ann", verb, "shop");
        let (read, _write) = (admits("list").unwrap(), admits("create").unwrap());
        assert_eq!(["get", "delete", "watch"].map(|verb| admits(verb).is_some()), [false, false, true]);
        drop(read);
        assert_eq!(["get", "delete"].map(|verb| admits(verb).is_some()), [true, false]);
    }

    #[test]
    fn an_agent_beats_and_watches_on_a_full_hub_and_takes_no_room_from_another() {
        let limits = Limits::new(1, 1);
        let _full = ["get", "create"].map(|verb| admit(&limits, "ann", verb, "shop").unwrap());
        let all_it_can = |name: &str, verb, resource| {
            let agent = User { username: name.into(), groups: vec![AGENTS.into()], ..User::default() };
            let action = Action::on(verb, ResourceTarget::new("", resource).within("karmada-cluster"));
            Vec::from_iter(std::iter::from_fn(|| limits.admit(&agent, &action).ok()))
        };
        let asks = [("patch", "leases"), ("watch", "works"), ("patch", "works")];
        let held = ["east", "west"].map(|name| asks.map(|(verb, resource)| all_it_can(name, verb, resource)));
        assert_eq!(held.each_ref().map(|own| own.each_ref().map(Vec::len)), [[8, 100, 0]; 2]);
        assert_eq!(limits.watches.taken.lock().total, 0);
    }

    #[test]
    fn each_tenant_that_takes_all_it_can_leaves_room_for_the_next() {
        let limits = Limits::new(200, 0);
        let greedy = |(user, namespace)| Vec::from_iter(std::iter::from_fn(|| admit(&limits, user, "get", namespace)));
        let held = [("ann", "a"), ("bob", "a"), ("ann", "b"), ("ann", ""), ("bob", "")].map(greedy);
        assert_eq!(held.each_ref().map(Vec::len), [134, 0, 44, 15, 5]);
        drop(held);
        let taken = limits.reads.taken.lock();
        assert_eq!((taken.total, taken.by_tenant.len()), (0, 0));
    }

    #[test]
    fn a_late_tenant_gains_an_equal_share_though_the_first_always_asks_first() {
        let (limits, mut running) = (Limits::new(0, 200), VecDeque::new());
        for _ in 0..1000 {
            running.pop_front();
            for namespace in ["first", "late"] {
                let slots = std::iter::from_fn(|| admit(&limits, "ann", "create", namespace));
                running.extend(slots.map(|slot| (namespace, slot)));
            }
        }
        let late = running.iter().filter(|(namespace, _)| *namespace == "late").count();
        assert!(late.abs_diff(running.len() - late) <= 4, "{late} of {}", running.len());
    }
}
