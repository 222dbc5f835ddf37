//! Karmada v1.18's kinds as typed structs, under Karmada's names. They round-trip without loss, and a namespaced kind
//! shares its type with its cluster-scoped twin.

/// Declares structs that serialize as Go's do: `required` fields always, `optional` ones unless they are empty.
macro_rules! wire_structs {
    ($(
        $(#[$doc:meta])*
        $name:ident {
            $(required { $($(#[$required_attribute:meta])* $required:ident: $required_type:ty),* $(,)? })?
            $(optional { $($(#[$optional_attribute:meta])* $optional:ident: $optional_type:ty),* $(,)? })?
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($($(#[$required_attribute])* pub $required: $required_type,)*)?
            $($(
                $(#[$optional_attribute])*
                #[serde(skip_serializing_if = "crate::object::is_default")]
                pub $optional: $optional_type,
            )*)?
        }
    )*};
}

/// Declares enums for the fields that are one of a few words. Any other word, or none, reads as `Unset`.
macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$word_doc:meta])* $word:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$word_doc])* $word,)*
            #[default]
            #[serde(other, rename = "")]
            Unset,
        }
    )*};
}

pub mod autoscaling;
pub mod binding;
pub mod cluster;
pub mod demand;
pub mod dependencies;
mod enablements;
pub mod endpoints;
pub mod eviction;
pub mod front_door;
pub mod identity;
pub mod overrides;
pub mod placement;
pub mod pod;
pub mod policy;
pub mod portion;
pub mod quota;
pub mod rebalancer;
pub mod remedy;
pub mod removal;
pub mod resources;
pub mod rollout;
pub mod search;
pub mod service;
pub mod taint;
pub mod taint_policy;
pub mod traffic_gate;
pub mod variables;
pub mod window;
pub mod work;

#[cfg(test)]
mod tests {
    use serde::Serialize;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    fn assert_round_trips<T: Serialize + DeserializeOwned>(kind: &str, mut object: Value) {
        object["apiVersion"] = "any/v1".into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": "x"});
        assert_eq!(serde_json::to_value(T::deserialize(&object).unwrap()).unwrap(), object);
    }

    #[test]
    fn fields_with_irregular_names_or_meaningful_zeros_survive_a_round_trip() {
        let placement = json!({
            "clusterAffinities": [{
                "affinityName": "a", "exclude": ["x"], "labelSelector": {},
                "overflowAffinities": [{"affinityName": "b", "clusterNames": ["y"]}]
            }],
            "clusterTolerations": [{"operator": "Exists", "tolerationSeconds": 0}],
            "replicaScheduling": {
                "weightPreference": {"staticWeightList": [{"targetCluster": {}, "weight": 0}]},
                "replicaBounds": [{"targetCluster": {}, "maxReplicas": 0}]
            }
        });
        let failover = json!({"cluster": {"statePreservation": {"rules": [{"aliasLabelName": "a", "jsonPath": "b"}]}}});
        assert_round_trips::<super::policy::PropagationPolicy>(
            "PropagationPolicy",
            json!({"spec": {"resourceSelectors": [], "priority": 0, "placement": placement, "failover": failover}}),
        );
        assert_round_trips::<super::binding::ResourceBinding>(
            "ResourceBinding",
            json!({
                "spec": {
                    "resource": {"apiVersion": "v1", "kind": "Pod", "name": "p"},
                    "clusters": [{"name": "a"}],
                    "suspension": {"dispatching": false, "scheduling": true}
                },
                "status": {"schedulerObservingAffinityName": "a", "aggregatedStatus": [{"clusterName": "a", "status": {}}]}
            }),
        );
        assert_round_trips::<super::cluster::Cluster>(
            "Cluster",
            json!({
                "spec": {"syncMode": "Push", "proxyURL": "u", "insecureSkipTLSVerification": true, "apiEndpoint": "e"},
                "status": {"resourceSummary": {"allocatable": {"memory": "1Gi"}}, "nodeSummary": {}}
            }),
        );
        assert_round_trips::<super::work::Work>(
            "Work",
            json!({"spec": {"workload": {"manifests": [{"any": null}]}, "suspendDispatching": false}}),
        );
    }
}
