//! Fills each ClusterRole that has an `aggregationRule` with the rules of the roles that it selects.
//!
//! Rules come only from roles that gather none themselves. So one pass settles a chain, and a rule that is taken away
//! does not live on in a cycle.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::selector::LabelSelector;
use flotilla_api::well_known::CLUSTER_ROLES;
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use serde::Deserialize;
use serde_json::Value;

pub async fn run(registry: &Registry) {
    let queue = Queue::new("role-aggregation");
    let changed = queue.clone();
    let _observer = registry.cache().observe_from(&[CLUSTER_ROLES], move |change| {
        if change.key().collection == CLUSTER_ROLES {
            changed.add(CLUSTER_ROLES);
        }
    });
    queue.run(1, |_| turn(registry)).await;
}

async fn turn(registry: &Registry) -> Result<(), ApiError> {
    let stored: Vec<Arc<_>> = registry.cache().snapshot(&CLUSTER_ROLES).range(None, None).cloned().collect();
    let roles = Vec::from_iter(stored.iter().map(|role| role.value()));
    let writes = plan(&roles).map(|(index, rules)| registry.edit(&stored[index], |role| role.set(&["rules"], rules)));
    futures::future::join_all(Vec::from_iter(writes)).await.into_iter().try_for_each(|outcome| outcome.map(drop))
}

/// The roles whose rules must change, by their index, and their new rules.
fn plan(roles: &[Value]) -> impl Iterator<Item = (usize, Vec<Value>)> {
    let aggregates = (0..roles.len()).filter(|index| gathers(&roles[*index]));
    aggregates
        .map(|index| (index, gathered(roles, index)))
        .filter(|(index, rules)| roles[*index].items(&["rules"]) != rules)
}

fn gathered(roles: &[Value], root: usize) -> Vec<Value> {
    let mut reached = vec![false; roles.len()];
    let mut unexplored = vec![root];
    while let Some(next) = unexplored.pop() {
        let selectors = roles[next].items(&["aggregationRule", "clusterRoleSelectors"]).iter();
        for selector in selectors.filter_map(|selector| LabelSelector::deserialize(selector).ok()) {
            for (index, role) in roles.iter().enumerate() {
                if selector.matches(role.at(&["metadata", "labels"])) && !std::mem::replace(&mut reached[index], true) {
                    unexplored.push(index);
                }
            }
        }
    }
    let sources = roles.iter().zip(reached).filter(|(role, reached)| *reached && !gathers(role));
    let mut rules = Vec::new();
    for rule in sources.flat_map(|(role, _)| role.items(&["rules"])) {
        if !rules.contains(rule) {
            rules.push(rule.clone());
        }
    }
    rules
}

fn gathers(role: &Value) -> bool {
    role["aggregationRule"].is_object()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cycle_settles_in_one_pass_and_drops_a_stale_rule() {
        let role = |label: &str, selects: Option<&str>, rules: Value| {
            let rule = selects.map(|label| json!({"clusterRoleSelectors": [{"matchLabels": {"to": label}}]}));
            json!({"metadata": {"labels": {"to": label}}, "aggregationRule": rule, "rules": rules})
        };
        let mut roles = [
            role("b", Some("a"), json!(["stale"])),
            role("a", Some("b"), json!(["stale"])),
            role("a", None, json!(["x", "y"])),
            role("b", None, json!(["y", "z"])),
            role("c", None, json!(["unselected"])),
        ];
        for (index, rules) in Vec::from_iter(plan(&roles)) {
            roles[index]["rules"] = rules.into();
        }
        assert_eq!([&roles[0]["rules"], &roles[1]["rules"]], [&json!(["x", "y", "z"]); 2]);
        assert_eq!(plan(&roles).count(), 0);
    }
}
