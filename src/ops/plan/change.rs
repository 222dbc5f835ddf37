//! One object's difference, cluster by cluster, and how it reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use flotilla_api::json::Json;
use serde::Serialize;
use serde_json::Value;

use crate::text::{columns, title};

/// The clusters that hold a copy, with its replicas.
pub type Copies = BTreeMap<String, i32>;

#[derive(Default, Serialize)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// The objects in the files whose effect is not worked out, each with the reason.
    pub ignored: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    api_version: String,
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    pub action: Action,
    policy: Option<String>,
    clusters: Vec<ClusterChange>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
struct ClusterChange {
    name: String,
    action: Action,
    /// Replicas, or null where there is no copy.
    before: Option<i32>,
    after: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    /// Some clusters lose what others gain.
    Move,
    Scale,
    Update,
    Delete,
    Keep,
}

impl Change {
    pub fn new(
        template: &Value,
        policy: Option<String>,
        [before, after]: [&Copies; 2],
        is_edited: bool,
        notes: Vec<String>,
    ) -> Self {
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let cluster = |name: &String| {
            let (before, after) = (before.get(name).copied(), after.get(name).copied());
            let action = match (before, after) {
                (None, _) => Action::Create,
                (_, None) => Action::Delete,
                _ if before != after => Action::Scale,
                _ if is_edited => Action::Update,
                _ => Action::Keep,
            };
            ClusterChange { name: name.clone(), action, before, after }
        };
        let clusters: Vec<_> = names.into_iter().map(cluster).collect();
        let moves =
            clusters.iter().any(|one| one.after < one.before) && clusters.iter().any(|one| one.after > one.before);
        let present = |action: &Action| clusters.iter().any(|one| one.action == *action);
        let weightiest = [Action::Delete, Action::Create, Action::Scale, Action::Update].into_iter().find(present);
        let action = if moves { Action::Move } else { weightiest.unwrap_or(Action::Keep) };
        let (api_version, kind) = (template.text(&["apiVersion"]).into(), template.text(&["kind"]).into());
        Self {
            api_version,
            kind,
            namespace: template.namespace().into(),
            name: template.name().into(),
            action,
            policy,
            clusters,
            notes,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for change in &self.changes {
            let by = change.policy.as_ref().map(|policy| format!(", by {policy}")).unwrap_or_default();
            writeln!(f, "{}: {}{by}", title(&change.kind, &change.namespace, &change.name), change.action)?;
            let row = |one: &ClusterChange| {
                let replicas = match (one.before.unwrap_or(0), one.after.unwrap_or(0)) {
                    (0, 0) => String::new(),
                    (before, after) if before == after => format!("replicas {after}"),
                    (before, after) => format!("replicas {before} -> {after}"),
                };
                [one.action.to_string(), one.name.clone(), replicas]
            };
            columns(f, "  ", change.clusters.iter().map(row))?;
            change.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
            writeln!(f)?;
        }
        self.ignored.iter().try_for_each(|line| writeln!(f, "Not planned: {line}."))?;
        let count =
            |action| self.changes.iter().flat_map(|change| &change.clusters).filter(|one| one.action == action).count();
        let counts = [Action::Create, Action::Scale, Action::Update, Action::Delete]
            .map(|action| format!("{} to {action}", count(action)));
        writeln!(f, "Copies in members: {}. Nothing was changed.", counts.join(", "))
    }
}
