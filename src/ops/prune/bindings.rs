//! Removes bindings whose policy is gone. Each is deleted only in the version that was seen to be an orphan, and that
//! records the fate of its copies.

use anyhow::{Result, bail, ensure};
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{MANY, ORPHANED};
use flotilla_api::karmada::dependencies::{DEPENDENCIES, ROLLOUT_DEPENDENCIES, recorded};
use flotilla_api::karmada::removal::{Fate, PRUNE};
use flotilla_client::{Client, MERGE_PATCH};
use serde_json::{Value, json};

use super::TRIES;
use crate::orphans;
use crate::text::title;

/// The orphans to remove, each before what it needs, and the others with the reason why they stay.
pub fn order(mut left: Vec<Value>, all: &[Value]) -> (Vec<Value>, Vec<String>) {
    let user = |binding: &Value, pruned: &[Value]| {
        all.iter().find(|user| needs(user, binding) && !pruned.iter().any(|gone| is_same(gone, user)))
    };
    let mut pruned = Vec::new();
    loop {
        let free: Vec<_> = left.extract_if(.., |binding| user(binding, &pruned).is_none()).collect();
        if free.is_empty() {
            let why = |binding| Some(format!("{} stays: {} needs it", name(binding), name(user(binding, &pruned)?)));
            let stay = left.iter().filter_map(why).collect();
            return (pruned, stay);
        }
        pruned.extend(free);
    }
}

/// The bindings that `pruned` need, and that are not among them.
pub fn dependencies<'a>(pruned: &'a [Value], all: &'a [Value]) -> impl Iterator<Item = &'a Value> {
    all.iter().filter(|other| {
        pruned.iter().any(|binding| needs(binding, other)) && !pruned.iter().any(|binding| is_same(binding, other))
    })
}

pub async fn remove(hub: &Client, shown: &Value, fate: Fate) -> Result<()> {
    let path = orphans::path(shown);
    let version = |binding: &Value| json!({"uid": binding["metadata"]["uid"], "resourceVersion": binding["metadata"]["resourceVersion"]});
    for _ in 0..TRIES {
        let Some(binding) = hub.find(&path).await?.filter(|now| is_same(now, shown)) else { return Ok(()) };
        let was_known =
            |user: &Value| shown.items(&["spec", "requiredBy"]).iter().any(|known| known["name"] == user["name"]);
        ensure!(
            binding.label(ORPHANED).is_some() && binding.items(&["spec", "requiredBy"]).iter().all(was_known),
            "a policy or a workload has claimed it since the plan was made"
        );
        let removal = async {
            let mut patch = json!({"metadata": version(&binding)});
            patch.set(&["metadata", "annotations", PRUNE], fate.to_string());
            hub.delete(&path, version(&hub.patch(&path, MERGE_PATCH, &patch).await?)).await
        };
        match removal.await {
            Err(error) if error.is_conflict() => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
    bail!("it keeps changing: try again")
}

fn needs(user: &Value, dependency: &Value) -> bool {
    // Which templates a selector matches is not known here, so it counts for all of its kind.
    let may_need = || {
        let (template, lists) = (&dependency["spec"]["resource"], [DEPENDENCIES, ROLLOUT_DEPENDENCIES]);
        lists.into_iter().flat_map(|key| recorded(user.annotation(key).map(String::from).as_ref())).any(|need| {
            template["kind"] == need.kind
                && dependency.namespace() == need.namespace
                && (need.name.is_empty() || template["name"] == need.name)
        })
    };
    let mut users = dependency.items(&["spec", "requiredBy"]).iter();
    users.any(|one| {
        one["name"] == user.name() && one.text(&["namespace"]) == user.namespace() || one["name"] == MANY && may_need()
    })
}

fn is_same(one: &Value, other: &Value) -> bool {
    one["metadata"]["uid"] == other["metadata"]["uid"]
}

pub fn name(binding: &Value) -> String {
    title("binding", binding.namespace(), binding.name())
}
