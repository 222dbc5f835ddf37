//! What Karmada's install guides apply must change nothing here, neither when it comes nor when it goes.

use serde_json::json;

use crate::harness::{Hub, path_of};

/// In the manner of Karmada's manifests. Each points at a server that does not exist.
const MANIFESTS: &str = r"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: propagationpolicies.policy.karmada.io}
spec:
  group: policy.karmada.io
  scope: Namespaced
  names: {plural: propagationpolicies, kind: PropagationPolicy, shortNames: [pp]}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1alpha1.cluster.karmada.io}
spec:
  group: cluster.karmada.io
  version: v1alpha1
  groupPriorityMinimum: 2000
  versionPriority: 10
  insecureSkipTLSVerify: true
  service: {name: karmada-aggregated-apiserver, namespace: karmada-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: mutating-config}
webhooks:
- name: propagationpolicy.karmada.io
  rules: [{operations: ['*'], apiGroups: ['*'], apiVersions: ['*'], resources: ['*']}]
  clientConfig: {url: 'https://127.0.0.1:1/mutate-propagationpolicy'}
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
";

#[test]
fn karmadas_own_extensions_are_accepted_with_a_warning_and_do_nothing() {
    let hub = Hub::start();
    let applied = hub.kubectl_with_input(&["apply", "-f", "-"], MANIFESTS);
    assert_eq!(applied.stderr.matches("is not needed").count(), 3, "{}", applied.stderr);
    hub.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).ok();
    hub.kubectl(&["wait", "--for=condition=Available", "apiservice", "--all"]).ok();

    let policy = hub.create(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": "p", "namespace": "default"},
        "spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}]},
    }));
    assert_eq!(policy["spec"]["resourceSelectors"][0]["kind"], "Deployment");
    hub.kubectl(&["get", "clusters"]).ok();

    hub.kubectl_with_input(&["delete", "-f", "-"], MANIFESTS).ok();
    let kept = hub.get(&path_of(&policy)).expect("deleting the definition deleted a policy");
    assert!(kept["metadata"]["deletionTimestamp"].is_null());
}
