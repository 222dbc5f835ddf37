//! Tells whoever writes a workload or a policy that the workload will wait for quota. Like Kubernetes, it stores it still.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::PropagationPolicy;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::{CLUSTER_POLICIES, CLUSTERS, POLICIES};
use flotilla_interpreter::Interpreter;
use flotilla_plan::bind::{self, Claim, Demand, claim};
use flotilla_plan::quota::{self, Budget, Charge};
use flotilla_plan::scope;
use flotilla_scheduler::Fleet;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Observer, Tenants};
use futures::future::{self, BoxFuture};
use serde::Deserialize;
use serde_json::Value;

use super::Ledger;
use crate::{interpreters, links};

/// Of those that one policy selects.
const MAX_TEMPLATES: usize = 100;

pub struct QuotaWarnings {
    ledger: Ledger,
    tenants: Tenants,
    interpreter: Arc<Interpreter>,
    _feed: Observer,
}

/// One write's forecast. Each workload that fits takes its part of the budget.
struct Forecast<'a> {
    attempt: Attempt<'a>,
    budget: Budget,
    policies: Vec<PropagationPolicy>,
    fleet: Option<Fleet>,
}

impl QuotaWarnings {
    pub fn new(cache: &Cache) -> Self {
        let (interpreter, _feed) = interpreters::follow(cache);
        Self { ledger: Ledger::new(cache), tenants: Tenants::new(cache), interpreter, _feed }
    }

    async fn check(&self, attempt: Attempt<'_>, new: &Value, budget: Budget) -> Result<(), ApiError> {
        let Attempt { registry, target, .. } = attempt;
        let (cache, catalog, key) = (registry.cache(), registry.catalog(), target.key());
        let [own, wide] = [POLICIES, CLUSTER_POLICIES].map(|collection| cache.snapshot(&collection));
        let others = own.range(Some(&key.namespace), None).chain(wide.range(None, None)).filter(|it| it.key != key);
        let policies = others.filter_map(|policy| policy.parse().ok()).collect();
        let mut forecast = Forecast { attempt, budget, policies, fleet: None };
        if key.collection != POLICIES {
            self.foresee(&mut forecast, &target.resource, new).await;
            return Ok(());
        }
        let Ok(policy) = PropagationPolicy::deserialize(new) else { return Ok(()) };
        forecast.policies.push(policy.clone());
        let is_named = |it: &&Arc<Resource>| {
            policy
                .spec
                .resource_selectors
                .iter()
                .any(|one| one.kind == it.kind || one.is_everything() && it.group == "apps")
                && catalog.stored(&it.collection).is_some_and(|stored| stored.version == it.version)
        };
        for resource in catalog.all().iter().filter(is_named) {
            let all = cache.snapshot(&resource.collection);
            for object in Vec::from_iter(all.range(Some(&key.namespace), None).take(MAX_TEMPLATES).cloned()) {
                let template = object.value_without_managers();
                if !claim::candidates([&policy], &catalog, resource, &template).is_empty() {
                    self.foresee(&mut forecast, resource, &template).await;
                }
            }
        }
        Ok(())
    }

    async fn foresee(&self, forecast: &mut Forecast<'_>, resource: &Resource, template: &Value) -> Option<()> {
        let Attempt { registry, target, request, .. } = forecast.attempt;
        let replicas = Some(self.interpreter.replicas(template).await.ok()??);
        let key = resource.collection.key(&target.namespace, template.name());
        let (cache, identity) = (registry.cache(), Identity::new(resource, &key));
        let old = links::binding(cache, identity).ok().and_then(|old| old.parse::<ResourceBinding>().ok());
        let candidates = claim::candidates(&forecast.policies, &registry.catalog(), resource, template);
        let (winner, none) = (claim::winner(&candidates, &[template]), PropagationPolicy::default());
        let claim = Claim { policy: winner.map_or(&none, |winner| winner.policy), replicas, needs: Vec::new() };
        let mut binding =
            ResourceBinding::deserialize(bind::binding(old.as_ref(), template, "", Some(claim), &Demand::default()))
                .ok()?;
        binding.metadata.namespace.clone_from(&target.namespace);
        let stays = old
            .as_ref()
            .is_some_and(|old| old.spec.placement == binding.spec.placement && !old.spec.clusters.is_empty());
        let clusters = if winner.is_none() {
            // Whichever policy comes, it will make one copy at least.
            vec![TargetCluster { name: String::new(), replicas: binding.spec.replicas }]
        } else if stays || !quota::is_duplicated(&binding) {
            quota::grown_in_place(&binding)
        } else {
            let fleet = forecast.fleet.get_or_insert_with(|| {
                let mut fleet: Fleet =
                    cache.snapshot(&CLUSTERS).range(None, None).filter_map(|it| it.parse().ok()).collect();
                fleet.tenancy = self.tenants.now();
                fleet
            });
            flotilla_scheduler::schedule(&binding, fleet, &mut |_| None).clusters()
        };
        let (held, wanted) = (old.as_ref().map(Charge::held_by).unwrap_or_default(), Charge::of(&binding, &clusters));
        match forecast.budget.refusal(&held, &wanted) {
            Some(why) => request.warn(format!("{identity} will wait, since {why}")),
            None => {
                [(held, -1), (wanted, 1)].iter().for_each(|(charge, times)| forecast.budget.used.add(charge, *times))
            }
        }
        Some(())
    }
}

impl Admission for QuotaWarnings {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        let key = attempt.target.key();
        let is_new = |new: &&Value| !new["spec"].is_null() && attempt.old.is_none_or(|old| old["spec"] != new["spec"]);
        let new = object.filter(is_new).filter(|_| key.collection == POLICIES || scope::is_template(&key));
        match new.and_then(|new| Some((new, self.ledger.budget(&key.namespace)?))) {
            Some((new, budget)) => Box::pin(self.check(attempt, new, budget)),
            None => Box::pin(future::ok(())),
        }
    }
}
