//! The rights of pull agents. They follow from each Cluster and are not stored, so they begin and end with it, and last
//! through an unjoin, when the namespace that would hold a RoleBinding is being emptied.

use std::collections::HashMap;

use flotilla_api::enrolment::{AGENT_PATH, REGISTRATION, REGISTRATION_PREFIX, USER_PREFIX};
use flotilla_api::object::Object;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTER_NAMESPACE, execution_namespace};
use serde_json::Value;

use super::rule::Rule;

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// The object with the cluster's name, in this namespace.
    Namesake(&'static str),
    /// All in the namespace of the cluster's Works.
    OwnNamespace,
    All,
}

/// Verbs, an API group, resources, and which of their objects.
#[rustfmt::skip]
const RIGHTS: &[(&str, &str, &str, Reach)] = &[
    ("get list watch", "cluster.karmada.io", "clusters", Reach::Namesake("")),
    ("patch", "cluster.karmada.io", "clusters/status", Reach::Namesake("")),
    ("create", "cluster.karmada.io", "clusters/tunnel", Reach::Namesake("")),
    ("create patch", "coordination.k8s.io", "leases", Reach::Namesake(CLUSTER_NAMESPACE)),
    ("get list patch watch", "work.karmada.io", "works", Reach::OwnNamespace),
    ("patch", "work.karmada.io", "works/status", Reach::OwnNamespace),
    // What kinds mean is the same for every cluster.
    ("list watch", "apiextensions.k8s.io", "customresourcedefinitions", Reach::All),
    ("list watch", "config.karmada.io", "resourceinterpretercustomizations", Reach::All),
    ("list watch", "config.karmada.io", "resourceinterpreterwebhookconfigurations", Reach::All),
];

/// By the name of the cluster.
#[derive(Default)]
pub(super) struct Agents(HashMap<String, Grant>);

struct Grant {
    registration: String,
    /// Each with the namespace where it holds, or `""` for all.
    rules: Vec<(String, Rule)>,
}

/// The one under which a Cluster's agent has its rights.
pub fn registration(cluster: &Object) -> Option<String> {
    let is_pulled = cluster.spec::<Value>().is_ok_and(|spec| spec["syncMode"] == "Pull");
    cluster.annotation(REGISTRATION).filter(|_| is_pulled)
}

impl Agents {
    pub(super) fn change(&mut self, name: &str, cluster: Option<&Object>) {
        match cluster.and_then(registration) {
            Some(registration) => self.0.insert(name.into(), Grant { registration, rules: rules(name) }),
            None => self.0.remove(name),
        };
    }

    pub(super) fn includes(&self, user: &User) -> bool {
        self.grant(user).is_some()
    }

    pub(super) fn rules<'a>(&'a self, user: &User, namespace: &'a str) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let all = self.grant(user).into_iter().flat_map(|grant| &grant.rules);
        all.filter(move |(scope, _)| scope.is_empty() || scope == namespace).map(|(_, rule)| rule)
    }

    fn grant(&self, user: &User) -> Option<&Grant> {
        let grant = self.0.get(user.username.strip_prefix(USER_PREFIX)?)?;
        let mut held = user.groups.iter().filter_map(|group| group.strip_prefix(REGISTRATION_PREFIX));
        held.any(|id| id == grant.registration).then_some(grant)
    }
}

fn rules(cluster: &str) -> Vec<(String, Rule)> {
    let words = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
    let on_resources = RIGHTS.iter().map(|&(verbs, group, resources, reach)| {
        let (scope, resource_names) = match reach {
            Reach::Namesake(namespace) => (namespace.into(), vec![cluster.into()]),
            Reach::OwnNamespace => (execution_namespace(cluster), Vec::new()),
            Reach::All => (String::new(), Vec::new()),
        };
        let (verbs, api_groups, resources) = (words(verbs), words(group), words(resources));
        (scope, Rule { verbs, api_groups, resources, resource_names, urls: Vec::new() })
    });
    let on_path = Rule { verbs: words("get post"), urls: words(AGENT_PATH), ..Rule::default() };
    on_resources.chain([(String::new(), on_path)]).collect()
}
