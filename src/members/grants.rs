//! Who has been granted a member's proxy on the hub, and so as whom the hub may act in that member.
//!
//! The rules that a member's impersonator gets, and the headers that a request gets, come from the same set. So the
//! hub never asks for a group that the member would refuse, and a group that nobody granted never travels.

use std::collections::BTreeSet;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES};
use flotilla_client::relay;
use flotilla_pki::{ADMIN_USER, MASTERS};
use flotilla_store::{Cache, Mirror};
use http::HeaderMap;
use serde_json::{Value, json};

const AUTHENTICATED: &str = "system:authenticated";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const ACCOUNT_GROUPS: &str = "system:serviceaccounts";

pub struct Grants {
    /// Only those that grant a proxy.
    roles: Mirror<Reach>,
    bindings: Mirror<Binding>,
}

/// The clusters that a role opens.
#[derive(Debug, PartialEq)]
enum Reach {
    All,
    Only(BTreeSet<String>),
}

struct Binding {
    role: String,
    /// Kinds and names.
    subjects: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub struct Subjects {
    users: BTreeSet<String>,
    accounts: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Grants {
    pub fn new(cache: &Cache) -> Self {
        let bindings = Mirror::new(cache, &[CLUSTER_ROLE_BINDINGS], |binding| {
            let binding = binding.value();
            let subjects = binding.items(&["subjects"]).iter();
            let subjects = subjects.map(|subject| (subject.text(&["kind"]).into(), subject.text(&["name"]).into()));
            Some(Binding { role: binding.text(&["roleRef", "name"]).into(), subjects: subjects.collect() })
        });
        Self { roles: Mirror::new(cache, &[CLUSTER_ROLES], |role| Reach::of(&role.value())), bindings }
    }

    pub fn of(&self, cluster: &str) -> Subjects {
        let mut subjects = Subjects::default();
        // The administrator needs no role on the hub.
        subjects.add("User", ADMIN_USER);
        subjects.add("Group", MASTERS);
        for binding in self.bindings.all().values() {
            if self.roles.get(&CLUSTER_ROLES.key("", &binding.role)).is_some_and(|reach| reach.covers(cluster)) {
                binding.subjects.iter().for_each(|(kind, name)| subjects.add(kind, name));
            }
        }
        subjects
    }
}

impl Reach {
    fn of(role: &Value) -> Option<Self> {
        let mut names = BTreeSet::new();
        for rule in role.items(&["rules"]) {
            let has = |field, wanted: &[&str]| {
                let mut listed = rule.items(&[field]).iter().filter_map(Value::as_str);
                listed.any(|one| one == "*" || wanted.contains(&one))
            };
            if has("apiGroups", &["cluster.karmada.io"]) && has("resources", &["clusters/proxy", "*/proxy"]) {
                match rule.items(&["resourceNames"]) {
                    [] => return Some(Self::All),
                    named => names.extend(named.iter().filter_map(Value::as_str).map(String::from)),
                }
            }
        }
        (!names.is_empty()).then_some(Self::Only(names))
    }

    fn covers(&self, cluster: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(cluster),
        }
    }
}

impl Subjects {
    fn add(&mut self, kind: &str, name: &str) {
        // A member checks a service account's user name as that account.
        let account = name.strip_prefix(ACCOUNT_PREFIX).and_then(|rest| rest.split_once(':'));
        match (kind, account) {
            ("User", Some((_, account))) => self.accounts.insert(account.into()),
            ("User", None) => self.users.insert(name.into()),
            ("ServiceAccount", _) => self.accounts.insert(name.into()),
            _ => self.groups.insert(name.into()),
        };
    }

    /// The rules of the impersonator's ClusterRole.
    pub fn rules(&self) -> Vec<Value> {
        // Nobody can list the members of a group, so to let them in is to let in any name.
        let granted = || self.groups.iter().filter(|group| *group != MASTERS);
        let any_user = granted().any(|group| !group.starts_with(ACCOUNT_GROUPS));
        let any_account = granted().any(|group| group.starts_with(ACCOUNT_GROUPS) || group == AUTHENTICATED);
        [
            ("users", &self.users, any_user),
            ("serviceaccounts", &self.accounts, any_account),
            ("groups", &self.groups, false),
        ]
        .into_iter()
        .filter(|(_, names, any)| *any || !names.is_empty())
        .map(|(resource, names, any)| {
            let mut rule = json!({"verbs": ["impersonate"], "apiGroups": [""], "resources": [resource]});
            rule.set(&["resourceNames"], (!any).then(|| json!(names)));
            rule
        })
        .collect()
    }

    /// Names `user`, with those of its groups that have been granted the proxy.
    pub(super) fn impersonate(&self, user: &User, headers: &mut HeaderMap) -> Result<(), ApiError> {
        // A member takes an empty name for no impersonation at all.
        if user.username.is_empty() {
            return Err(ApiError::forbidden("a user with no name cannot reach a member"));
        }
        relay::identify(headers, "impersonate-user", &user.username)?;
        // The member adds these by itself, but a service account's only if no group is named.
        let is_account = user.username.starts_with(ACCOUNT_PREFIX);
        let is_implied = |group: &str| group == AUTHENTICATED || is_account && group.starts_with(ACCOUNT_GROUPS);
        let mut groups = user.groups.iter().filter(|group| self.groups.contains(*group) && !is_implied(group));
        groups.try_for_each(|group| relay::identify(headers, "impersonate-group", group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subjects(all: &[(&str, &str)]) -> Subjects {
        let mut subjects = Subjects::default();
        all.iter().for_each(|(kind, name)| subjects.add(kind, name));
        subjects
    }

    #[test]
    fn a_role_opens_the_clusters_that_its_proxy_rules_name() {
        let east = || Some(Reach::Only(["east".into()].into()));
        for (group, resource, names, reach) in [
            ("cluster.karmada.io", "clusters/proxy", json!(["east"]), east()),
            ("cluster.karmada.io", "*/proxy", json!(["east"]), east()),
            ("cluster.karmada.io", "clusters/proxy", json!(null), Some(Reach::All)),
            ("*", "*", json!([]), Some(Reach::All)),
            ("other.io", "clusters/proxy", json!(null), None),
            ("*", "*", json!(["east"]), east()),
            ("cluster.karmada.io", "clusters", json!(["east"]), None),
            ("", "*", json!(null), None),
        ] {
            let role = json!({"rules": [{"apiGroups": [group], "resources": [resource], "resourceNames": names}]});
            assert_eq!(Reach::of(&role), reach, "{role}");
        }
    }

    #[test]
    fn the_impersonator_gets_any_name_only_when_a_group_needs_it() {
        let cases: [(&[(&str, &str)], &str); 4] = [
            (&[("User", "ann"), ("Group", MASTERS)], r#"users ["ann"], groups ["system:masters"]"#),
            (&[("ServiceAccount", "a"), ("User", "system:serviceaccount:x:b")], r#"serviceaccounts ["a","b"]"#),
            (&[("User", "ann"), ("Group", "dev")], r#"users null, groups ["dev"]"#),
            (&[("Group", "system:serviceaccounts:x")], r#"serviceaccounts null, groups ["system:serviceaccounts:x"]"#),
        ];
        for (all, expected) in cases {
            let show = |rule: &Value| format!("{} {}", rule["resources"][0].as_str().unwrap(), rule["resourceNames"]);
            assert_eq!(Vec::from_iter(subjects(all).rules().iter().map(show)).join(", "), expected);
        }
    }

    #[test]
    fn only_granted_groups_travel_and_no_name_is_bent() {
        let granted = subjects(&[("Group", "dev"), ("Group", AUTHENTICATED), ("Group", ACCOUNT_GROUPS)]);
        let sent = |username: &str, groups: &[&str]| {
            let groups = groups.iter().map(ToString::to_string).collect();
            let mut headers = HeaderMap::new();
            granted.impersonate(&User { username: username.into(), groups, ..User::default() }, &mut headers).ok()?;
            Some(Vec::from_iter(headers.values().map(|value| value.to_str().unwrap())).join(" "))
        };
        assert_eq!(sent("ann", &["dev", "ops", AUTHENTICATED]).unwrap(), "ann dev");
        assert_eq!(sent("system:serviceaccount:x:a", &[ACCOUNT_GROUPS]).unwrap(), "system:serviceaccount:x:a");
        assert_eq!(["", "ann ", "ann\nx: y"].map(|name| sent(name, &[])), [None, None, None]);
    }
}
