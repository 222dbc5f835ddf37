//! A request's selectors, split into what the members can match and what the hub must, since it changes that.

use std::collections::BTreeSet;

use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::object::ObjectMeta;
use flotilla_api::selector::{self, FieldRequirement, FieldSelector, LabelSelector, Requirement};
use flotilla_api::well_known::CLUSTER_LABEL;
use flotilla_search::Search;
use flotilla_store::registry::Filter;
use serde_json::json;

use super::{JOB_LABELS, as_shown};

const NAME: &str = "metadata.name";

#[derive(Default)]
pub(super) struct Selection {
    own_labels: Vec<Requirement>,
    names: Vec<FieldRequirement>,
    members_labels: String,
    members_fields: String,
}

impl Selection {
    /// `name` is the one in the URL, or empty. `None` if no member's pod can match.
    pub fn of(filter: &Filter, name: &str) -> Option<Self> {
        let is_own = |term: &Requirement| {
            term.key == CLUSTER_LABEL || JOB_LABELS.contains(&&*term.key) || ["Gt", "Lt"].contains(&&*term.operator)
        };
        let (own_labels, match_expressions) = filter.labels.match_expressions.iter().cloned().partition(is_own);
        let (mut names, mut fields): (Vec<_>, Vec<_>) =
            filter.fields.0.iter().cloned().partition(|it| it.field == NAME);
        let named = |value: &str| FieldRequirement { field: NAME.into(), equal: true, value: value.into() };
        names.extend((!name.is_empty()).then(|| named(name)));
        if let Some(term) = names.iter().find(|term| term.equal) {
            fields.push(named(term.value.rsplit_once('.')?.0));
        }
        let members_labels = selector::to_text(&json!(LabelSelector { match_expressions, ..filter.labels.clone() }));
        Some(Self { own_labels, names, members_labels, members_fields: FieldSelector(fields).to_string() })
    }

    pub fn narrow(&self, search: Search) -> Search {
        Search { labels: self.members_labels.clone(), fields: self.members_fields.clone(), ..search }
    }

    /// Those of `clusters` that may have a match.
    pub fn among(&self, mut clusters: BTreeSet<String>) -> BTreeSet<String> {
        clusters.retain(|cluster| {
            let is_in_it = |term: &FieldRequirement| term.value.rsplit_once('.').is_some_and(|(_, it)| it == cluster);
            self.own_labels.iter().all(|term| term.key != CLUSTER_LABEL || term.accepts(Some(cluster)))
                && self.names.iter().all(|term| !term.equal || is_in_it(term))
        });
        clusters
    }

    /// Of a pod that its member has matched.
    pub fn admits(&self, pod: &ObjectMeta, cluster: &str, template: &ObjectReference) -> bool {
        if self.own_labels.is_empty() && self.names.is_empty() {
            return true;
        }
        let shown = as_shown(pod, cluster, template);
        self.own_labels.iter().all(|term| term.accepts(shown.labels.get(&term.key).map(String::as_str)))
            && self.names.iter().all(|term| (term.value == shown.name) == term.equal)
    }

    pub fn reads_label(&self, key: &str) -> bool {
        self.own_labels.iter().any(|term| term.key == key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_asked_what_they_can_answer_and_only_if_they_can() {
        let cases = [
            ("", "", Some("east west||")),
            (
                "app=web,flotilla.io/cluster!=east",
                "status.phase=Running",
                Some("west|app in (web)|status.phase=Running"),
            ),
            ("!flotilla.io/cluster", "", Some("||")),
            ("controller-uid=u,n>1", "metadata.name!=a.east", Some("east west||")),
            ("", "metadata.name=a.b.east", Some("east||metadata.name=a.b")),
            ("", "metadata.name=a", None),
        ];
        for (labels, fields, expected) in cases {
            let filter = Filter { labels: labels.parse().unwrap(), fields: fields.parse().unwrap() };
            let split = Selection::of(&filter, "").map(|it| {
                let asked = Vec::from_iter(it.among(["east".into(), "west".into()].into())).join(" ");
                format!("{asked}|{}|{}", it.members_labels, it.members_fields)
            });
            assert_eq!(split.as_deref(), expected, "{labels} {fields}");
        }
    }
}
