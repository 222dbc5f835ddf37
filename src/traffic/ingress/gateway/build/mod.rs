//! From Gateway API's objects to the doors that the workers read, and to what each object's status should say. No I/O.
//!
//! A fault in one object never touches another's routes. A route is compiled when it or what it refers to changes, and
//! only the sorting of routes onto listeners is done anew for all.

mod attach;
mod compile;
mod listeners;
mod materials;
mod policies;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::traffic::hosts::Owners;

use self::attach::Attacher;
use self::compile::{Compiled, Compiler};
use self::policies::Policies;
use super::doors::Doors;
use super::follow::Name;
use super::spec::{BackendKind, digest};
use super::status::Verdicts;
use super::world::World;
use crate::backends::{Changes, Port};
use crate::ingress::routes::{Route, Stock};

/// The hub's Services.
pub trait Services {
    /// The name of a port, or why there is no such port.
    fn port_name(&self, service: &Name, port: &Port) -> Result<Box<str>, String>;
}

/// The routes of the last table, by the addresses of their specs, which they keep from being used again.
#[derive(Default)]
pub struct Builder {
    compiled: HashMap<usize, Box<Compiled>>,
    /// Of all that they were compiled against, except Services.
    context: u64,
}

pub struct Built {
    pub doors: Doors,
    /// Every route, for the metrics.
    pub routes: Vec<Arc<Route>>,
    pub verdicts: Verdicts,
}

impl Builder {
    /// Forgets the routes for which a Service has come, gone or changed its ports. Says whether there were any.
    pub fn notice(&mut self, changes: &Changes, services: &dyn Services) -> bool {
        let is_named = |name: &Name| changes.concern(&name.namespace, &name.name);
        let before = self.compiled.len();
        self.compiled.retain(|_, it| !it.spec.backends().any(|to| is_named(&to.name)) || it.is_current(services));
        self.compiled.len() < before
    }

    /// `owners` is among the world's claims, and whatever else claims hosts.
    pub fn build(&mut self, world: &World, owners: Owners, stock: &mut Stock, services: &dyn Services) -> Built {
        let (doors, mut plans) = listeners::place(world, owners, stock);
        let policies = Policies::new(world, &stock.secrets);
        let clients = Vec::from_iter(plans.iter().map(|plan| plan.client.version).filter(|version| *version != 0));
        let context = digest(&(world.objects.references_version, policies.version, clients));
        let mut old = std::mem::replace(&mut self.compiled, HashMap::with_capacity(world.objects.routes.len()));
        if std::mem::replace(&mut self.context, context) != context {
            old.clear();
        }
        let compiler = Compiler { world, policies: &policies, stock, services };
        let mut attacher = Attacher { compiler, doors, plans: &mut plans };
        let (mut ancestors, mut routes) = (vec![BTreeSet::new(); world.objects.policies.len()], Vec::new());
        let mut verdicts = Vec::with_capacity(world.objects.routes.len());
        for spec in &world.objects.routes {
            if !world.is_ours(spec) {
                verdicts.push((spec.clone(), Arc::default()));
                continue;
            }
            let address = Arc::as_ptr(spec).addr();
            let mut compiled = old.remove(&address).unwrap_or_else(|| attacher.compiler.check(spec).into());
            let entries = attacher.attach(&mut compiled);
            let served =
                || entries.iter().filter(|it| it.refused.is_none()).filter_map(|it| world.gateway_of(&it.parent));
            for &policy in &compiled.policies {
                ancestors[policy].extend(served());
            }
            routes.extend(compiled.routes().cloned());
            verdicts.push((spec.clone(), entries));
            self.compiled.insert(address, compiled);
        }
        let doors = attacher.finish();
        let verdicts = Verdicts {
            class: world.class.clone(),
            gateways: plans.into_iter().map(|plan| plan.verdict).collect(),
            routes: verdicts,
            policies: policies.verdicts(ancestors, services),
            siblings: world.siblings.clone(),
        };
        Built { doors, routes, verdicts }
    }
}

/// The same for a Service and for a ServiceImport.
fn port_name(
    world: &World,
    services: &dyn Services,
    (kind, name): (BackendKind, &Name),
    port: &Port,
) -> Result<Box<str>, String> {
    if kind == BackendKind::Service {
        return services.port_name(name, port);
    }
    let import = world.import(name).ok_or_else(|| format!("the hub has no ServiceImport {name}"))?;
    let found = import.ports.iter().find(|own| match port {
        Port::Number(number) => own.number == *number,
        Port::Name(name) => *own.name == **name,
    });
    found.map(|own| own.name.clone()).ok_or_else(|| format!("ServiceImport {name} has no TCP port {port}"))
}
