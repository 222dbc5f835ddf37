//! The accounts that the hub has in a member.
//!
//! `karmadactl unjoin` deletes Karmada's account, its role and its whole namespace by name, so the hub shares none of
//! those names. Earlier releases did: such an account is closed only if nothing shows that Karmada uses it too.

use anyhow::{Context, Result};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{OWN_ACCOUNT, OWN_ROLE_PREFIX};
use flotilla_api::well_known::{IMPERSONATOR_ACCOUNT, WORK_NAMESPACE, execution_namespace};
use flotilla_client::{Client, collection_path, object_path};
use serde_json::{Value, json};

use super::membership::{FIELD_MANAGER, Placed, RBAC};

const KARMADA_ROLE_PREFIX: &str = "karmada-controller-manager:";
const BINDINGS: &str = "clusterrolebindings";

pub struct Account {
    namespace: String,
    cluster: String,
    has_own_names: bool,
}

impl Account {
    pub fn new(cluster: &str, namespace: &str) -> Self {
        Self { namespace: namespace.into(), cluster: cluster.into(), has_own_names: true }
    }

    /// The one that the hub uses for a Cluster. Its namespace is that of its token on the hub. In pull mode there is none.
    pub fn of(cluster: &Value) -> Option<Self> {
        let namespace = cluster["spec"]["secretRef"]["namespace"].as_str()?;
        let has_own_names = cluster.annotation(OWN_ACCOUNT).is_some();
        (cluster["spec"]["syncMode"] == "Push").then(|| Self { has_own_names, ..Self::new(cluster.name(), namespace) })
    }

    pub fn name(&self) -> String {
        format!("{}-{}", if self.has_own_names { "flotilla" } else { "karmada" }, self.cluster)
    }

    /// In the order of creation. The last holds its token.
    pub fn parts(&self) -> [Placed; 4] {
        let (account, namespace) = (self.name(), &self.namespace);
        let role = format!("{}{account}", if self.has_own_names { OWN_ROLE_PREFIX } else { KARMADA_ROLE_PREFIX });
        let rules = json!({"rules": [
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
            {"nonResourceURLs": ["*"], "verbs": ["get"]},
        ]});
        let grant = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        });
        let [identity, token] = with_token(&account, namespace);
        [
            identity,
            Placed::new(RBAC, ("ClusterRole", "clusterroles"), "", &role, rules),
            Placed::new(RBAC, ("ClusterRoleBinding", BINDINGS), "", &role, grant),
            token,
        ]
    }

    /// The account through which the cluster proxy acts as a user, and its token. The hub sends it its rights.
    pub fn impersonator(&self) -> [Placed; 2] {
        with_token(IMPERSONATOR_ACCOUNT, &self.namespace)
    }

    /// Whether the hub gives up its rights by itself, once it has cleared the member.
    pub fn closes_itself(&self) -> bool {
        self.has_own_names
    }

    /// What to tell a user who must close it by hand.
    pub fn advice(&self) -> String {
        let unless = if self.has_own_names { "" } else { ", unless Karmada uses them" };
        let (name, namespace) = (self.name(), &self.namespace);
        format!(
            "the member keeps the accounts {name} and {IMPERSONATOR_ACCOUNT} in {namespace}; delete them there{unless}"
        )
    }

    /// Deletes both accounts, but for what its `successor` uses. Returns the names of those that it leaves to Karmada.
    pub async fn close(&self, member: &Client, successor: Option<&Self>) -> Result<Vec<String>> {
        // Karmada sends this binding to each of its members. It is all that shows of one that found the accounts there.
        let karmadas = member.find(&object_path(RBAC, BINDINGS, "", IMPERSONATOR_ACCOUNT)).await?.unwrap_or_default();
        let shares_namespace = karmadas.items(&["subjects"]).iter().any(|it| it["namespace"] == *self.namespace);
        let shares_name = !self.has_own_names
            && !karmadas.is_null()
            && karmadas.annotation(WORK_NAMESPACE).is_none_or(|space| space == execution_namespace(&self.cluster));
        let in_use = successor.iter().flat_map(|next| next.parts().into_iter().chain(next.impersonator()));
        let in_use = Vec::from_iter(in_use.map(|part| part.path));
        let mut left = Vec::new();
        for (parts, is_shared) in [(&self.impersonator()[..], shares_namespace), (&self.parts(), shares_name)] {
            let mut found = Vec::new();
            for part in parts.iter().rev().filter(|part| !in_use.contains(&part.path)) {
                found.extend(member.find(&part.path).await?.map(|live| (&part.path, live)));
            }
            let is_ours = !is_shared && (self.has_own_names || found.iter().all(|(_, live)| is_only_ours(live)));
            if !is_ours && !found.is_empty() {
                left.push(format!("{}/{}", self.namespace, parts[0].object.name()));
                continue;
            }
            for (path, live) in found {
                let deleted = member.delete(path, json!({"uid": live["metadata"]["uid"]})).await;
                if !deleted.as_ref().is_err_and(ApiError::is_not_found) {
                    deleted.with_context(|| format!("cannot delete {path} in the member"))?;
                }
            }
        }
        Ok(left)
    }
}

/// Whether `join` wrote an object, and no Karmada did.
fn is_only_ours(live: &Value) -> bool {
    let managers = || live.items(&["metadata", "managedFields"]).iter().map(|entry| entry.text(&["manager"]));
    managers().any(|manager| manager == FIELD_MANAGER) && !managers().any(|manager| manager.contains("karmada"))
}

fn with_token(account: &str, namespace: &str) -> [Placed; 2] {
    let token = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": account}},
    });
    [
        Placed::new("v1", ("ServiceAccount", "serviceaccounts"), namespace, account, json!({})),
        Placed::new("v1", ("Secret", "secrets"), namespace, account, token),
    ]
}

/// The ClusterRoleBindings that give a Karmada, or its agent, the run of a member.
#[derive(Default)]
pub struct KarmadasAccess {
    bindings: Vec<Value>,
    /// Whether one has sent the member anything. An account under its names may also be an older hub's.
    pub has_joined: bool,
}

impl KarmadasAccess {
    pub async fn read(member: &Client) -> Result<Self, ApiError> {
        Ok(Self::among(member.get(&collection_path(RBAC, BINDINGS, "")).await?.items(&["items"])))
    }

    fn among(all: &[Value]) -> Self {
        let is_karmadas = |binding: &&Value| {
            let mut subjects = binding.items(&["subjects"]).iter();
            binding.name().starts_with(KARMADA_ROLE_PREFIX)
                || subjects.any(|it| it["kind"] == "ServiceAccount" && it.text(&["name"]).starts_with("karmada-agent"))
        };
        let has_joined = all.iter().any(|binding| binding.name() == IMPERSONATOR_ACCOUNT);
        Self { bindings: all.iter().filter(is_karmadas).cloned().collect(), has_joined }
    }

    /// Whether its account is in this namespace, which its unjoin deletes.
    pub fn is_in(&self, namespace: &str) -> bool {
        self.bindings.iter().flat_map(|binding| binding.items(&["subjects"])).any(|it| it["namespace"] == namespace)
    }

    pub async fn end(&self, member: &Client) -> Result<(), ApiError> {
        for binding in &self.bindings {
            member
                .delete(&object_path(RBAC, BINDINGS, "", binding.name()), json!({"uid": binding["metadata"]["uid"]}))
                .await?;
        }
        Ok(())
    }

    /// How to end it, if it has any.
    pub fn remedy(&self) -> Option<String> {
        let names = Vec::from_iter(self.bindings.iter().map(Json::name)).join(" ");
        (!names.is_empty()).then(|| {
            format!(
                "stop Karmada's controllers, set preserveResourcesOnDeletion on its Works for this cluster, and end its \
                 access by running there: kubectl delete clusterrolebinding {names}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hubs_account_shares_no_name_with_karmadas() {
        let cluster = json!({
            "metadata": {"name": "east"}, "spec": {"syncMode": "Push", "secretRef": {"namespace": "karmada-cluster"}},
        });
        let names = |account: Account| account.parts().map(|part| part.object.name().to_owned());
        let role = "karmada-controller-manager:karmada-east";
        assert_eq!(names(Account::of(&cluster).unwrap()), ["karmada-east", role, role, "karmada-east"]);
        assert!(names(Account::new("east", "any")).iter().all(|name| name.starts_with("flotilla-")));
    }

    #[test]
    fn karmadas_access_is_its_controllers_or_its_agents() {
        for (name, account, is_karmadas) in [
            ("karmada-controller-manager:karmada-east", "karmada-east", true),
            ("karmada-agent", "karmada-agent-sa", true),
            ("edge", "karmada-agent", true),
            ("flotilla-hub:flotilla-east", "flotilla-east", false),
            ("flotilla-impersonator", IMPERSONATOR_ACCOUNT, false),
        ] {
            let subject = json!({"kind": "ServiceAccount", "name": account, "namespace": "n"});
            let access = KarmadasAccess::among(&[json!({"metadata": {"name": name}, "subjects": [subject]})]);
            assert_eq!(access.remedy().is_some_and(|remedy| remedy.ends_with(name)), is_karmadas, "{name}");
            assert_eq!(access.is_in("n"), is_karmadas, "{name}");
        }
    }
}
