//! Gathers what the planner must know of each cluster. Whatever it reads wakes the binding when it changes.

use std::sync::Arc;

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ResourceBinding, binding_key};
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::karmada::dependencies::DEPENDENCIES;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::rollout::{OTHERS, Rollout, RolloutStatus, State, UNRECORDED};
use flotilla_api::karmada::work::{APPLIED, Health, Work};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{
    CLUSTERS, TEMPLATE_GENERATION, WORKS, execution_namespace, without_control_plane_marks,
};
use flotilla_plan::bind::Dependent;
use flotilla_plan::rollout::{Report, Site};
use serde_json::Value;

use super::setting::Revision;
use super::{REVISION, Source};
use crate::links;
use crate::renderer::stop::Stop;
use crate::renderer::{Renderer, manifest};

const NOT_READY: &str = "the cluster is not ready";

pub struct Survey<'a> {
    pub renderer: &'a Renderer,
    pub key: &'a ObjectKey,
    pub binding: &'a ResourceBinding,
    pub terms: &'a Rollout,
    /// As it was before this turn.
    pub status: &'a RolloutStatus,
    pub current: &'a Revision,
    /// `None` if there is none that can be rendered.
    pub stable: Option<&'a Revision>,
}

impl Survey<'_> {
    pub async fn sites(&self) -> Vec<Site> {
        let is_idle = self.is_idle();
        let dependencies = if is_idle { Vec::new() } else { self.dependencies() };
        let (users, mut sites) = (if is_idle { Vec::new() } else { self.users() }, Vec::new());
        for name in self.binding.spec.targets() {
            let key = CLUSTERS.key("", name);
            if !is_idle {
                self.renderer.watches.watch(&key, self.key);
            }
            let member = self.renderer.context.clusters.get(&key);
            let stage = member.as_ref().map_or(OTHERS, |member| self.terms.stage_of(member));
            let site = Site { name: name.into(), stage: stage.into(), ..Site::default() };
            sites.push(if is_idle { site } else { self.examine(site, member.as_deref(), &dependencies, &users).await });
        }
        // Only a first delivery has nothing to prove. If a copy is there to be changed, a new cluster waits like it.
        if self.status.stable_revision == UNRECORDED && sites.iter().any(|site| site.is_affected) {
            let template = Identity::of(&self.binding.spec.resource);
            for site in &mut sites {
                site.is_affected |= self.work(&site.name, template).is_none();
            }
        }
        sites
    }

    /// The stages in which a cluster that is placed later might get another copy than the stable revision gives it.
    pub async fn exposed(&self, sites: &[Site]) -> Vec<String> {
        let is_first_delivery = self.status.stable_revision == UNRECORDED && sites.iter().all(|it| !it.is_affected);
        if self.is_idle() || is_first_delivery {
            return Vec::new();
        }
        let Some(stable) = self.stable.filter(|stable| stable.has_the_template_of(self.current)) else {
            return self.terms.all_stages().into_iter().map(|stage| stage.name).collect();
        };
        let joined = self.renderer.context.clusters.all();
        let unplaced = joined.values().filter(|member| sites.iter().all(|site| site.name != member.metadata.name));
        let mut stages = Vec::new();
        for member in Vec::from_iter(unplaced) {
            if self.current.overrides_differently(stable, member).await {
                stages.push(self.terms.stage_of(member).into());
            }
        }
        stages
    }

    /// Why the rollout may not undo itself: the same that would refuse a person's undo.
    pub fn undo_obstacle(&self) -> Option<String> {
        let stable = self.status.stable_revision;
        if !self.terms.auto_undo || self.is_idle() || stable == UNRECORDED {
            return None;
        }
        for config in self.stable.iter().flat_map(|stable| &stable.setting.uses) {
            self.renderer.watches.watch(&config.key(&self.key.namespace), self.key);
        }
        super::undo::why_unfit(&self.renderer.context.registry, self.key, stable)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_current(self.status.revision) && (self.status.is_complete() || self.status.undone)
    }

    async fn examine(
        &self,
        mut site: Site,
        member: Option<&Cluster>,
        dependencies: &[ResourceBinding],
        users: &[Arc<Dependent>],
    ) -> Site {
        let (name, spec) = (site.name.as_str(), &self.binding.spec);
        let is_ready = member.is_some_and(|member| condition::holds(&member.status.conditions, READY));
        let work = self.work(name, Identity::of(&spec.resource));
        site.is_down = !is_ready;
        // What a member last said before it went down is no evidence.
        site.report =
            if is_ready { self.report(name, work.as_deref(), users) } else { Report::NotHealthy(NOT_READY.into()) };
        let held = self.status.cluster(name).map_or(self.status.stable_revision, |cluster| cluster.revision);
        let compared = match member {
            _ if held == UNRECORDED && work.is_none() => Ok(false),
            Some(member) if !self.is_current(held) => self.differs(member, held, work.as_deref()).await,
            _ => Ok(true),
        };
        site.is_affected = compared.as_ref().map_or(true, |differs| *differs);
        let is_behind = |dependency: &&ResourceBinding| {
            let rollout = dependency.status.rollout.as_ref().filter(|rollout| !rollout.undone);
            rollout.and_then(|rollout| rollout.cluster(name)).is_some_and(|cluster| cluster.state == State::Waiting)
        };
        site.obstacle = if let Err(stop) = compared {
            Some(stop.into_message())
        } else if !is_ready {
            Some(NOT_READY.into())
        } else if spec.is_suspended(name) {
            Some("dispatching to it is suspended".into())
        } else {
            let behind = dependencies.iter().find(is_behind).map(|dependency| &dependency.spec.resource);
            behind.map(|it| format!("the rollout of {} {} has yet to reach it", it.kind, it.name))
        };
        site
    }

    /// Whether the new revision gives a cluster another copy than the stable one does.
    async fn differs(&self, member: &Cluster, held: i64, work: Option<&Object>) -> Result<bool, Stop> {
        let new = self.render(&self.current.source, member).await?;
        let old = match (self.stable, work) {
            (Some(Revision { source, setting }), _) => {
                self.render(source, setting.former(member).as_ref().unwrap_or(member)).await.ok()
            }
            (None, Some(work)) if held == UNRECORDED => {
                work.value().items(&["spec", "workload", "manifests"]).first().cloned().map(without_control_plane_marks)
            }
            _ => None,
        };
        Ok(old != Some(new))
    }

    async fn render(&self, source: &Source, member: &Cluster) -> Result<Value, Stop> {
        let wanted = manifest::render(&self.renderer.context.interpreter, (self.key, self.binding), source, member);
        Ok(without_control_plane_marks(wanted.await?.manifest))
    }

    /// A ConfigMap has no health of its own, so a dependency is only as healthy as the workloads that use it.
    fn report(&self, cluster: &str, work: Option<&Object>, users: &[Arc<Dependent>]) -> Report {
        let is_current = |work: &&Object| {
            work.annotations().get(REVISION).and_then(|number| number.parse().ok()).is_some_and(|n| self.is_current(n))
        };
        let own = work.filter(is_current).map_or(Report::Unapplied, report_of);
        if own != Report::Healthy {
            return own;
        }
        let cache = self.renderer.context.registry.cache();
        let here = users
            .iter()
            .map(|user| &user.snapshot)
            .filter(|by| by.clusters.binary_search_by(|at| at.name.as_str().cmp(cluster)).is_ok());
        let sick = here.filter_map(|by| cache.get(&binding_key(&by.namespace, &by.name))).find_map(|user| {
            let user = links::reference(&user);
            let work = self.work(cluster, Identity::of(&user))?;
            (report_of(&work) != Report::Healthy).then_some(user)
        });
        sick.map_or(own, |it| Report::NotHealthy(format!("{} {}, which uses it, is not healthy", it.kind, it.name)))
    }

    fn users(&self) -> Vec<Arc<Dependent>> {
        let (context, template) = (&self.renderer.context, &self.binding.spec.resource);
        let resource = context.registry.catalog().by_kind(&template.api_version, &template.kind).cloned();
        resource.map(|resource| context.dependents.users(&resource, &self.current.source.content)).unwrap_or_default()
    }

    /// The bindings of the dependencies. As for their arrival, one that has its own is never waited for.
    fn dependencies(&self) -> Vec<ResourceBinding> {
        let cache = self.renderer.context.registry.cache();
        let bindings = self.current.source.needs.iter().filter_map(|need| links::binding(cache, need.identity()).ok());
        let bindings = bindings.filter_map(|binding| self.watched(&binding.key)?.parse::<ResourceBinding>().ok());
        bindings.filter(|binding| !binding.metadata.annotations.contains_key(DEPENDENCIES)).collect()
    }

    pub(super) fn work(&self, cluster: &str, template: Identity) -> Option<Arc<Object>> {
        self.watched(&WORKS.key(&execution_namespace(cluster), &template.work_name()))
            .filter(|work| !work.is_deleting())
    }

    /// The watch comes first, so that no change can slip by.
    fn watched(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.renderer.watches.watch(key, self.key);
        self.renderer.context.registry.cache().get(key)
    }

    fn is_current(&self, revision: i64) -> bool {
        self.current.source.revision == Some(revision)
    }
}

fn report_of(work: &Object) -> Report {
    let Work { metadata, spec, status, .. } = work.parse().unwrap_or_default();
    let copy = status.manifest_statuses.first();
    // karmada-agent does not say which version of a Work it has applied, but a workload's status names its template's.
    let is_of_this_template = || {
        let sent = spec.workload.manifests.first().and_then(|it| it.annotation(TEMPLATE_GENERATION)?.parse().ok());
        let seen = copy.and_then(|copy| copy.status.as_ref()?["resourceTemplateGeneration"].as_i64());
        sent.zip(seen).is_none_or(|(sent, seen): (i64, i64)| sent == seen)
    };
    let applied = condition::find(&status.conditions, APPLIED)
        .filter(|it| it.observed_generation.map_or_else(is_of_this_template, |seen| seen >= metadata.generation));
    // One old pod that still serves makes a Deployment of one replica look available, whatever the new one does.
    let has_old_pods = copy.filter(|copy| copy.identifier.group == "apps" && copy.identifier.kind == "Deployment");
    let has_old_pods = has_old_pods.and_then(|copy| copy.status.as_ref()).is_some_and(|counts| {
        counts["replicas"].as_i64().unwrap_or(0) > counts["updatedReplicas"].as_i64().unwrap_or(0)
    });
    match applied {
        None => Report::Unapplied,
        Some(applied) if !applied.holds() => Report::Refused(applied.message.clone()),
        Some(_) if has_old_pods => Report::NotHealthy("its old pods have not been replaced".into()),
        Some(_) if copy.is_some_and(|copy| copy.health == Some(Health::Healthy)) => Report::Healthy,
        Some(_) => Report::NotHealthy("its copy is not healthy".into()),
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::key::Revision;
    use serde_json::json;

    use super::*;

    #[test]
    fn health_counts_only_if_it_is_about_what_the_work_carries_now() {
        let old_pods = Report::NotHealthy("its old pods have not been replaced".into());
        for (work_seen, template_seen, pods, expected) in [
            (Some(2), 7, 1, Report::Healthy),
            (Some(1), 7, 1, Report::Unapplied),
            (None, 7, 1, Report::Healthy),
            (None, 6, 1, Report::Unapplied),
            (Some(2), 7, 2, old_pods),
        ] {
            let counts = json!({"resourceTemplateGeneration": template_seen, "replicas": pods, "updatedReplicas": 1});
            let copy =
                json!({"identifier": {"group": "apps", "kind": "Deployment"}, "health": "Healthy", "status": counts});
            let work = json!({
                "metadata": {"generation": 2},
                "spec": {"workload": {"manifests": [{"metadata": {"annotations": {TEMPLATE_GENERATION: "7"}}}]}},
                "status": {
                    "conditions": [{"type": APPLIED, "status": "True", "observedGeneration": work_seen}],
                    "manifestStatuses": [copy],
                },
            });
            let object = Object::new(WORKS.key("n", "w"), Revision(1), work.to_string().as_bytes()).unwrap();
            assert_eq!(report_of(&object), expected, "{work}");
        }
    }
}
