//! Finds the few policies or needs that may want a template, and the templates that one may want, without looking at all.

mod index;
mod labelled;

use std::collections::BTreeSet;

use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::ResourceSelector;
use flotilla_api::key::ObjectKey;
use flotilla_api::selector::{LabelSelector, Labels};
use flotilla_interpreter::ANY_KIND;
use flotilla_plan::scope;

pub use self::index::{Index, MOST_TERMS};
pub use self::labelled::Labelled;
use crate::{Context, links};

/// A label that a template must have, with its value if that matters.
pub type Term = (String, Option<String>);

/// Templates of one kind. An empty namespace or name stands for any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// In order.
    pub terms: Vec<Term>,
}

impl Reach {
    /// What a selector reaches from a policy in `namespace`.
    pub fn of(selector: &ResourceSelector, namespace: &str) -> Vec<Self> {
        let namespace = if namespace.is_empty() { &selector.namespace } else { namespace };
        Self::whole(&selector.kind, namespace).narrowed(&selector.name, selector.label_selector.as_ref())
    }

    /// All of a kind, which may be [`ANY_KIND`].
    pub fn whole(kind: &str, namespace: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: String::new(), terms: Vec::new() }
    }

    /// To one name, or else to some labels. Together the parts hold all that the selector matches, and maybe more.
    pub fn narrowed(self, name: &str, selector: Option<&LabelSelector>) -> Vec<Self> {
        let Some(selector) = selector.filter(|_| name.is_empty()) else {
            return vec![Self { name: name.into(), ..self }];
        };
        let equal = selector.match_labels.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
        let (mut terms, mut choice) = (BTreeSet::from_iter(equal), None);
        for term in &selector.match_expressions {
            match (term.operator.as_str(), &term.values[..]) {
                ("In", [only]) => drop(terms.insert((term.key.clone(), Some(only.clone())))),
                ("In", _) if choice.is_none() => choice = Some(term),
                ("In" | "Exists", _) => drop(terms.insert((term.key.clone(), None))),
                _ => {}
            }
        }
        let with = |term: Option<Term>| {
            let terms = BTreeSet::from_iter(terms.iter().cloned().chain(term));
            Self { terms: terms.into_iter().take(MOST_TERMS).collect(), ..self.clone() }
        };
        match choice {
            Some(term) => term.values.iter().map(|value| with(Some((term.key.clone(), Some(value.clone()))))).collect(),
            None => vec![with(None)],
        }
    }

    /// The keys of the bindings of the templates in it.
    pub fn bindings(&self, context: &Context) -> Vec<ObjectKey> {
        let (cache, catalog) = (context.registry.cache(), context.registry.catalog());
        let binding = |template: &ObjectKey| {
            let found = links::binding(cache, Identity::new(catalog.stored(&template.collection)?, template));
            Some(found.ok()?.key.clone())
        };
        self.templates(context).iter().filter_map(binding).collect()
    }

    /// The keys of the templates that exist in it.
    pub fn templates(&self, context: &Context) -> Vec<ObjectKey> {
        let (cache, catalog, mut keys) = (context.registry.cache(), context.registry.catalog(), Vec::new());
        let namespace = Some(&*self.namespace).filter(|name| !name.is_empty());
        for resource in catalog.all().iter().filter(|resource| [&resource.kind, ANY_KIND].contains(&&*self.kind)) {
            if !self.name.is_empty() && resource.namespaced != self.namespace.is_empty() {
                keys.push(resource.collection.key(&self.namespace, &self.name));
                continue;
            }
            let all = match context.labelled.fewest(&resource.collection, namespace, &self.terms) {
                Some(few) => Vec::from_iter(few.iter().filter_map(|key| cache.get(key))),
                None => cache.snapshot(&resource.collection).range(namespace, None).cloned().collect(),
            };
            let found =
                all.iter().filter(|one| ["", &one.key.name].contains(&&*self.name) && self.admits(&one.meta.labels));
            keys.extend(found.map(|one| one.key.clone()));
        }
        keys.retain(scope::is_template);
        keys
    }

    fn admits(&self, labels: &impl Labels) -> bool {
        let holds = |(key, wanted): &Term| {
            labels.value_of(key).is_some_and(|value| wanted.as_ref().is_none_or(|it| it == value))
        };
        self.terms.iter().all(holds)
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::well_known::CONFIG_MAPS;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::testing::Running;

    fn labels() -> impl Strategy<Value = std::collections::BTreeMap<String, String>> {
        prop::collection::btree_map("[a-c]", "[x-z]", 0..3)
    }

    fn selector() -> impl Strategy<Value = LabelSelector> {
        let term = ("[a-c]", "In|NotIn|Exists|DoesNotExist", prop::collection::vec("[x-z]", 1..3));
        let term = term.prop_map(|(key, operator, values)| json!({"key": key, "operator": operator, "values": values}));
        (labels(), prop::collection::vec(term, 0..3)).prop_map(|(equal, terms)| {
            serde_json::from_value(json!({"matchLabels": equal, "matchExpressions": terms})).unwrap()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_a_selector_matches_is_found_from_both_sides(
            selectors in prop::collection::vec(selector(), 8),
            rounds in prop::collection::vec(prop::collection::vec(labels(), 8), 2),
        ) {
            let reaches = |selector| Reach::whole("ConfigMap", "default").narrowed("", Some(selector));
            let mut index = Index::default();
            selectors.iter().enumerate().for_each(|(at, one)| drop(index.set(&at, Some((at, reaches(one))))));
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
            runtime.block_on(async {
                let hub = Running::start(async |_| {}).await;
                for (at, labels) in rounds.iter().flat_map(|round| round.iter().enumerate()) {
                    let key = CONFIG_MAPS.key("default", &format!("map-{at}"));
                    hub.ensure(key.clone(), json!({})).await.unwrap();
                    let old = hub.cache().get(&key).unwrap();
                    let new = hub.edit(&old, |map| map["metadata"]["labels"] = json!(labels)).await.unwrap();
                    let near = index.near("ConfigMap", &key, new.meta.labels.iter());
                    for (at, selector) in selectors.iter().enumerate() {
                        let is_found = reaches(selector).iter().any(|it| it.templates(&hub.context).contains(&key));
                        assert_eq!(is_found, near.contains_key(&at));
                        assert!(is_found || !selector.matches(labels));
                        assert!(!is_found || selector.matches(labels) || !selector.match_expressions.is_empty());
                    }
                }
            });
        }
    }
}
