//! Taints and tolerations. Clusters and nodes follow the same rules.

use std::fmt;

wire_structs! {
    Taint {
        required { key: String, effect: String }
        optional { value: String, time_added: Option<String> }
    }

    Toleration {
        optional { key: String, operator: String, value: String, effect: String, toleration_seconds: Option<i64> }
    }
}

/// The first taint that keeps out new work with these tolerations.
pub fn untolerated<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    let repels = |taint: &&Taint| matches!(taint.effect.as_str(), "NoSchedule" | "NoExecute");
    taints.iter().filter(repels).find(|taint| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                operator => operator == "Exists",
            }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn a_toleration_must_match_in_key_value_and_effect() {
        let taints: Vec<Taint> = from_value(json!([
            {"key": "soft", "effect": "PreferNoSchedule"},
            {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
        ]))
        .unwrap();
        for (toleration, admitted) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "gpu", "operator": "Exists"}), true),
            (json!({"key": "gpu", "value": "yes"}), true),
            (json!({"key": "gpu", "value": "no"}), false),
            (json!({"key": "cpu", "operator": "Exists"}), false),
            (json!({"key": "gpu", "value": "yes", "effect": "NoExecute"}), false),
            (json!({"key": "gpu", "value": "yes", "operator": "Like"}), false),
        ] {
            let tolerations = [from_value(toleration.clone()).unwrap()];
            assert_eq!(untolerated(&taints, &tolerations).is_none(), admitted, "{toleration}");
        }
    }
}
