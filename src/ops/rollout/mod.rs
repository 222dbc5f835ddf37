//! Follows staged rollouts, and reports how far they are.

pub mod steer;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ORPHANED, ResourceBinding};
use flotilla_api::karmada::overrides::OverridePolicy;
use flotilla_api::karmada::rollout::{ClusterProgress, RolloutStatus, UNRECORDED};
use flotilla_client::{Client, collection_path};
use flotilla_interpreter::Interpreter;
use flotilla_plan::bind::{self, content_digest};
use flotilla_plan::overrides;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::forecast::bindings::{Bindings, subject};
use crate::text::{columns, title};

const PERIOD: Duration = Duration::from_millis(500);

#[derive(Serialize)]
pub struct Report {
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    #[serde(flatten)]
    pub rollout: RolloutStatus,
}

/// As data each is the same list. As text, one has a row for each rollout, one for each cluster, and one a sentence.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Reports {
    Listed(Vec<Report>),
    Detailed(Vec<Report>),
    Done(Vec<Report>),
}

/// Refuses the bindings that no rollout will move.
pub fn staged(bindings: Vec<ResourceBinding>) -> Result<Vec<ResourceBinding>> {
    for binding in &bindings {
        if binding.metadata.labels.contains_key(ORPHANED) && binding.spec.required_by.is_empty() {
            bail!("no policy claims {} any more, so its copies stay as they are", subject(binding));
        } else if binding.spec.rollout.is_none() {
            bail!("{} has no stages: add spec.rollout to its policy, or use `kubectl rollout`", subject(binding));
        }
    }
    Ok(bindings)
}

/// Reads a binding until `is_enough`, which is also told whether its status is about the template as that is now.
/// Returns it, and false if time ran out first.
pub async fn follow(
    hub: &mut Bindings,
    binding: &ResourceBinding,
    limit: Option<Duration>,
    mut is_enough: impl FnMut(&ResourceBinding, bool) -> bool,
) -> Result<(ResourceBinding, bool)> {
    let (path, began) = (hub.path_of(&binding.spec.resource).await?, Instant::now());
    loop {
        let (template, overrides) = digests(&hub.client, &path).await?;
        let binding = staged(vec![hub.reread(binding).await?])?.remove(0);
        let is_about_it = |rollout: &RolloutStatus| {
            template.as_ref().is_none_or(|it| *it == rollout.template_digest)
                && overrides.as_ref().is_none_or(|it| *it == rollout.overrides_digest)
        };
        let enough = is_enough(&binding, binding.status.rollout.as_ref().is_some_and(is_about_it));
        if enough || limit.is_some_and(|limit| began.elapsed() >= limit) {
            return Ok((binding, enough));
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// Of the template at `path`, and of its overrides. An approver need not be able to read either, and then gets `None`.
async fn digests(hub: &Client, path: &str) -> Result<(Option<String>, Option<String>)> {
    let read = async |path: &str| match hub.get(path).await {
        Err(error) if error.code == 403 => Ok(None),
        read => read.map(Some),
    };
    let Some(template) = read(path).await? else { return Ok((None, None)) };
    let (digest, mut policies) = (content_digest(&template), Vec::<OverridePolicy>::new());
    let own = Some(("overridepolicies", template.namespace())).filter(|(_, namespace)| !namespace.is_empty());
    for (plural, namespace) in own.into_iter().chain([("clusteroverridepolicies", "")]) {
        let Some(list) = read(&collection_path("policy.karmada.io/v1alpha1", plural, namespace)).await? else {
            return Ok((Some(digest), None));
        };
        policies.extend(Vec::deserialize(&list["items"])?);
    }
    let mut content = bind::content(template);
    Interpreter::default().strip(&mut content);
    Ok((Some(digest), Some(overrides::digest(&policies, &content))))
}

pub fn why_behind(binding: &ResourceBinding) -> String {
    let hold = condition::find(&binding.status.conditions, flotilla_api::karmada::binding::RENDERED);
    hold.map_or("the hub has yet to take in its last change".into(), |hold| hold.message.clone())
}

impl Report {
    pub fn of(binding: &ResourceBinding) -> Self {
        let (it, rollout) = (binding.spec.resource.clone(), binding.status.rollout.clone().unwrap_or_default());
        Self { kind: it.kind, namespace: it.namespace, name: it.name, rollout }
    }

    fn title(&self) -> String {
        title(&self.kind, &self.namespace, &self.name)
    }
}

impl fmt::Display for Reports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |revision: i64| if revision == UNRECORDED { "-".into() } else { revision.to_string() };
        match self {
            Self::Done(all) => all.iter().try_for_each(|one| writeln!(f, "{}: {}", one.title(), one.rollout.message)),
            Self::Listed(all) if all.is_empty() => writeln!(f, "No policy here has stages."),
            Self::Listed(all) => {
                let row = |one: &Report| {
                    let RolloutStatus { revision, stable_revision, phase, message, .. } = &one.rollout;
                    [one.title(), number(*revision), number(*stable_revision), format!("{phase:?}"), message.clone()]
                };
                let head = ["OBJECT", "REVISION", "STABLE", "PHASE", "MESSAGE"].map(String::from);
                columns(f, "", [head].into_iter().chain(all.iter().map(row)))
            }
            Self::Detailed(all) => all.iter().try_for_each(|one| {
                let RolloutStatus { revision, phase, message, clusters, .. } = &one.rollout;
                writeln!(f, "{}, revision {revision}: {phase:?}: {message}", one.title())?;
                let row = |it: &ClusterProgress| {
                    let remark = it.remark().map(|remark| format!(" ({remark})")).unwrap_or_default();
                    [it.stage.clone(), it.name.clone(), number(it.revision), format!("{:?}{remark}", it.state)]
                };
                let head = ["STAGE", "CLUSTER", "REVISION", "STATE"].map(String::from);
                columns(f, "  ", [head].into_iter().chain(clusters.iter().map(row)))
            }),
        }
    }
}
