//! What is kept of a ResourceQuota, and how many more pods it allows.

use flotilla_api::karmada::pod::Component;
use flotilla_api::karmada::resources::{Amounts, ResourceList};
use flotilla_api::object::ObjectMeta;
use flotilla_api::selector::Requirement;
use serde::Deserialize;

pub(super) struct Quota {
    pub namespace: String,
    pub name: String,
    /// For each limit: the resource that it counts, and how much of it is left.
    left: Vec<(String, i64)>,
    scopes: Vec<Requirement>,
}

impl Quota {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let left = spec.hard.iter().map(|(key, hard)| {
            // A pod's limit is at least its request, so a quota on limits bounds requests too.
            let resource =
                ["requests.", "limits.", "count/"].iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(key);
            let used = status.used.get(key).copied().unwrap_or_default();
            (resource.to_owned(), Amounts::scale(resource, *hard).saturating_sub(Amounts::scale(resource, used)))
        });
        let plain = spec.scopes.iter().map(|key| Requirement {
            key: key.clone(),
            operator: "Exists".into(),
            values: Vec::new(),
        });
        let selected = spec.scope_selector.match_expressions.into_iter();
        let selected =
            selected.map(|term| Requirement { key: term.scope_name, operator: term.operator, values: term.values });
        let scopes = plain.chain(selected).collect();
        Ok(Self { namespace: metadata.namespace, name: metadata.name, left: left.collect(), scopes })
    }

    /// How many times `unit` fits, once each of `assumed` is counted so many times.
    pub fn allows<'a>(&self, unit: &[Component], assumed: impl Iterator<Item = (&'a [Component], u32)>) -> u32 {
        let (each, mut taken) = (self.charge(unit), Amounts::default());
        assumed.for_each(|(components, units)| taken.add(&self.charge(components), units.into()));
        let fits = |(resource, left): &(String, i64)| {
            left.saturating_sub(taken.get(resource)).max(0).checked_div(each.get(resource))
        };
        self.left.iter().filter_map(fits).min().and_then(|fits| u32::try_from(fits).ok()).unwrap_or(u32::MAX)
    }

    fn charge(&self, components: &[Component]) -> Amounts {
        let mut sum = Amounts::default();
        for component in components {
            let each = component.each_pod();
            let class = component.replica_requirements.as_ref().map(|asked| asked.priority_class_name.as_str());
            let is_best_effort = each.get("cpu") == 0 && each.get("memory") == 0;
            let covers = |scope: &Requirement| match scope.key.as_str() {
                "PriorityClass" => scope.accepts(class.filter(|class| !class.is_empty())),
                "BestEffort" => is_best_effort,
                "NotBestEffort" => !is_best_effort,
                // The requirements do not say whether a pod has a deadline or an affinity. Most have neither.
                other => other == "NotTerminating",
            };
            if self.scopes.iter().all(covers) {
                sum.add(&each, component.pods().into());
            }
        }
        sum
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: ResourceList,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeTerm {
    scope_name: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    used: ResourceList,
}
