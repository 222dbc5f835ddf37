//! Level-triggered loops, from template to Work and back. Only the leader runs them.
//!
//! Each loop hangs an observer on the cache, which puts keys in a [`Queue`](flotilla_queue::Queue). Its turn for a key
//! reads the cache, works out what should be, and writes the difference. Converged means no writes.

pub mod access;
mod account;
pub mod autoscaling;
pub mod binder;
mod claim_warnings;
mod clusters;
mod definitions;
mod dependents;
mod event_expiry;
pub mod events;
mod express;
mod front_door;
mod garbage;
pub mod health;
mod hosts;
mod impersonation;
pub mod interpreters;
mod job_expiry;
mod karmada_agent;
pub mod links;
mod namespace_sync;
mod overrides;
mod profiles;
mod quota;
mod reach;
mod rebalancer;
mod removal;
mod renderer;
pub mod scheduling;
mod services;
mod settling;
mod status;
mod termination;
#[cfg(test)]
mod testing;
mod trouble;
mod works;

use std::sync::Arc;

use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::well_known::CLUSTERS;
use flotilla_interpreter::Interpreter;
use flotilla_store::registry::Registry;
use flotilla_store::{Mirror, Observer};
use jiff::Timestamp;
use tokio::task::JoinSet;

pub use self::claim_warnings::ClaimWarnings;
pub use self::hosts::HostClaims;
pub use self::quota::QuotaWarnings;
pub use self::renderer::UndoChecks;
pub use self::status::report;

/// How many keys a loop that writes works on at once.
pub const WORKERS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub scheduling: scheduling::Config,
    pub scope: flotilla_plan::scope::Scope,
    pub autoscaling: autoscaling::Config,
    pub health: health::Config,
    pub moves: flotilla_plan::Config,
}

/// What the loops share.
pub struct Context {
    pub registry: Registry,
    pub config: Config,
    pub clusters: Mirror<Cluster>,
    pub works: links::Works,
    pub interpreter: Arc<Interpreter>,
    /// Nothing moved while nobody led, so a wait that is counted from a stored time must allow for this one.
    leading_since: Timestamp,
    tenants: flotilla_store::Tenants,
    quotas: quota::Ledger,
    pipeline: settling::Pipeline,
    express: express::Express,
    gathering: status::Gathering,
    door: removal::Door,
    front_doors: front_door::FrontDoors,
    overrides: overrides::Overrides,
    dependents: dependents::Dependents,
    labelled: reach::Labelled,
    _interpreter_feed: Observer,
}

impl Context {
    pub fn new(registry: Registry, config: Config) -> Self {
        let clusters = Mirror::new(registry.cache(), &[CLUSTERS], |cluster| cluster.parse().ok());
        let works = links::Works::new(registry.cache());
        let door = removal::Door::new(registry.cache(), config.moves.brake);
        let overrides = overrides::Overrides::new(registry.cache());
        let (interpreter, _interpreter_feed) = interpreters::follow(registry.cache());
        Self {
            tenants: flotilla_store::Tenants::new(registry.cache()),
            quotas: quota::Ledger::new(registry.cache()),
            dependents: dependents::Dependents::new(registry.cache()),
            labelled: reach::Labelled::new(registry.cache()),
            front_doors: front_door::FrontDoors::new(registry.cache()),
            express: express::Express::new(registry.cache()),
            gathering: Default::default(),
            registry,
            config,
            clusters,
            works,
            interpreter,
            leading_since: Timestamp::now(),
            pipeline: Default::default(),
            door,
            overrides,
            _interpreter_feed,
        }
    }

    /// The bindings whose clusters a change of tenancy may alter.
    fn retenanted(&self, change: &flotilla_store::Change) -> Vec<flotilla_api::key::ObjectKey> {
        use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS};
        let Some(namespace) = self.tenants.concerned(change) else { return Vec::new() };
        let [own, wide] = [BINDINGS, CLUSTER_BINDINGS].map(|collection| self.registry.cache().snapshot(&collection));
        let of_namespaces = wide.range(None, None).filter(|binding| links::reference(binding).kind == "Namespace");
        let within = own.range(Some(namespace).filter(|name| !name.is_empty()), None);
        within.chain(of_namespaces).map(|binding| binding.key.clone()).collect()
    }
}

/// Runs every loop until it is dropped. It returns only if one of them has died.
pub async fn run(context: Arc<Context>) {
    let mut loops = JoinSet::<()>::new();
    loops.spawn(clusters::run(context.clone()));
    loops.spawn(profiles::run(context.clone()));
    loops.spawn(health::run(context.clone()));
    loops.spawn(namespace_sync::run(context.clone()));
    loops.spawn(impersonation::run(context.clone()));
    loops.spawn(karmada_agent::run(context.clone()));
    loops.spawn(termination::run(context.clone()));
    loops.spawn(garbage::run(context.clone()));
    loops.spawn(event_expiry::run(context.clone()));
    loops.spawn(job_expiry::run(context.clone()));
    loops.spawn(binder::run(context.clone()));
    loops.spawn(renderer::run(context.clone()));
    loops.spawn(removal::run(context.clone()));
    loops.spawn(status::run(context.clone()));
    loops.spawn(services::run(context.clone()));
    loops.spawn(front_door::run(context.clone()));
    loops.spawn(definitions::run(context.clone()));
    loops.spawn(scheduling::run(context.clone()));
    loops.spawn(rebalancer::run(context.clone()));
    loops.spawn(quota::run(context.clone()));
    loops.spawn(hosts::run(context.clone()));
    loops.spawn(settling::run(context.clone()));
    loops.join_next().await;
}
