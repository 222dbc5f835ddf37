//! `flotilla taint`, `cordon` and `uncordon`: change a Cluster's taints, and never overwrite someone else's change.

use anyhow::{Context, Result, bail};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::removal::LEAVE_VOLUMES;
use flotilla_api::karmada::taint::{DRAIN, NO_EXECUTE, NO_SCHEDULE, Taint, UNSCHEDULABLE};
use flotilla_api::selector::{is_label_key, is_label_value};
use flotilla_client::{Client, MERGE_PATCH};
use flotilla_ops::membership::{self, CLUSTERS};
use serde_json::json;

use super::console::{Mistake, say};
use super::hub::HubFlags;

/// The cluster's agent writes to the same object.
const TRIES: usize = 5;

/// Add taints to a cluster, or remove them. NoSchedule keeps new workloads out, and NoExecute also evicts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla taint east dedicated=gpu:NoSchedule
  flotilla taint east dedicated:NoSchedule-
  flotilla taint clusters east dedicated-")]
pub struct Args {
    /// The cluster's name, and then KEY[=VALUE]:EFFECT to add or KEY[:EFFECT]- to remove
    #[arg(value_name = "NAME TAINT", required = true, num_args = 2..)]
    words: Vec<String>,

    /// Replace the value of a taint that the cluster already has
    #[arg(long)]
    overwrite: bool,

    /// Have the hub check the change, but not make it
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    hub: HubFlags,
}

#[derive(clap::Args)]
pub struct Target {
    /// The cluster's name
    #[arg(value_parser = membership::cluster_name)]
    pub name: String,

    /// Have the hub check the change, but not make it
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    // karmadactl wants the kind first.
    let words = match &args.words[..] {
        [kind, name, _, ..]
            if matches!(&**kind, "cluster" | "clusters") && !name.contains(':') && !name.ends_with('-') =>
        {
            &args.words[1..]
        }
        all => all,
    };
    let name = membership::cluster_name(&words[0]).map_err(|why| Mistake(format!("{}: {why}", words[0])))?;
    let target = Target { name, dry_run: args.dry_run, hub: args.hub };
    let change = |cluster: &mut Cluster| {
        words[1..].iter().try_for_each(|word| apply(&mut cluster.spec.taints, word, args.overwrite))
    };
    let verb = if words[1..].iter().all(|word| word.ends_with('-')) { "untainted" } else { "tainted" };
    target.edit(&target.hub.connect().await?, verb, change).await.map(drop)
}

pub async fn cordon(target: Target) -> Result<()> {
    let change =
        |cluster: &mut Cluster| apply(&mut cluster.spec.taints, &format!("{UNSCHEDULABLE}:{NO_SCHEDULE}"), true);
    target.edit(&target.hub.connect().await?, "cordoned", change).await.map(drop)
}

pub async fn uncordon(target: Target) -> Result<()> {
    let change = |cluster: &mut Cluster| {
        cluster.metadata.annotations.remove(LEAVE_VOLUMES);
        cluster.spec.taints.retain(|taint| taint.key != UNSCHEDULABLE && taint.key != DRAIN);
        Ok(())
    };
    target.edit(&target.hub.connect().await?, "uncordoned", change).await.map(drop)
}

impl Target {
    /// Changes the cluster's taints and what a drain may do, says that it is now `done`, and returns it.
    pub async fn edit(&self, hub: &Client, done: &str, change: impl Fn(&mut Cluster) -> Result<()>) -> Result<Cluster> {
        let (name, path) = (&self.name, format!("{CLUSTERS}/{}", self.name));
        let (query, note) = if self.dry_run { ("?dryRun=All", " (dry run)") } else { ("", "") };
        for _ in 0..TRIES {
            let found = hub.find(&path).await?;
            let found = found.with_context(|| format!("no cluster is joined as {name}: see `kubectl get clusters`"))?;
            let old: Cluster = serde_json::from_value(found)?;
            let mut new = old.clone();
            change(&mut new)?;
            if new == old {
                say(format_args!("cluster {name} is already {done}"));
                return Ok(new);
            }
            let annotations = json!({LEAVE_VOLUMES: new.metadata.annotations.get(LEAVE_VOLUMES)});
            let metadata = json!({"resourceVersion": old.metadata.resource_version, "annotations": annotations});
            let patch = json!({"metadata": metadata, "spec": {"taints": new.spec.taints}});
            match hub.patch(&format!("{path}{query}"), MERGE_PATCH, &patch).await {
                Ok(changed) => {
                    say(format_args!("cluster {name} is {done}{note}"));
                    return Ok(serde_json::from_value(changed)?);
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        bail!("{name} changed during each of {TRIES} tries: try again")
    }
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
