//! Writes a plan to the hub, follows it into the members, and checks that what ran there still does.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::condition;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ResourceBinding, SCHEDULED};
use flotilla_api::resource::{Resource, group_and_version};
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS};
use flotilla_client::{APPLY_PATCH, JSON, collection_path, object_path};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::Value;
use tokio::time::Instant;

use super::lists::Lists;
use super::plan::{AT_ONCE, Step};
use super::skip::identity;
use super::{Adoption, Plan, title};
use crate::apply::{FIELD_MANAGER, apply_query};
use crate::neat::LAST_APPLIED;

const PERIOD: Duration = Duration::from_millis(250);

impl Adoption {
    /// `shown` is the plan for `objects` that the user agreed to.
    pub async fn carry_out(&self, shown: &Plan, objects: &[Value], tell: impl Fn(String)) -> Result<()> {
        if !shown.has_namespace {
            let created = self.hub.client.create(&collection_path("v1", "namespaces", ""), &shown.namespace).await;
            created.with_context(|| format!("cannot create the namespace {} on the hub", self.namespace))?;
        }
        // Someone may have deployed while the question stood, and only now can the hub try objects in a new namespace.
        let plan = self.plan(objects).await?;
        plan.check()?;
        let outline = |plan: &Plan| {
            let is_in_source = |step: &Step| step.copies.first().is_some_and(|copy| copy.live.is_some());
            plan.steps.iter().map(|step| (title(&step.template), is_in_source(step))).collect::<Vec<_>>()
        };
        ensure!(outline(shown) == outline(&plan), "objects came or went since the plan was made: run this again");
        // First, so that no wider policy claims a template before this one can.
        self.write_policy(&plan).await.with_context(|| format!("cannot write the {}", title(&plan.policy)))?;
        for has_pods in [false, true] {
            let wave = plan.steps.iter().filter(|step| !step.is_on_hub && step.has_pods() == has_pods);
            let writes = stream::iter(wave).map(async |step| {
                let failed =
                    || format!("cannot write {} to the hub; running this again resumes", title(&step.template));
                self.write(step, false).await.map(drop).with_context(failed)
            });
            writes.buffered(AT_ONCE).try_collect::<()>().await?;
        }
        self.follow(&plan, tell).await
    }

    async fn write_policy(&self, plan: &Plan) -> Result<()> {
        let (resource, client) = (self.hub.resource(&self.policy_key().collection)?, &self.hub.client);
        let collection = collection_path(&resource.api_version, &resource.plural, &self.namespace);
        match &plan.held_policy {
            None => client.create(&collection, &plan.policy).await?,
            Some(held) if *held == plan.policy => return Ok(()),
            Some(_) => client.call(Method::PUT, &self.path(resource, &plan.policy), JSON, Some(&plan.policy)).await?,
        };
        Ok(())
    }

    /// As an apply, so that a later one can take fields away.
    pub(super) async fn write(&self, step: &Step, dry_run: bool) -> Result<Value, ApiError> {
        let (Step { resource, .. }, mut template) = (step, step.template.clone());
        template.set(&["metadata", "annotations", LAST_APPLIED], step.last_applied.as_deref());
        let path = format!("{}?{}", self.path(resource, &template), apply_query(dry_run));
        match self.hub.client.patch(&path, APPLY_PATCH, &template).await {
            // Such as an environment variable that is set twice, which can be stored but not applied.
            Err(error) if error.message.contains("duplicate entries for key") => {
                let collection = collection_path(&resource.api_version, &resource.plural, &self.namespace);
                let dry = if dry_run { "&dryRun=All" } else { "" };
                self.hub.client.create(&format!("{collection}?fieldManager={FIELD_MANAGER}{dry}"), &template).await
            }
            outcome => outcome,
        }
    }

    fn path(&self, resource: &Resource, object: &Value) -> String {
        object_path(&resource.api_version, &resource.plural, &self.namespace, object.name())
    }

    async fn follow(&self, plan: &Plan, tell: impl Fn(String)) -> Result<()> {
        let (began, total) = (Instant::now(), plan.steps.len());
        let (mut left, mut said) = (Vec::from_iter(&plan.steps), BTreeSet::new());
        let collection = if self.namespace.is_empty() { CLUSTER_BINDINGS } else { BINDINGS };
        loop {
            let bindings: Vec<ResourceBinding> = self.hub.list_stored(&collection, &self.namespace).await?;
            let by_template = HashMap::<_, _>::from_iter(bindings.iter().map(|binding| {
                let template = &binding.spec.resource;
                (((group_and_version(&template.api_version).0, &*template.kind), &*template.name), binding)
            }));
            let (mut done, mut arrived) = (total - left.len(), Vec::new());
            for step in std::mem::take(&mut left) {
                let Some(obstacle) = obstacle(step, by_template.get(&identity(&step.template)).copied()) else {
                    arrived.push(step);
                    continue;
                };
                if !obstacle.is_empty() && said.insert((title(&step.template), obstacle.clone())) {
                    tell(format!("[{done}/{total}] {} waits: {obstacle}", title(&step.template)));
                }
                left.push(step);
            }
            let templates = || arrived.iter().map(|step| &step.template);
            let lists = join_all(self.members().map(|member| member.lists(templates()))).await;
            let mut verified = stream::iter(&arrived).map(|step| self.verify(step, &lists)).buffered(AT_ONCE);
            for template in templates() {
                verified.try_next().await?;
                done += 1;
                tell(format!("[{done}/{total}] {} is under the hub", title(template)));
            }
            let Some(first) = left.first() else { return Ok(()) };
            if began.elapsed() >= self.timeout {
                bail!(
                    "{} of {total} are not in place after {:?}, {} among them. The hub keeps trying, and running this \
                     again resumes",
                    left.len(),
                    self.timeout,
                    title(&first.template)
                );
            }
            // A long list is asked for less often, or following the hub would slow it down.
            tokio::time::sleep(PERIOD.mul_f32(1.0 + bindings.len() as f32 / 100.0)).await;
        }
    }

    /// The plan cannot foresee a member's admission webhooks, so the promise is checked on the result too.
    async fn verify(&self, step: &Step, lists: &[Lists]) -> Result<()> {
        for ((member, lists), copy) in self.members().zip(lists).zip(&step.copies) {
            let Some(before) = copy.live.as_ref().filter(|_| !copy.is_ours) else { continue };
            let after = member.find_in(lists, before).await?.unwrap_or_default();
            let (title, cluster) = (title(before), member.name());
            ensure!(
                after["metadata"]["uid"] == before["metadata"]["uid"],
                "{title} was replaced in {cluster} meanwhile"
            );
            ensure!(
                after["spec"]["template"] == before["spec"]["template"],
                "the pod template of {title} changed in {cluster} as it was adopted, so its pods may restart: look for \
                 an admission webhook there. The hub goes on with the rest"
            );
        }
        Ok(())
    }
}

/// `None` once every cluster has taken the object. Empty while there is nothing to say but that it takes a moment.
fn obstacle(step: &Step, binding: Option<&ResourceBinding>) -> Option<String> {
    let Some(binding) = binding else { return Some(String::new()) };
    let report = |cluster: &str| binding.status.aggregated_status.iter().find(|item| item.cluster_name == cluster);
    let mut clusters = step.copies.iter().map(|copy| &*copy.cluster);
    let cluster = clusters.find(|cluster| !report(cluster).is_some_and(|item| item.applied))?;
    let scheduled = condition::find(&binding.status.conditions, SCHEDULED);
    let is_current = binding.status.scheduler_observed_generation >= binding.metadata.generation;
    Some(match (report(cluster), scheduled) {
        (Some(item), _) if !item.applied_message.is_empty() => format!("{cluster}: {}", item.applied_message),
        (None, Some(scheduled)) if !scheduled.holds() => scheduled.message.clone(),
        (None, Some(_)) if is_current && binding.spec.clusters.iter().all(|target| target.name != cluster) => {
            format!("it is not placed in {cluster}: see `flotilla explain`")
        }
        _ => String::new(),
    })
}
