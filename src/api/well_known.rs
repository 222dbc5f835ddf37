//! The collections, namespaces, labels, annotations and finalizers that the code names. Karmada's keep its spelling.

use serde_json::Value;

use super::json::Json;
use super::key::Collection;

/// On a cluster in a kubeconfig, lists every URL of the same hub, for flotilla's own clients to fall back on.
pub const REPLICAS_EXTENSION: &str = "flotilla.io/replicas";

pub const NAMESPACES: Collection = Collection::built_in("namespaces");
pub const SECRETS: Collection = Collection::built_in("secrets");
pub const TENANTS: Collection = Collection::built_in("tenants.policy.flotilla.io");
pub const FEDERATED_QUOTAS: Collection = Collection::built_in("federatedresourcequotas.policy.karmada.io");
pub const CONFIG_MAPS: Collection = Collection::built_in("configmaps");
pub const SERVICES: Collection = Collection::built_in("services");
pub const ENDPOINT_SLICES: Collection = Collection::built_in("endpointslices.discovery.k8s.io");
pub const SERVICE_EXPORTS: Collection = Collection::built_in("serviceexports.multicluster.x-k8s.io");
pub const SERVICE_IMPORTS: Collection = Collection::built_in("serviceimports.multicluster.x-k8s.io");
pub const CLUSTER_PROFILES: Collection = Collection::built_in("clusterprofiles.multicluster.x-k8s.io");
pub const MULTI_CLUSTER_SERVICES: Collection = Collection::built_in("multiclusterservices.networking.karmada.io");
pub const DEPLOYMENTS: Collection = Collection::built_in("deployments.apps");
pub const REPLICA_SETS: Collection = Collection::built_in("replicasets.apps");
pub const PODS: Collection = Collection::built_in("pods");
pub const SERVICE_ACCOUNTS: Collection = Collection::built_in("serviceaccounts");
pub const EVENTS: Collection = Collection::built_in("events");
pub const LEASES: Collection = Collection::built_in("leases.coordination.k8s.io");
pub const ROLES: Collection = Collection::built_in("roles.rbac.authorization.k8s.io");
pub const ROLE_BINDINGS: Collection = Collection::built_in("rolebindings.rbac.authorization.k8s.io");
pub const CLUSTER_ROLES: Collection = Collection::built_in("clusterroles.rbac.authorization.k8s.io");
pub const CLUSTER_ROLE_BINDINGS: Collection = Collection::built_in("clusterrolebindings.rbac.authorization.k8s.io");
pub const CRDS: Collection = Collection::built_in("customresourcedefinitions.apiextensions.k8s.io");
pub const CLUSTERS: Collection = Collection::built_in("clusters.cluster.karmada.io");
pub const PRIORITY_CLASSES: Collection = Collection::built_in("priorityclasses.scheduling.k8s.io");
pub const REMEDIES: Collection = Collection::built_in("remedies.remedy.karmada.io");
pub const POLICIES: Collection = Collection::built_in("propagationpolicies.policy.karmada.io");
pub const CLUSTER_POLICIES: Collection = Collection::built_in("clusterpropagationpolicies.policy.karmada.io");
pub const TAINT_POLICIES: Collection = Collection::built_in("clustertaintpolicies.policy.karmada.io");
pub const OVERRIDES: Collection = Collection::built_in("overridepolicies.policy.karmada.io");
pub const CLUSTER_OVERRIDES: Collection = Collection::built_in("clusteroverridepolicies.policy.karmada.io");
pub const INTERPRETER_CUSTOMIZATIONS: Collection =
    Collection::built_in("resourceinterpretercustomizations.config.karmada.io");
pub const INTERPRETER_WEBHOOKS: Collection =
    Collection::built_in("resourceinterpreterwebhookconfigurations.config.karmada.io");
pub const BINDINGS: Collection = Collection::built_in("resourcebindings.work.karmada.io");
pub const CLUSTER_BINDINGS: Collection = Collection::built_in("clusterresourcebindings.work.karmada.io");
pub const RESOURCE_REGISTRIES: Collection = Collection::built_in("resourceregistries.search.karmada.io");
pub const WORKS: Collection = Collection::built_in("works.work.karmada.io");

/// The API of what the hub works out for one namespace when it is asked. Discovery does not list it.
pub const VIEW_GROUP: &str = "view.flotilla.io";
pub const VIEW_API: &str = "view.flotilla.io/v1";

/// Holds the members' leases, and the credentials that Karmada's tools store.
pub const CLUSTER_NAMESPACE: &str = "karmada-cluster";
/// Holds the hub's accounts in a member, and their tokens on the hub.
pub const ACCOUNT_NAMESPACE: &str = "flotilla-cluster";
pub const SYSTEM_NAMESPACE: &str = "karmada-system";
/// In a member, the service account through which the cluster proxy acts as a user, and the role that lets it.
pub const IMPERSONATOR_ACCOUNT: &str = "karmada-impersonator";
pub const IMPERSONATOR_ROLE: &str = "flotilla-impersonator";
const EXECUTION_PREFIX: &str = "karmada-es-";

/// On a Service, lists with commas the node ports that the hub chose.
pub const ALLOCATED_NODE_PORTS: &str = "flotilla.io/allocated-node-ports";

/// The namespace that holds a cluster's Works.
pub fn execution_namespace(cluster: &str) -> String {
    format!("{EXECUTION_PREFIX}{cluster}")
}

/// The cluster whose Works a namespace holds.
pub fn cluster_of_namespace(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(EXECUTION_PREFIX)
}

/// Whether a namespace is the control plane's own. Nothing in one ever travels to a member.
pub fn is_control_plane_namespace(namespace: &str) -> bool {
    [CLUSTER_NAMESPACE, ACCOUNT_NAMESPACE, SYSTEM_NAMESPACE].contains(&namespace)
        || namespace.starts_with(EXECUTION_PREFIX)
}

/// Whether a label or an annotation is under one of the control plane's domains.
pub fn is_control_plane_mark(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |ours| domain.strip_suffix(ours).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    ["karmada.io", "flotilla.io"].into_iter().any(is_under)
}

/// What of an object is its author's.
pub fn without_control_plane_marks(mut object: Value) -> Value {
    for section in ["labels", "annotations"] {
        object.map_mut(&["metadata", section]).retain(|key, _| !is_control_plane_mark(key));
    }
    object
}

/// The label that, when `true`, leaves a copy's replica count to its member.
pub const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";

/// A label that the hub adds to a member's pod when it shows it.
pub const CLUSTER_LABEL: &str = "flotilla.io/cluster";
/// On every copy in a member, so that the agent watches those and nothing else.
pub const MANAGED_LABEL: &str = "karmada.io/managed";
/// On every copy: the Work that it comes from.
pub const WORK_NAME: &str = "work.karmada.io/name";
pub const WORK_NAMESPACE: &str = "work.karmada.io/namespace";
/// `overwrite` or `abort`. On a template it beats the policy's `conflictResolution`.
pub const CONFLICT_RESOLUTION: &str = "work.karmada.io/conflict-resolution";
/// On a template and its binding, one of these two names the policy that claims it.
pub const POLICY_NAME: &str = "propagationpolicy.karmada.io/name";
pub const CLUSTER_POLICY_NAME: &str = "clusterpropagationpolicy.karmada.io/name";
pub const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
pub const TEMPLATE_GENERATION: &str = "resourcetemplate.karmada.io/generation";
/// On a binding: its template's dependencies, as JSON.
pub const DEPENDENCIES: &str = "resourcebinding.karmada.io/dependencies";
/// The same, for every revision that a staged rollout still has in use.
pub const ROLLOUT_DEPENDENCIES: &str = "flotilla.io/rollout-dependencies";
/// On a policy, `true` makes the Services that select a workload's pods follow it.
pub const PROPAGATE_SERVICES: &str = "flotilla.io/propagate-services";
/// Holds a Work until its agent has dealt with the member's copy.
pub const WORK_FINALIZER: &str = "karmada.io/execution-controller";
/// On a Work, `true`: once deleted, it stays until the copy and its pods have gone.
pub const AWAIT_REMOVAL: &str = "flotilla.io/await-removal";
/// On a Cluster that is being deleted: `abandon` gives up on its Works, and `keep-workloads` leaves the copies running.
pub const ON_UNJOIN: &str = "flotilla.io/on-unjoin";
/// A label. With the value `Always`, the hub refuses to delete the object.
pub const PROTECTED_LABEL: &str = "resourcetemplate.karmada.io/deletion-protected";
/// A label, `true`, on what the control plane keeps for itself.
pub const SYSTEM_LABEL: &str = "karmada.io/system";
