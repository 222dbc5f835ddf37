//! OverridePolicy and ClusterOverridePolicy: how a template's copy differs from cluster to cluster.

use std::collections::BTreeMap;

use serde_json::Value;

use super::placement::ClusterAffinity;
use super::policy::ResourceSelector;
use crate::object::ObjectMeta;

wire_structs! {
    /// Also a ClusterOverridePolicy, which has no namespace.
    OverridePolicy {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: OverrideSpec }
    }

    OverrideSpec {
        required {
            /// The old way to write a single rule.
            #[serde(flatten)]
            only_rule: Rule,
        }
        optional {
            /// With none, the policy is for every template.
            resource_selectors: Vec<ResourceSelector>,
            override_rules: Vec<Rule>,
        }
    }

    Rule {
        required { overriders: Overriders }
        optional { target_cluster: Option<ClusterAffinity> }
    }

    /// In the order in which they are applied.
    Overriders {
        optional {
            image_overrider: Vec<ImageOverrider>,
            command_overrider: Vec<CommandArgsOverrider>,
            args_overrider: Vec<CommandArgsOverrider>,
            labels_overrider: Vec<LabelAnnotationOverrider>,
            annotations_overrider: Vec<LabelAnnotationOverrider>,
            field_overrider: Vec<FieldOverrider>,
            plaintext: Vec<PlaintextOverrider>,
        }
    }

    ImageOverrider {
        required {
            /// `Registry`, `Repository` or `Tag`.
            component: String,
            operator: Operator,
        }
        optional { predicate: Option<ImagePredicate>, value: String }
    }

    ImagePredicate {
        required { path: String }
    }

    CommandArgsOverrider {
        required { container_name: String, operator: Operator }
        optional { value: Vec<String> }
    }

    LabelAnnotationOverrider {
        required { operator: Operator, value: BTreeMap<String, String> }
    }

    /// Edits the JSON or YAML document that a string holds.
    FieldOverrider {
        required { field_path: String }
        optional { json: Vec<DocumentOverrider>, yaml: Vec<DocumentOverrider> }
    }

    DocumentOverrider {
        required { sub_path: String, operator: Operator }
        optional { value: Value }
    }

    PlaintextOverrider {
        required { path: String, operator: Operator }
        optional { value: Value }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operator {
    #[default]
    Add,
    Remove,
    Replace,
}

impl OverrideSpec {
    pub fn rules(&self) -> &[Rule] {
        if self.override_rules.is_empty() { std::slice::from_ref(&self.only_rule) } else { &self.override_rules }
    }
}
