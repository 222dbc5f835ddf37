//! Rehearses the loss of each cluster in turn, on snapshots of the cache.
//!
//! Only one cluster's bindings are parsed at a time, so the memory that it takes does not grow with the fleet's.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_api::tenancy::Tenancy;
use flotilla_api::well_known::{
    BINDINGS, CLUSTER_BINDINGS, CLUSTERS, NAMESPACES, TAINT_POLICIES, TENANTS, WORKS, execution_namespace,
};
use flotilla_plan::Config;
use flotilla_plan::loss::{Facts, Outcome, Rehearsal};
use flotilla_plan::world::ReadVitals;
use flotilla_store::{Cache, Snapshot};
use jiff::Timestamp;

/// A binding of more clusters than this is kept parsed. It is large, and would be parsed again for each.
const WIDE: usize = 16;

/// How many objects would be lost, by cluster and by outcome. It has no zeros.
pub type Losses = BTreeMap<(String, Outcome), i64>;

/// A write raises the newest revision, and a deletion alone lowers the count.
#[derive(PartialEq)]
pub struct Version {
    newest: Option<Revision>,
    count: usize,
}

pub struct Inputs {
    clusters: Snapshot,
    bindings: [Snapshot; 2],
    works: Snapshot,
    taint_policies: Snapshot,
    tenants: Snapshot,
    namespaces: Snapshot,
}

#[derive(Clone, Copy)]
enum Entry<'a> {
    Narrow(&'a Object),
    /// Its place among the wide ones.
    Wide(usize),
}

impl Inputs {
    pub fn of(cache: &Cache) -> Self {
        Self {
            clusters: cache.snapshot(&CLUSTERS),
            bindings: [cache.snapshot(&BINDINGS), cache.snapshot(&CLUSTER_BINDINGS)],
            works: cache.snapshot(&WORKS),
            taint_policies: cache.snapshot(&TAINT_POLICIES),
            tenants: cache.snapshot(&TENANTS),
            namespaces: cache.snapshot(&NAMESPACES),
        }
    }

    pub fn version(&self) -> Version {
        let Self { clusters, bindings: [own, wide], works, taint_policies, tenants, namespaces } = self;
        let all = [clusters, own, wide, works, taint_policies, tenants, namespaces];
        let newest = all.iter().flat_map(|snapshot| snapshot.range(None, None)).map(|object| object.revision).max();
        Version { newest, count: all.iter().map(|snapshot| snapshot.len()).sum() }
    }

    pub fn losses(&self, config: Config, vitals: ReadVitals, now: Timestamp) -> Losses {
        let facts = Facts {
            taint_policies: self.taint_policies.range(None, None).filter_map(|it| it.parse().ok()).collect(),
            tenancy: self.tenancy(),
            works: &|cluster, name| self.works.get(&WORKS.key(&execution_namespace(cluster), name))?.parse().ok(),
            vitals,
            config,
            now,
        };
        let mut rehearsal = Rehearsal::new(self.clusters.range(None, None).filter_map(|it| it.parse().ok()), facts);
        let (by_cluster, wide) = self.index(&mut rehearsal);
        let mut losses = Losses::new();
        for (cluster, entries) in by_cluster {
            let read = |entry: Entry| match entry {
                Entry::Narrow(object) => parse(object).map(Cow::Owned),
                Entry::Wide(index) => Some(Cow::Borrowed(&wide[index])),
            };
            let bindings = Vec::from_iter(entries.into_iter().filter_map(read));
            let findings = rehearsal.lose(&BTreeSet::from([cluster.clone()]), bindings.iter().map(|it| &**it));
            for finding in findings.into_iter().filter(|finding| finding.outcome.is_a_loss()) {
                *losses.entry((cluster.clone(), finding.outcome)).or_default() += 1;
            }
        }
        losses
    }

    /// The bindings that have a copy in each joined cluster.
    fn index(&self, rehearsal: &mut Rehearsal) -> (BTreeMap<String, Vec<Entry<'_>>>, Vec<ResourceBinding>) {
        let names = self.clusters.range(None, None).map(|cluster| (cluster.key.name.to_string(), Vec::new()));
        let (mut by_cluster, mut wide) = (BTreeMap::from_iter(names), Vec::new());
        for object in self.bindings.iter().flat_map(|all| all.range(None, None)).filter(|it| !it.is_deleting()) {
            let Some(binding) = parse(object) else { continue };
            rehearsal.note(&binding);
            let mut holders = binding.spec.targets();
            holders.extend(binding.spec.lingering().map(|task| &*task.from_cluster));
            let is_wide = holders.len() > WIDE;
            for name in holders {
                if let Some(entries) = by_cluster.get_mut(name) {
                    entries.push(if is_wide { Entry::Wide(wide.len()) } else { Entry::Narrow(object) });
                }
            }
            wide.extend(is_wide.then_some(binding));
        }
        (by_cluster, wide)
    }

    fn tenancy(&self) -> Tenancy {
        let mut tenancy = Tenancy::default();
        for tenant in self.tenants.range(None, None) {
            tenancy.set_tenant(&tenant.key.name, tenant.parse().ok());
        }
        for namespace in self.namespaces.range(None, None) {
            let labels = namespace.meta.labels.iter().map(|(key, value)| (key.into(), value.into()));
            tenancy.set_namespace(&namespace.key.name, Some(labels.collect()));
        }
        tenancy
    }
}

/// Without the parts that grow with its clusters and that no planner reads.
fn parse(object: &Object) -> Option<ResourceBinding> {
    let mut binding: ResourceBinding = object.parse().ok()?;
    binding.metadata.managed_fields = Vec::new();
    binding.status.aggregated_status = Vec::new();
    if let Some(rollout) = &mut binding.status.rollout {
        rollout.clusters = Vec::new();
    }
    Some(binding)
}
