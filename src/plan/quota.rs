//! What bindings take of their namespace's quotas, and whether one may take more.
//!
//! Only growth is ever refused. So a quota that is lowered stops nothing that runs, and a scale-down always goes ahead.

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{Replicas, ResourceBinding, ResourceBindingSpec, SCHEDULED, TargetCluster};
use flotilla_api::karmada::demand::Demand;
use flotilla_api::karmada::placement::{Placement, Strategy};
use flotilla_api::karmada::pod;
use flotilla_api::karmada::quota::{CHARGED, EXCEEDED, FederatedResourceQuota, OVERRIDDEN, POD_LIMITS, counted_as};
use flotilla_api::karmada::resources::ResourceList;
use flotilla_api::object::Object;
use flotilla_api::quantity::Quantity;
use flotilla_api::selector::Labels;
use serde_json::{Value, json};

/// By the names that [`counted_as`] gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Charge(ResourceList);

/// A namespace's quotas, and what its bindings have been charged together.
pub struct Budget {
    pub quotas: Vec<FederatedResourceQuota>,
    pub used: Charge,
}

impl Charge {
    /// What a binding takes on these clusters.
    pub fn of(binding: &ResourceBinding, clusters: &[TargetCluster]) -> Self {
        let spec = &binding.spec;
        let is_whole = spec.components.len() > 1;
        let units: i64 = clusters.iter().map(|target| if is_whole { 1 } else { target.replicas.max(0).into() }).sum();
        Self::of_units(Demand::of(spec), units, &recorded(binding, POD_LIMITS).unwrap_or_default())
    }

    /// What one copy takes, by what the interpreter has read of its manifest.
    pub fn of_copy(Replicas { count, requirements, components }: Replicas, manifest: &Value) -> Self {
        let units = if components.len() > 1 { 1 } else { count.max(0).into() };
        let spec = ResourceBindingSpec {
            replicas: count,
            replica_requirements: requirements,
            components,
            ..Default::default()
        };
        Self::of_units(Demand::of(&spec), units, &pod::limits_in(&manifest["spec"]))
    }

    fn of_units(demand: Demand, units: i64, limits: &ResourceList) -> Self {
        let mut charge = Self::default();
        for component in demand.components {
            let pods = units.saturating_mul(component.pods().into());
            let requests = component.replica_requirements.into_iter().flat_map(|it| it.resource_request);
            let each = requests.map(|(name, amount)| (format!("requests.{name}"), amount));
            let each = each.chain(limits.iter().map(|(name, amount)| (format!("limits.{name}"), *amount)));
            let each = each.chain([("pods".into(), Quantity::from_millis(1000))]);
            charge.add(&Self(each.filter(|(_, amount)| !amount.is_negative()).collect()), pods);
        }
        charge
    }

    /// What it takes more than `other`.
    pub fn beyond(mut self, other: &Self) -> Self {
        self.add(other, -1);
        self.0.retain(|_, amount| !amount.is_negative());
        self
    }

    /// What a Work's overrides add to its binding's charge.
    pub fn added_to(work: &Object) -> Option<Self> {
        work.meta.labels.value_of(OVERRIDDEN)?;
        serde_json::from_str(&work.annotation(CHARGED)?).ok().map(Self)
    }

    /// What it takes now. One that was placed before there was a quota keeps what it has.
    pub fn held_by(binding: &ResourceBinding) -> Self {
        if has_finished(binding) {
            return Self::default();
        }
        recorded(binding, CHARGED).map_or_else(|| Self::of(binding, &binding.spec.clusters), Self)
    }

    /// A negative count takes it away.
    pub fn add(&mut self, other: &Self, times: i64) {
        for (name, amount) in &other.0 {
            let sum = self.0.entry(name.clone()).or_default();
            *sum = *sum + amount.times(times);
        }
        self.0.retain(|_, sum| *sum != Quantity::default());
    }

    /// Of a resource as a quota names it. `None` if the hub does not count that.
    pub fn get(&self, name: &str) -> Option<Quantity> {
        Some(self.0.get(&counted_as(name)?).copied().unwrap_or_default())
    }

    /// In any resource.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.0.iter().any(|(name, amount)| other.0.get(name).is_none_or(|other| other < amount))
    }

    pub fn text(&self) -> String {
        json!(self.0).to_string()
    }
}

impl Budget {
    /// Why what has been charged `held` may not take `wanted` in its place.
    pub fn refusal(&self, held: &Charge, wanted: &Charge) -> Option<String> {
        self.quotas.iter().find_map(|quota| {
            let short = quota.spec.overall.iter().filter_map(|(name, most)| {
                let (more, used) = (wanted.get(name)? + -held.get(name)?, self.used.get(name)?);
                (more > Quantity::default() && used + more > *most)
                    .then(|| format!("{more} more of {name}, with {used} of {most} in use"))
            });
            let short = Vec::from_iter(short).join("; ");
            (!short.is_empty())
                .then(|| format!("the FederatedResourceQuota {} has no room for {short}", quota.metadata.name))
        })
    }

    pub fn refuses(&self, binding: &ResourceBinding, clusters: &[TargetCluster]) -> Option<String> {
        let wanted = Some(Charge::of(binding, clusters)).filter(|_| !has_finished(binding))?;
        self.refusal(&Charge::held_by(binding), &wanted)
    }

    /// The binding at the size that it has, if it waits to grow. It fails over at that size.
    pub fn capped(&self, binding: &ResourceBinding) -> Option<ResourceBinding> {
        let (spec, shares) = (&binding.spec, binding.spec.clusters.iter().map(|target| target.replicas));
        let size = if is_duplicated(binding) { shares.max()? } else { shares.reduce(i32::saturating_add)? };
        self.refuses(binding, &grown_in_place(binding)).filter(|_| size < spec.replicas && size > 0)?;
        let mut capped = binding.clone();
        capped.spec.replicas = size;
        Some(capped)
    }
}

/// Shares that cost what a placed binding would, at its new size, if no cluster came or went.
pub fn grown_in_place(binding: &ResourceBinding) -> Vec<TargetCluster> {
    let copies = if is_duplicated(binding) { binding.spec.clusters.len() } else { 1 };
    vec![TargetCluster { name: String::new(), replicas: binding.spec.replicas }; copies]
}

/// Where a binding stays that may not grow. It still shrinks.
pub fn kept(binding: &ResourceBinding, wanted: &[TargetCluster]) -> Vec<TargetCluster> {
    let mut kept = binding.spec.clusters.clone();
    kept.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    if is_duplicated(binding) {
        kept.iter_mut().for_each(|target| target.replicas = target.replicas.min(binding.spec.replicas));
    } else if wanted.iter().map(|it| i64::from(it.replicas)).sum::<i64>()
        < kept.iter().map(|it| i64::from(it.replicas)).sum()
    {
        return wanted.into();
    }
    kept
}

/// Whether its pods have become larger than the quota has allowed, so that its template must not be sent yet.
pub fn holds_back(binding: &ResourceBinding) -> bool {
    let Some(verdict) = condition::find(&binding.status.conditions, SCHEDULED) else { return false };
    // One that waited may have been changed since, and its pods may be larger than any that were allowed.
    let is_stale = binding.is_unschedulable()
        && verdict.observed_generation < Some(binding.metadata.generation)
        && binding.metadata.annotations.contains_key(CHARGED);
    (verdict.reason == EXCEEDED || is_stale) && has_outgrown(binding, &binding.spec.clusters)
}

pub fn has_outgrown(binding: &ResourceBinding, clusters: &[TargetCluster]) -> bool {
    Charge::of(binding, clusters).exceeds(&Charge::held_by(binding))
}

pub fn is_duplicated(binding: &ResourceBinding) -> bool {
    let strategy = binding.spec.placement.as_ref().map(Placement::strategy);
    binding.spec.components.len() > 1 || strategy.is_none_or(|it| it == Strategy::Duplicated)
}

/// A Job or a Pod that has ended in every cluster.
fn has_finished(ResourceBinding { spec, status, .. }: &ResourceBinding) -> bool {
    let is_over = |status: &Value| match (&*spec.resource.api_version, &*spec.resource.kind) {
        ("v1", "Pod") => ["Succeeded", "Failed"].contains(&status.text(&["phase"])),
        ("batch/v1", "Job") => (status.items(&["conditions"]).iter())
            .any(|it| ["Complete", "Failed"].contains(&it.text(&["type"])) && it["status"] == "True"),
        _ => false,
    };
    let reports = &status.aggregated_status;
    reports.len() >= spec.clusters.len().max(1) && reports.iter().all(|item| item.status.as_ref().is_some_and(is_over))
}

fn recorded(binding: &ResourceBinding, annotation: &str) -> Option<ResourceList> {
    serde_json::from_str(binding.metadata.annotations.get(annotation)?).ok()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    /// Duplicated in two clusters, and charged for two pods in each of 1 CPU with a limit of 2.
    fn binding(replicas: i32, cpu: &str) -> ResourceBinding {
        let charged = json!({"pods": "4", "requests.cpu": "4", "limits.cpu": "8"}).to_string();
        let spec = json!({
            "replicas": replicas, "replicaRequirements": {"resourceRequest": {"cpu": cpu}}, "placement": {},
            "clusters": [{"name": "a", "replicas": 2}, {"name": "b", "replicas": 2}],
        });
        let annotations = json!({CHARGED: charged, POD_LIMITS: r#"{"cpu":"2"}"#});
        ResourceBinding::deserialize(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap()
    }

    #[test]
    fn only_growth_beyond_a_quota_is_refused() {
        for (name, most, replicas, cpu, refusal) in [
            ("cpu", "6", 3, "1", ""),
            ("cpu", "5", 3, "1", "2 more of cpu, with 4 of 5 in use"),
            ("requests.cpu", "5", 2, "1500m", "2 more of requests.cpu, with 4 of 5 in use"),
            ("limits.cpu", "11", 3, "1", "4 more of limits.cpu, with 8 of 11 in use"),
            ("count/pods", "5", 3, "1m", "2 more of count/pods, with 4 of 5 in use"),
            ("cpu", "1", 2, "1", ""),
            ("cpu", "1", 1, "1", ""),
            ("memory", "0", 9, "1", ""),
            ("services", "0", 9, "1", ""),
        ] {
            let binding = binding(replicas, cpu);
            let quota = FederatedResourceQuota::deserialize(json!({"spec": {"overall": {name: most}}})).unwrap();
            let budget = Budget { quotas: vec![quota], used: Charge::held_by(&binding) };
            let why = budget.refuses(&binding, &grown_in_place(&binding)).unwrap_or_default();
            assert_eq!(why.rsplit("no room for ").next(), Some(refusal), "{name} {most}");
            let size = budget.capped(&binding).map(|capped| capped.spec.replicas);
            assert_eq!(size, (!refusal.is_empty() && replicas > 2).then_some(2), "{name} {most}");
        }
    }
}
