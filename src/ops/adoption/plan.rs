//! Works out what a move would do, and every reason not to. It only reads, and sends dry runs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::policy::PropagationPolicy;
use flotilla_api::key::ObjectKey;
use flotilla_api::resource::{Origin, Resource};
use flotilla_api::well_known::{NAMESPACES, TEMPLATE_UID};
use flotilla_api::{defaults, schema, validation};
use flotilla_client::collection_path;
use flotilla_plan::bind::claim;
use flotilla_plan::overrides;
use flotilla_plan::scope::Scope;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::lists::Lists;
use super::report::few;
use super::skip::{identity, kind};
use super::{Adoption, compare, policy, title};
use crate::forecast::as_cached;
use crate::neat::{self, LAST_APPLIED};

pub(super) const AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// By kind and reason, the names of what is left out.
    pub skipped: BTreeMap<(String, &'static str), Vec<String>>,
    pub policy: Value,
    pub(super) held_policy: Option<Value>,
    /// As the source has it. Null for cluster-scoped objects.
    pub namespace: Value,
    pub(super) has_namespace: bool,
}

pub struct Step {
    pub resource: Arc<Resource>,
    pub template: Value,
    pub(super) is_on_hub: bool,
    /// What kubectl recorded in the member. With it, the same files apply to the hub as they did there.
    pub(super) last_applied: Option<String>,
    /// One for each cluster, in the order of [`Adoption::members`].
    pub(super) copies: Vec<Existing>,
    pub(super) problems: Vec<String>,
}

pub(super) struct Existing {
    pub cluster: String,
    pub live: Option<Value>,
    pub is_ours: bool,
}

/// What is read once for all the objects of a plan.
struct Known<'a> {
    on_hub: Lists,
    /// In the order of [`Adoption::members`].
    in_members: Vec<Lists>,
    /// What the policy names so far.
    named: HashSet<((&'a str, &'a str), &'a str)>,
    autoscalers: Vec<&'a Value>,
    has_namespace: bool,
}

impl Adoption {
    pub async fn plan(&self, objects: &[Value]) -> Result<Plan> {
        let mut plan = Plan { held_policy: self.held_policy().await?, has_namespace: true, ..Plan::default() };
        if !self.namespace.is_empty() {
            let head = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
            plan.namespace = neat::clean(self.source.find(&head).await?.unwrap_or(head));
            plan.has_namespace = self.hub.find(&NAMESPACES.key("", &self.namespace)).await?.is_some();
        }
        // A new cluster gets what the policy named before too, so that is checked again.
        let given: HashSet<_> = objects.iter().map(identity).collect();
        let earlier =
            plan.held_policy.iter().flat_map(policy::selected).filter(|head| !given.contains(&identity(head)));
        let (earlier, mut objects) = (Vec::from_iter(earlier), objects.to_vec());
        let wanted = objects.iter().chain(&earlier).filter_map(|like| Some((self.collection_of(like)?, like)));
        let on_hub = Lists::read(&self.hub.client, wanted).await;
        for head in &earlier {
            objects.extend(self.on_hub(&on_hub, head).await?);
        }
        let known = Known {
            on_hub,
            in_members: join_all(self.members().map(|member| member.lists(&objects))).await,
            named: plan.held_policy.as_ref().map(policy::named).unwrap_or_default(),
            autoscalers: objects.iter().filter(|one| kind(one) == ("autoscaling", "HorizontalPodAutoscaler")).collect(),
            has_namespace: plan.has_namespace,
        };
        let examined = stream::iter(&objects).map(|object| self.examine(object, &known));
        let examined: Vec<_> = examined.buffered(AT_ONCE).try_collect().await?;
        for (object, outcome) in objects.iter().zip(examined) {
            match outcome {
                Ok(step) => plan.steps.push(step),
                Err(why) => plan.skip(object, why),
            }
        }
        // What a workload needs, and the autoscaler that owns its replicas, go first.
        plan.steps.sort_by_cached_key(|step| (step.has_pods(), title(&step.template)));
        plan.policy = self.policy(plan.held_policy.as_ref(), plan.steps.iter().map(|step| &step.template));
        self.check_karmada(&plan).await?;
        Ok(plan)
    }

    /// The inner error says why the object is left out.
    async fn examine(&self, object: &Value, known: &Known<'_>) -> Result<Result<Step, &'static str>> {
        let Some(resource) = self.resource_of(object) else {
            let api_version = object.text(&["apiVersion"]);
            ensure!(
                self.source.serves(api_version, kind(object).1),
                "{}: neither the hub nor {} serves that kind in {api_version}: is it misspelt?",
                title(object),
                self.source.name()
            );
            return Ok(Err("the hub lacks this kind: promote its CRD first"));
        };
        let key = resource.collection.key(&self.namespace, object.name());
        if !Scope::default().admits(
            &as_cached(&key, &neat::clean(object.clone()))
                .with_context(|| format!("{} is malformed", title(object)))?,
        ) {
            return Ok(Err("no policy may claim it"));
        }
        if !known.named.contains(&identity(object)) && self.hub.bindings.contains_key(&key) {
            return Ok(Err("the hub has it, under another policy: see `flotilla explain`"));
        }
        let held = self.on_hub(&known.on_hub, object).await?;
        let mut step = Step {
            template: compare::template_of(resource, held.as_ref().unwrap_or(object)),
            resource: resource.clone(),
            is_on_hub: held.is_some(),
            last_applied: object.annotation(LAST_APPLIED).map(Into::into),
            copies: Vec::new(),
            problems: Vec::new(),
        };
        let stored = match held {
            Some(held) => Ok(held),
            None if known.has_namespace => self.write(&step, true).await,
            None => tried_here(resource, step.template.clone()),
        };
        match stored {
            Ok(stored) => {
                step.problems.extend(self.rival(&key, resource, &stored)?);
                self.examine_copies(&mut step, &stored, known).await?;
            }
            Err(error) => step.problems.push(format!("the hub refuses it: {error}")),
        }
        Ok(Ok(step))
    }

    async fn examine_copies(&self, step: &mut Step, stored: &Value, known: &Known<'_>) -> Result<()> {
        let (policies, resource) = (Vec::from_iter(&self.overrides), &step.resource);
        let mut targets = known.autoscalers.iter().map(|autoscaler| &autoscaler["spec"]["scaleTargetRef"]);
        let is_autoscaled = targets.any(|target| target["kind"] == stored["kind"] && target["name"] == stored.name());
        for (member, lists) in self.members().zip(&known.in_members) {
            let (cluster, live) = (member.name(), member.find_in(lists, stored).await?);
            let is_ours = live
                .as_ref()
                .and_then(|live| live.annotation(TEMPLATE_UID))
                .is_some_and(|uid| stored["metadata"]["uid"] == uid);
            let mut manifest = neat::clean(stored.clone());
            let overridden = overrides::apply(&policies, &member.cluster, &mut manifest);
            step.problems.extend(match (&live, overridden) {
                _ if is_ours => None,
                _ if !member.serves(&resource.api_version, &resource.kind) => {
                    Some(format!("{cluster} does not serve its kind in {}", resource.api_version))
                }
                (_, Err(error)) => Some(format!("an override fails for {cluster}: {error}")),
                (None, _) => None,
                (Some(live), Ok(applied)) => {
                    let paths = compare::changes(resource, manifest, live, is_autoscaled).await?;
                    let cause = match () {
                        () if applied.iter().any(|(_, record)| record.is_some()) => ", with its overrides,",
                        () if step.is_on_hub => " that the hub has already",
                        () => "",
                    };
                    (!paths.is_empty())
                        .then(|| format!("the template{cause} would change {} in {cluster}", few(&paths)))
                }
            });
            step.copies.push(Existing { cluster: cluster.into(), live, is_ours });
        }
        Ok(())
    }

    /// Another policy that would claim the template, and place it on its own terms.
    fn rival(&self, key: &ObjectKey, resource: &Resource, stored: &Value) -> Result<Option<String>> {
        let mut ours: PropagationPolicy = serde_json::from_value(self.policy(None, [stored]))?;
        let own_key = self.policy_key();
        ours.spec.priority = self.hub.policies.get(&own_key).and_then(|held| held.spec.priority);
        let others = self.hub.policies.iter().filter(|(key, _)| **key != own_key).map(|(_, policy)| policy);
        let candidates = claim::candidates(others.chain([&ours]), &self.hub.catalog, resource, stored);
        let winner = claim::winner(&candidates, &[stored, &json!(self.hub.bindings.get(key))]);
        let rival = winner.map(|winner| winner.policy).filter(|policy| !std::ptr::eq(*policy, &ours));
        Ok(rival.map(|policy| format!("the {} {} would claim it", policy.kind, policy.metadata.name)))
    }

    fn resource_of(&self, object: &Value) -> Option<&Arc<Resource>> {
        self.hub.catalog.by_kind(object.text(&["apiVersion"]), object.text(&["kind"]))
    }

    fn collection_of(&self, like: &Value) -> Option<String> {
        self.resource_of(like).map(|resource| collection_path(&resource.api_version, &resource.plural, &self.namespace))
    }

    async fn on_hub(&self, lists: &Lists, like: &Value) -> Result<Option<Value>> {
        let Some(collection) = self.collection_of(like) else { return Ok(None) };
        Ok(lists.find(&self.hub.client, &collection, like.name()).await?)
    }
}

/// What can be checked of an object whose namespace the hub lacks so far, and so would refuse.
fn tried_here(resource: &Resource, mut object: Value) -> Result<Value, ApiError> {
    if let Some(field) = schema::normalize(resource.schema(), &mut object)?.first() {
        return Err(ApiError::bad_request(format!("unknown field {field:?}")));
    }
    defaults::apply(resource, &mut object);
    object.set(&["metadata", "uid"], uuid::Uuid::new_v4().to_string());
    defaults::prepare(resource, &mut object, None);
    validation::validate(resource, "", &object, None).map(|()| object)
}

impl Step {
    /// The kind and name of its CRD, if it has one.
    pub(super) fn definition(&self) -> Option<Value> {
        let metadata = json!({"name": self.resource.collection.as_str()});
        let head =
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata});
        (self.resource.origin == Origin::Custom).then_some(head)
    }

    pub(super) fn has_pods(&self) -> bool {
        ["template", "jobTemplate", "containers"].iter().any(|field| !self.template["spec"][field].is_null())
    }
}
