//! Changes a Cluster's taints and what a drain may do, and never overwrites someone else's change.

use anyhow::{Context, Result, bail};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::removal::LEAVE_VOLUMES;
use flotilla_api::karmada::taint::{DRAIN, NO_EXECUTE, NO_SCHEDULE, Taint, UNSCHEDULABLE};
use flotilla_api::selector::{is_label_key, is_label_value};
use flotilla_client::{Client, MERGE_PATCH};
use serde_json::json;

use crate::membership::CLUSTERS;

/// The cluster's agent writes to the same object.
const TRIES: usize = 5;

pub struct Edited {
    pub cluster: Cluster,
    pub has_changed: bool,
}

pub async fn edit(
    hub: &Client,
    name: &str,
    dry_run: bool,
    change: impl Fn(&mut Cluster) -> Result<()>,
) -> Result<Edited> {
    let (path, query) = (format!("{CLUSTERS}/{name}"), if dry_run { "?dryRun=All" } else { "" });
    for _ in 0..TRIES {
        let found = hub.find(&path).await?;
        let found = found.with_context(|| format!("no cluster is joined as {name}: see `kubectl get clusters`"))?;
        let old: Cluster = serde_json::from_value(found)?;
        let mut new = old.clone();
        change(&mut new)?;
        if new == old {
            return Ok(Edited { cluster: new, has_changed: false });
        }
        let annotations = json!({LEAVE_VOLUMES: new.metadata.annotations.get(LEAVE_VOLUMES)});
        let metadata = json!({"resourceVersion": old.metadata.resource_version, "annotations": annotations});
        let patch = json!({"metadata": metadata, "spec": {"taints": new.spec.taints}});
        match hub.patch(&format!("{path}{query}"), MERGE_PATCH, &patch).await {
            Err(error) if error.is_conflict() => {}
            changed => return Ok(Edited { cluster: serde_json::from_value(changed?)?, has_changed: true }),
        }
    }
    bail!("{name} changed during each of {TRIES} tries: try again")
}

pub fn cordon(cluster: &mut Cluster) -> Result<()> {
    apply(&mut cluster.spec.taints, &format!("{UNSCHEDULABLE}:{NO_SCHEDULE}"), true)
}

pub fn drain(cluster: &mut Cluster, leave_volumes: bool) -> Result<()> {
    let annotations = &mut cluster.metadata.annotations;
    annotations.remove(LEAVE_VOLUMES);
    annotations.extend(leave_volumes.then(|| (LEAVE_VOLUMES.into(), "true".into())));
    cordon(cluster)?;
    apply(&mut cluster.spec.taints, &format!("{DRAIN}:{NO_EXECUTE}"), true)
}

pub fn uncordon(cluster: &mut Cluster) -> Result<()> {
    cluster.metadata.annotations.remove(LEAVE_VOLUMES);
    cluster.spec.taints.retain(|taint| taint.key != UNSCHEDULABLE && taint.key != DRAIN);
    Ok(())
}

/// Adds or removes one taint, written as kubectl takes it.
pub fn apply(taints: &mut Vec<Taint>, word: &str, overwrite: bool) -> Result<()> {
    let (text, removes) = word.strip_suffix('-').map_or((word, false), |text| (text, true));
    let (pair, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let any_effect = removes && effect.is_empty();
    if !is_label_key(key) || !is_label_value(value) || !(any_effect || [NO_SCHEDULE, NO_EXECUTE].contains(&effect)) {
        bail!(
            "{word} is not a taint: expected KEY[=VALUE]:EFFECT or KEY[:EFFECT]-, with {NO_SCHEDULE} or {NO_EXECUTE}"
        );
    }
    let is_named = |taint: &Taint| taint.key == key && (any_effect || taint.effect == effect);
    match taints.iter().find(|taint| is_named(taint)) {
        None if removes => bail!("the cluster has no taint {text}"),
        Some(old) if !removes && old.value == value => return Ok(()),
        Some(old) if !removes && !overwrite => bail!("the cluster already has the taint {old}: add --overwrite"),
        _ => taints.retain(|taint| !is_named(taint)),
    }
    taints.extend((!removes).then(|| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
        time_added: None,
    }));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_added_and_removed_as_kubectl_writes_them() {
        for (word, overwrite, after) in [
            ("b:NoExecute", false, Ok("a=1:NoSchedule a:NoExecute b:NoExecute")),
            ("a=1:NoSchedule", false, Ok("a=1:NoSchedule a:NoExecute")),
            ("a=2:NoSchedule", false, Err("--overwrite")),
            ("a=2:NoSchedule", true, Ok("a:NoExecute a=2:NoSchedule")),
            ("a:NoExecute-", false, Ok("a=1:NoSchedule")),
            ("a-", false, Ok("")),
            ("b-", false, Err("has no taint b")),
            ("b", false, Err("not a taint")),
            ("b:PreferNoSchedule", false, Err("not a taint")),
            ("=x:NoSchedule", false, Err("not a taint")),
        ] {
            let mut taints = Vec::new();
            ["a=1:NoSchedule", "a:NoExecute"].iter().for_each(|word| apply(&mut taints, word, false).unwrap());
            match (apply(&mut taints, word, overwrite), after) {
                (Ok(()), Ok(after)) => {
                    assert_eq!(taints.iter().map(Taint::to_string).collect::<Vec<_>>().join(" "), after)
                }
                (Err(error), Err(says)) => assert!(error.to_string().contains(says), "{word}: {error}"),
                (found, _) => panic!("{word}: {found:?}"),
            }
        }
    }
}
