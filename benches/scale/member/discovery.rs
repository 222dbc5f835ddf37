//! The aggregated discovery documents of a member that serves Kubernetes' usual kinds.

use std::sync::LazyLock;

use serde_json::{Value, json};

/// Each version with its kinds. A star marks those that have no namespace.
const KINDS: &str = "\
v1 Binding ComponentStatus* ConfigMap Endpoint Event LimitRange Namespace* Node* PersistentVolumeClaim \
PersistentVolume* Pod PodTemplate ReplicationController ResourceQuota Secret ServiceAccount Service
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration* ValidatingAdmissionPolicy* \
ValidatingAdmissionPolicyBinding* ValidatingWebhookConfiguration*
apiextensions.k8s.io/v1 CustomResourceDefinition*
apiregistration.k8s.io/v1 APIService*
apps/v1 ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet
authentication.k8s.io/v1 SelfSubjectReview* TokenReview*
authorization.k8s.io/v1 LocalSubjectAccessReview SelfSubjectAccessReview* SelfSubjectRulesReview* SubjectAccessReview*
autoscaling/v2 HorizontalPodAutoscaler
batch/v1 CronJob Job
certificates.k8s.io/v1 CertificateSigningRequest*
coordination.k8s.io/v1 Lease
discovery.k8s.io/v1 EndpointSlice
events.k8s.io/v1 Event
flowcontrol.apiserver.k8s.io/v1 FlowSchema* PriorityLevelConfiguration*
multicluster.x-k8s.io/v1beta1 ServiceExport ServiceImport
networking.k8s.io/v1 IngressClass* Ingress IPAddress* NetworkPolicy ServiceCIDR*
node.k8s.io/v1 RuntimeClass*
policy/v1 PodDisruptionBudget
rbac.authorization.k8s.io/v1 ClusterRoleBinding* ClusterRole* RoleBinding Role
scheduling.k8s.io/v1 PriorityClass*
storage.k8s.io/v1 CSIDriver* CSINode* CSIStorageCapacity StorageClass* VolumeAttachment*";

/// `root` is `/api` or `/apis`.
pub fn document(root: &str) -> &'static str {
    static DOCUMENTS: LazyLock<[String; 2]> = LazyLock::new(|| {
        let groups: Vec<_> = KINDS.lines().map(group).collect();
        [&groups[..1], &groups[1..]].map(|items| json!({"kind": "APIGroupDiscoveryList", "items": items}).to_string())
    });
    &DOCUMENTS[usize::from(root == "/apis")]
}

fn group(line: &str) -> Value {
    let (api_version, kinds) = line.split_once(' ').unwrap_or_default();
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let resource = |marked: &str| {
        let kind = marked.trim_end_matches('*');
        let (singular, response) = (kind.to_lowercase(), json!({"group": "", "version": "", "kind": kind}));
        let plural = match singular.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if singular.ends_with('s') => format!("{singular}es"),
            None => format!("{singular}s"),
        };
        json!({
            "resource": plural, "singularResource": singular, "responseKind": response,
            "scope": if kind == marked { "Namespaced" } else { "Cluster" },
            "verbs": ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
            "subresources": [{"subresource": "status", "responseKind": response, "verbs": ["get", "patch", "update"]}],
        })
    };
    let resources = Value::from_iter(kinds.split(' ').map(resource));
    json!({"metadata": {"name": group}, "versions": [{"version": version, "resources": resources, "freshness": "Current"}]})
}
