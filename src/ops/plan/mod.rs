//! Plays the binder, the scheduler and the removal planner on a copy of the hub's policies and bindings.

mod change;
mod input;
pub mod loss;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use flotilla_api::convert::convert;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{BindingSnapshot, ResourceBinding, TargetCluster};
use flotilla_api::karmada::dependencies::{self, DEPENDENCIES, Need};
use flotilla_api::karmada::policy::PropagationPolicy;
use flotilla_api::karmada::quota::{CHARGED, FederatedResourceQuota};
use flotilla_api::karmada::removal::Fate;
use flotilla_api::karmada::work::NEEDS;
use flotilla_api::key::ObjectKey;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::{
    CLUSTER_POLICIES, CRDS, FEDERATED_QUOTAS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, NAMESPACES, POLICIES,
};
use flotilla_interpreter::Interpreter;
use flotilla_plan::bind::{self as binder, Claim, Demand, claim};
use flotilla_plan::forecast::forecast;
use flotilla_plan::moves::Pin;
use flotilla_plan::quota::{self, Budget, Charge};
use flotilla_plan::removal::Verdict;
use flotilla_plan::scope::{self, Scope};
use flotilla_plan::world::{self, World};
use flotilla_scheduler as scheduler;
use serde_json::Value;

pub use self::change::Plan;
use self::change::{Action, Change, Copies};
use crate::forecast::removals::{self, work_name};
use crate::forecast::{Hub, as_cached, claims, is_forbidden};
use crate::text::title;

/// Each of `objects` comes with the name of its file.
pub async fn plan(hub: Hub, objects: Vec<(String, Value)>) -> Result<Plan> {
    let interpreter = interpreter_of(&hub).await?;
    let mut planner =
        Planner { hub, interpreter, templates: BTreeMap::new(), quotas: BTreeMap::new(), plan: Plan::default() };
    let mut edited_policies = Vec::new();
    for (position, (file, object)) in (0..).zip(objects) {
        let what = format!("{file}: {}", title(object.text(&["kind"]), object.namespace(), object.name()));
        edited_policies.extend(planner.take(object, position).await.context(what)?);
    }
    for policy in edited_policies {
        planner.add_selected(&policy).await?;
    }
    planner.finish().await
}

/// It runs the hub's scripts. Of its webhooks it knows only that they exist, so it does not guess at their kinds.
async fn interpreter_of(hub: &Hub) -> Result<Interpreter> {
    let interpreter = Interpreter::default();
    for collection in [CRDS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS] {
        for object in hub.list_stored::<Value>(&collection, "").await? {
            let key = collection.key("", object.name());
            interpreter.learn(&key, Some(&as_cached(&key, &object)?));
        }
    }
    Ok(interpreter)
}

struct Planner {
    /// Its policies and bindings become what they would be.
    hub: Hub,
    interpreter: Interpreter,
    /// Those that may be affected.
    templates: BTreeMap<ObjectKey, Template>,
    /// By namespace.
    quotas: BTreeMap<String, Vec<FederatedResourceQuota>>,
    plan: Plan,
}

#[derive(Default)]
struct Template {
    object: Value,
    is_in_files: bool,
    is_new: bool,
    is_edited: bool,
    before: Copies,
    after: Copies,
    is_sent: bool,
    policy: Option<String>,
    notes: Vec<String>,
}

impl Planner {
    /// Takes in one object of the files. For a policy, returns it as it was and as it would be.
    async fn take(&mut self, mut object: Value, position: u64) -> Result<Vec<PropagationPolicy>> {
        let named = title(object.text(&["kind"]), object.namespace(), object.name());
        let resource = self.hub.catalog.by_kind(object.text(&["apiVersion"]), object.text(&["kind"])).cloned();
        let Some(resource) = resource else {
            self.plan
                .ignored
                .push(format!("{named}, since the hub does not serve that kind in {}", object.text(&["apiVersion"])));
            return Ok(Vec::new());
        };
        let namespace =
            [object.namespace(), &self.hub.namespace].into_iter().find(|name| resource.namespaced && !name.is_empty());
        let key = resource.collection.key(namespace.unwrap_or_default(), object.name());
        object.set(&["metadata", "namespace"], resource.namespaced.then_some(&*key.namespace));
        let is_policy = key.collection == POLICIES || key.collection == CLUSTER_POLICIES;
        if !is_policy && !scope::is_template(&key) {
            self.plan.ignored.push(format!("{named}, which is neither a template nor a propagation policy"));
            return Ok(Vec::new());
        }

        self.hub.read_namespace(&key.namespace).await?;
        let live = self.hub.find(&key).await?;
        let mut new = match self.templates.get(&NAMESPACES.key("", &key.namespace)) {
            Some(namespace) if namespace.is_new => input::defaulted(&*self.hub.in_full(&resource).await?, object)?,
            _ => input::dry_run(&self.hub.client, &resource, object, live.as_ref()).await?,
        };
        convert(&mut new, &resource, self.hub.resource(&key.collection)?);
        let is_edited = live.as_ref().is_none_or(|live| content(live) != content(&new));
        match &live {
            Some(live) if !is_edited => new = live.clone(),
            // A lazy policy tells by the revisions what was written first.
            _ => new.set(&["metadata", "resourceVersion"], (u64::MAX / 2 + position).to_string()),
        }
        if is_policy {
            let policy: PropagationPolicy = serde_json::from_value(new)?;
            return Ok(self.hub.policies.insert(key, policy.clone()).into_iter().chain([policy]).collect());
        }
        if live.is_none() {
            // The real one is not drawn yet, and the same plan should read the same twice.
            new.unset(&["metadata", "uid"]);
        }
        self.add(key.clone(), new.clone()).await?;
        self.templates.entry(key).and_modify(|one| {
            (one.object, one.is_in_files, one.is_new, one.is_edited) = (new, true, live.is_none(), is_edited)
        });
        Ok(Vec::new())
    }

    async fn add_selected(&mut self, policy: &PropagationPolicy) -> Result<()> {
        for selector in &policy.spec.resource_selectors {
            let catalog = &self.hub.catalog;
            let is_in_it = |it: &&Arc<Resource>| {
                let is_stored = catalog.stored(&it.collection).is_some_and(|stored| stored.version == it.version);
                it.namespaced && is_stored && !it.is_review && scope::is_template(&it.collection.key("", ""))
            };
            let kinds = match selector.is_everything() {
                true => {
                    catalog.all().iter().filter(is_in_it).filter(|it| claim::may_send(policy, it)).cloned().collect()
                }
                false => Vec::from_iter(catalog.by_kind(&selector.api_version, &selector.kind).cloned()),
            };
            let namespace =
                if policy.metadata.namespace.is_empty() { &selector.namespace } else { &policy.metadata.namespace };
            for named in kinds.into_iter().filter(|named| named.namespaced || namespace.is_empty()) {
                for object in self.hub.list_stored::<Value>(&named.collection, namespace).await? {
                    if claim::closeness(selector, &self.hub.catalog, &named, &object).is_some() {
                        self.add(named.collection.key(object.namespace(), object.name()), object).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn add_needed(&mut self, need: &Need) -> Result<()> {
        let Some(key) = need.identity().key(&self.hub.catalog) else { return Ok(()) };
        let found = match &*key.name {
            "" => self.hub.list_stored(&key.collection, &key.namespace).await?,
            _ => Vec::from_iter(self.hub.find(&key).await?),
        };
        for object in found {
            if need.is_met_by(self.hub.resource(&key.collection)?, &object) {
                self.add(key.collection.key(object.namespace(), object.name()), object).await?;
            }
        }
        Ok(())
    }

    async fn add(&mut self, key: ObjectKey, object: Value) -> Result<()> {
        self.hub.read_namespace(&key.namespace).await?;
        let spec = self.hub.bindings.get(&key).map(|binding| &binding.spec);
        let required = spec.iter().flat_map(|spec| &spec.required_by).flat_map(|dependent| &dependent.clusters);
        let targets = required.chain(spec.iter().flat_map(|spec| &spec.clusters));
        let before = targets.map(|target| (target.name.clone(), target.replicas)).collect();
        self.templates.entry(key).or_insert(Template { object, before, ..Template::default() });
        Ok(())
    }

    async fn finish(mut self) -> Result<Plan> {
        let (mut needs, mut world) = (Vec::new(), self.world().await?);
        for key in Vec::from_iter(self.templates.keys().cloned()) {
            needs.extend(self.hub.bindings.get(&key).into_iter().flat_map(needs_of));
            self.rebind(&key, &world).await?;
            needs.extend(self.hub.bindings.get(&key).into_iter().flat_map(needs_of));
        }
        needs.dedup();
        for need in &needs {
            self.add_needed(need).await?;
        }

        let dependents = self.hub.bindings.values().map(|binding| (needs_of(binding), binding.spec.clusters.clone()));
        let dependents: Vec<_> = dependents.filter(|(needs, _)| !needs.is_empty()).collect();
        for (key, template) in &mut self.templates {
            let (resource, object) = (self.hub.resource(&key.collection)?, &template.object);
            let needing =
                dependents.iter().filter(|(needs, _)| needs.iter().any(|need| need.is_met_by(resource, object)));
            let mut followed: BTreeSet<&str> =
                needing.flat_map(|(_, targets)| targets).map(|target| &*target.name).collect();
            let cached = as_cached(key, object)?;
            if key.collection == NAMESPACES && Scope::default().follows_everywhere(&cached) {
                let allowance = self.hub.fleet.tenancy.of(&key.name);
                let allowed = self.hub.fleet.members().iter().filter(|it| allowance.bar(it.cluster()).is_none());
                followed = allowed.map(|member| member.name()).collect();
                template.before.extend(followed.iter().filter(|_| !template.is_new).map(|name| ((*name).into(), 0)));
            } else if template.before.is_empty() && !Scope::default().admits(&cached) {
                followed.clear();
            }
            let own = self.hub.bindings.get(key).into_iter().flat_map(|binding| &binding.spec.clusters);
            let after = followed
                .iter()
                .map(|name| ((*name).into(), 0))
                .chain(own.map(|target| (target.name.clone(), target.replicas)));
            if template.policy.is_none() && followed.is_empty() && template.is_in_files {
                template.notes.push("No policy claims it.".into());
            }
            template.is_sent = template.is_edited && (template.policy.is_some() || !followed.is_empty());
            template.after = after.collect();
            if let Some(binding) = self.hub.bindings.get_mut(key) {
                let clusters =
                    followed.iter().map(|name| TargetCluster { name: (*name).into(), replicas: 0 }).collect();
                binding.spec.required_by = vec![BindingSnapshot { clusters, ..BindingSnapshot::default() }];
                template.update_works(binding, &mut world);
            }
        }
        self.note_removals(world);
        for template in self.templates.into_values() {
            let Template { object, policy, before, after, is_sent, notes, .. } = template;
            let change = Change::new(&object, policy, [&before, &after], is_sent, notes);
            if template.is_in_files || change.action != Action::Keep || !change.notes.is_empty() {
                self.plan.changes.push(change);
            }
        }
        Ok(self.plan)
    }

    /// With the Works, if any copy could leave.
    async fn world(&mut self) -> Result<World> {
        let mut works = Vec::new();
        if self.templates.values().any(|template| !template.before.is_empty()) {
            match removals::works(&self.hub.client, None, "").await {
                Err(error) if is_forbidden(&error) => {
                    self.plan.ignored.push("what would keep a copy from leaving, since you may not list Works".into());
                }
                listed => works = listed?,
            }
        }
        Ok(removals::world(self.hub.fleet.clone(), works))
    }

    /// Asks the removal planner about each copy that would no longer be wanted.
    fn note_removals(&mut self, world: World) {
        let mut bindings = Vec::from_iter(self.templates.keys().filter_map(|key| self.hub.bindings.get(key)).cloned());
        let mut verdicts = forecast(world, &mut bindings).verdicts;
        for (key, template) in &mut self.templates {
            let Some(binding) = self.hub.bindings.get(key) else { continue };
            for (cluster, verdict) in verdicts.remove(&work_name(binding)).unwrap_or_default() {
                let Some(replicas) = template.before.get(&cluster).filter(|_| verdict != Verdict::Stay) else {
                    continue;
                };
                if !matches!(verdict, Verdict::Remove(removal) if removal.fate == Fate::Delete) {
                    template.notes.push(format!("The copy in {cluster} {}.", removals::would(&verdict, binding)));
                }
                if matches!(verdict, Verdict::Keep(_)) {
                    template.after.insert(cluster, *replicas);
                }
            }
        }
    }

    /// With what the plan has taken of it so far.
    async fn budget(&mut self, namespace: &str) -> Result<Budget> {
        if !namespace.is_empty() && !self.quotas.contains_key(namespace) {
            let quotas = match self.hub.list_stored(&FEDERATED_QUOTAS, namespace).await {
                Err(error) if is_forbidden(&error) => Vec::new(),
                listed => listed?,
            };
            self.quotas.insert(namespace.into(), quotas);
        }
        let mut budget =
            Budget { quotas: self.quotas.get(namespace).cloned().unwrap_or_default(), used: Charge::default() };
        let within =
            self.hub.bindings.iter().filter(|(key, _)| !budget.quotas.is_empty() && *key.namespace == *namespace);
        within.for_each(|(_, binding)| budget.used.add(&Charge::held_by(binding), 1));
        Ok(budget)
    }

    /// Makes the template's binding what the binder and the scheduler would make it.
    async fn rebind(&mut self, key: &ObjectKey, world: &World) -> Result<()> {
        let budget = self.budget(&key.namespace).await?;
        let Some(Template { object, policy: claimant, notes, before, .. }) = self.templates.get_mut(key) else {
            return Ok(());
        };
        let contest = claims::contest(&self.hub, key, object)?;
        let Some(policy) = contest.winner else {
            let was_claimed = claim::holder(object).is_some() && !before.is_empty();
            notes.extend(was_claimed.then(|| "It would lose its policy. Its copies stay as they are.".into()));
            return Ok(());
        };
        *claimant = contest.reports.first().map(|winner| winner.title());
        if contest.is_deferred {
            notes.push("The policy is lazy: it takes effect at the template's next change.".into());
            return Ok(());
        }
        let read = futures::try_join!(self.interpreter.replicas(object), self.interpreter.needs(policy, object));
        let claim = match read {
            Ok((replicas, needs)) => Claim { policy, replicas, needs },
            Err(error) => {
                notes.push(format!("Its placement is not planned, since it cannot be interpreted here: {error}"));
                return Ok(());
            }
        };
        let binding = binder::binding(
            self.hub.bindings.get(key),
            object,
            &binder::content_digest(object),
            Some(claim),
            &Demand::default(),
        );
        let mut binding: ResourceBinding = serde_json::from_value(binding)?;
        if let Some(why) = scheduler::why_skipped(&binding) {
            notes.push(format!("It would not be scheduled: {why}."));
        } else {
            binding.metadata.namespace = key.namespace.to_string();
            let (unplaced, held) =
                (binding.clone(), self.hub.bindings.get(key).map(Charge::held_by).unwrap_or_default());
            let pin = world.schedule(&mut binding).pin;
            let mut charge = Charge::of(&binding, &binding.spec.clusters);
            if let Some(why) = budget.refusal(&held, &charge) {
                notes.push(format!("It would wait, since {why}."));
                (binding.spec.clusters, charge) = (quota::kept(&unplaced, &binding.spec.clusters), held);
            }
            binding.metadata.annotations.insert(CHARGED.into(), charge.text());
            notes.extend(world::refusal(&binding).map(|why| format!("It could not be placed. {why}")));
            notes.extend((pin == Some(Pin::Finished)).then(|| "It has finished, so it stays where it is.".into()));
        }
        if policy
            .spec
            .suspension
            .as_ref()
            .is_some_and(|held| held.dispatching == Some(true) || held.dispatching_on_clusters.is_some())
        {
            notes.push("Dispatching is suspended, so some or all of this waits.".into());
        }
        self.hub.bindings.insert(key.clone(), binding);
        Ok(())
    }
}

impl Template {
    /// Where it stays, it would use what its new content names, and no longer what the old one did.
    fn update_works(&self, binding: &ResourceBinding, world: &mut World) {
        let (name, needs) = (work_name(binding), needs_of(binding));
        let needs =
            Vec::from_iter(needs.iter().filter(|need| !need.name.is_empty()).map(|need| need.identity().work_name()));
        for cluster in self.after.keys().filter(|_| self.is_sent) {
            let Some(mut work) = world.work(cluster, &name).cloned() else { continue };
            work.spec.workload.manifests = vec![self.object.clone()];
            work.metadata.annotations.insert(NEEDS.into(), needs.join(","));
            world.set_work(cluster, &name, Some(work));
        }
    }
}

fn needs_of(binding: &ResourceBinding) -> Vec<Need> {
    dependencies::recorded(binding.metadata.annotations.get(DEPENDENCIES))
}

/// What would travel, without the generation, which a dry run may raise for a change that does not.
fn content(object: &Value) -> Value {
    let mut object = object.clone();
    object.unset(&["metadata", "generation"]);
    binder::content(object)
}
