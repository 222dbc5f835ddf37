//! `${cluster.name}` and its like, in the overriders of a policy that has opted in.
//!
//! Only what starts with `${cluster.` is read, so that a shell's `${HOME}` passes untouched. What a variable gives is
//! never read again.

use serde_json::Value;

use super::cluster::Cluster;
use crate::selector::is_label_key;

/// The annotation that, when `true`, turns variables on for a policy.
pub const OPT_IN: &str = "flotilla.io/variables";
const OPENING: &str = "${cluster.";

/// Replaces the variables in every string of `value`. With no cluster it only checks them, and puts in a stand-in.
pub fn expand(value: &mut Value, cluster: Option<&Cluster>) -> Result<(), String> {
    match value {
        Value::String(text) if text.contains(OPENING) => *text = expand_text(text, cluster)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand(item, cluster))?,
        Value::Object(map) => map.values_mut().try_for_each(|item| expand(item, cluster))?,
        _ => {}
    }
    Ok(())
}

fn expand_text(mut rest: &str, cluster: Option<&Cluster>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once(OPENING) {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, OPENING]);
            rest = after;
            continue;
        }
        let (variable, after) = after.split_once('}').ok_or_else(|| format!("a {OPENING} has no closing brace"))?;
        expanded.extend([before, look_up(variable, cluster)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn look_up<'a>(variable: &'a str, cluster: Option<&'a Cluster>) -> Result<&'a str, String> {
    let (name, fallback) = variable.split_once(":-").map_or((variable, None), |(name, other)| (name, Some(other)));
    let label = name.strip_prefix("labels.").filter(|key| is_label_key(key));
    if label.is_none() && !["name", "region", "provider"].contains(&name) {
        return Err(format!("{OPENING}{name}}} is unknown: a cluster has a name, region, provider and labels.KEY"));
    }
    let Some(cluster) = cluster else { return Ok("x") };
    let found = match label {
        Some(key) => cluster.metadata.labels.get(key),
        None if name == "name" => Some(&cluster.metadata.name),
        None => cluster.spec.field(name).first(),
    };
    let missing = || format!("the cluster has no {name}: set it, or write {OPENING}{name}:-DEFAULT}}");
    found.map(String::as_str).or(fallback).ok_or_else(missing)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_cluster_variables_are_replaced_and_a_missing_one_is_an_error() {
        let cluster = json!({"metadata": {"name": "one", "labels": {"a.io/b": "c"}}, "spec": {"region": "east"}});
        let cluster: Cluster = serde_json::from_value(cluster).unwrap();
        for (text, expected) in [
            ("${cluster.name}.${cluster.region}", Some("one.east")),
            ("${HOME} $(POD) ${cluster.labels.a.io/b}", Some("${HOME} $(POD) c")),
            ("$${cluster.name} ${cluster.name}", Some("${cluster.name} one")),
            ("${cluster.labels.tier:-low}${cluster.provider:-}", Some("low")),
            ("${cluster.labels.tier}", None),
            ("${cluster.nmae:-x}", None),
            ("${cluster.name", None),
        ] {
            assert_eq!(expand_text(text, Some(&cluster)).ok().as_deref(), expected, "{text}");
        }
    }
}
