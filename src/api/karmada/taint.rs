//! Taints and tolerations. Clusters and nodes follow the same rules.

use std::fmt;

pub const NO_SCHEDULE: &str = "NoSchedule";
pub const NO_EXECUTE: &str = "NoExecute";

pub const NOT_READY: &str = "cluster.karmada.io/not-ready";
pub const UNREACHABLE: &str = "cluster.karmada.io/unreachable";
/// The key of a cordon.
pub const UNSCHEDULABLE: &str = "cluster.karmada.io/unschedulable";
pub const DRAIN: &str = "flotilla.io/drain";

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
    let repels = |taint: &&Taint| matches!(taint.effect.as_str(), NO_SCHEDULE | NO_EXECUTE);
    taints.iter().filter(repels).find(|taint| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))
}

/// The same for a cluster, where a taint that is tolerated only for a time also keeps new work out. What went in would
/// be evicted, and then be placed there again.
pub fn unwelcoming<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    untolerated(taints, tolerations).or_else(|| taints.iter().find(|taint| taint.evicts_after(tolerations).is_some()))
}

impl Taint {
    /// How many seconds after it was added it evicts, if ever. Of several limits, the shortest holds.
    pub fn evicts_after(&self, tolerations: &[Toleration]) -> Option<i64> {
        let mut matching = tolerations.iter().filter(|toleration| toleration.tolerates(self)).peekable();
        match matching.peek() {
            _ if self.effect != NO_EXECUTE => None,
            None => Some(0),
            Some(_) => matching.filter_map(|toleration| toleration.toleration_seconds).min(),
        }
    }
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
    use serde_json::{from_value, json};

    use super::*;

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
