//! Roles and bindings, indexed by subject and namespace, so that a decision looks only at the user's own bindings.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTER_ROLES, ROLES};
use serde::Deserialize;

use super::agents::Agents;
use super::rule::{Rule, list};

#[derive(Default)]
pub(super) struct Index {
    roles: HashMap<ObjectKey, Vec<Rule>>,
    users: HashMap<String, Grants>,
    groups: HashMap<String, Grants>,
    pub(super) agents: Agents,
}

/// For each namespace (`""` for the whole cluster), each binding's name and its role.
type Grants = HashMap<Arc<str>, HashMap<Arc<str>, ObjectKey>>;

impl Index {
    /// The rules that hold for `user` in `namespace`.
    pub(super) fn rules<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Rule> {
        let groups = user.groups.iter().filter_map(|group| self.groups.get(group));
        let scopes = move || [""].into_iter().chain(Some(namespace).filter(|namespace| !namespace.is_empty()));
        (self.users.get(&user.username).into_iter().chain(groups))
            .flat_map(move |grants| scopes().filter_map(|scope| grants.get(scope)))
            .flat_map(HashMap::values)
            .filter_map(|role| self.roles.get(role))
            .flatten()
            .chain(self.agents.rules(user, namespace))
    }

    pub(super) fn role(&self, key: &ObjectKey) -> Option<&[Rule]> {
        self.roles.get(key).map(Vec::as_slice)
    }

    pub(super) fn change_role(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(old) = old {
            self.roles.remove(&old.key);
        }
        if let Some(new) = new {
            // What cannot be read grants nothing.
            self.roles.insert(new.key.clone(), new.parse::<Role>().unwrap_or_default().rules);
        }
    }

    pub(super) fn change_binding(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(old) = old {
            let ObjectKey { namespace, name, .. } = &old.key;
            for subject in old.parse::<Binding>().unwrap_or_default().subjects {
                let Some((subjects, subject)) = self.entry_of(subject, namespace) else { continue };
                let Some(grants) = subjects.get_mut(&subject) else { continue };
                if let Some(bindings) = grants.get_mut(namespace)
                    && bindings.remove(name).is_some()
                    && bindings.is_empty()
                {
                    grants.remove(namespace);
                }
                if grants.is_empty() {
                    subjects.remove(&subject);
                }
            }
        }
        if let Some(new) = new {
            let ObjectKey { namespace, name, .. } = &new.key;
            let binding = new.parse::<Binding>().unwrap_or_default();
            let role = binding.role(namespace);
            for subject in binding.subjects {
                let Some((subjects, subject)) = self.entry_of(subject, namespace) else { continue };
                let grants = subjects.entry(subject).or_default();
                grants.entry(namespace.clone()).or_default().insert(name.clone(), role.clone());
            }
        }
    }

    /// The map that holds a subject of a binding in `namespace`, and its key there.
    fn entry_of(&mut self, subject: Reference, namespace: &str) -> Option<(&mut HashMap<String, Grants>, String)> {
        match subject.kind.as_str() {
            "User" => Some((&mut self.users, subject.name)),
            "Group" => Some((&mut self.groups, subject.name)),
            "ServiceAccount" => {
                let namespace = [&subject.namespace, namespace].into_iter().find(|one| !one.is_empty())?;
                Some((&mut self.users, format!("system:serviceaccount:{namespace}:{}", subject.name)))
            }
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Role {
    #[serde(deserialize_with = "list")]
    pub rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Binding {
    role_ref: Reference,
    #[serde(deserialize_with = "list")]
    subjects: Vec<Reference>,
}

impl Binding {
    /// The role that this binding grants, if it is in `namespace`.
    pub(super) fn role(&self, namespace: &str) -> ObjectKey {
        match self.role_ref.kind.as_str() {
            "ClusterRole" => CLUSTER_ROLES.key("", &self.role_ref.name),
            _ => ROLES.key(namespace, &self.role_ref.name),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
    namespace: String,
}

#[cfg(test)]
mod tests {
    use flotilla_api::key::Revision;
    use flotilla_api::well_known::{CLUSTER_ROLE_BINDINGS, ROLE_BINDINGS};
    use serde_json::{Value, json};

    use super::*;

    fn object(key: ObjectKey, mut value: Value) -> Object {
        value["metadata"] = json!({});
        Object::new(key, Revision(1), value.to_string().as_bytes()).unwrap()
    }

    fn binding(namespace: &str, role_kind: &str, subject_kind: &str) -> Object {
        let collection = if namespace.is_empty() { CLUSTER_ROLE_BINDINGS } else { ROLE_BINDINGS };
        let subject = json!({"kind": subject_kind, "name": "x"});
        object(
            collection.key(namespace, "b"),
            json!({"roleRef": {"kind": role_kind, "name": "r"}, "subjects": [subject, subject]}),
        )
    }

    #[test]
    fn a_binding_grants_only_to_its_subjects_in_its_namespace_until_it_is_removed() {
        let user =
            |name: &str, group: &str| User { username: name.into(), groups: vec![group.into()], ..User::default() };
        let cases = [
            (binding("a", "Role", "User"), user("x", "g"), [None, Some("role"), None]),
            (binding("b", "Role", "User"), user("x", "g"), [None; 3]),
            (binding("a", "Role", "User"), user("y", "x"), [None; 3]),
            (binding("a", "ClusterRole", "Group"), user("y", "x"), [None, Some("cluster"), None]),
            (binding("", "ClusterRole", "Group"), user("y", "x"), [Some("cluster"); 3]),
            (binding("", "ClusterRole", "Group"), user("x", "g"), [None; 3]),
            (
                binding("a", "Role", "ServiceAccount"),
                user("system:serviceaccount:a:x", "g"),
                [None, Some("role"), None],
            ),
            (binding("a", "Role", "ServiceAccount"), user("system:serviceaccount:b:x", "g"), [None; 3]),
        ];
        for (number, (binding, user, expected)) in cases.into_iter().enumerate() {
            let mut index = Index::default();
            for (key, verb) in [(ROLES.key("a", "r"), "role"), (CLUSTER_ROLES.key("", "r"), "cluster")] {
                index.change_role(None, Some(&object(key, json!({"rules": [{"verbs": [verb]}]}))));
            }
            index.change_binding(None, Some(&binding));
            let granted =
                ["", "a", "b"].map(|namespace| index.rules(&user, namespace).next().map(|rule| &*rule.verbs[0]));
            assert_eq!(granted, expected, "case {number}");
            index.change_binding(Some(&binding), None);
            assert!(index.users.is_empty() && index.groups.is_empty(), "case {number}");
        }
    }
}
