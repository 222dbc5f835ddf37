//! Sends each of the users' namespaces to every member that it may use, with no policy.
//!
//! A namespace's Work goes last, after all that it held. Whether the member's namespace goes too is for the agent to
//! say: it deletes only one that it made, and that holds nothing else.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::endpoints::{COLLECT_LABEL, NAMESPACE_LABEL};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::work::CARRIES_NAMESPACE;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{CLUSTERS, NAMESPACES, WORKS, cluster_of_namespace, execution_namespace};
use flotilla_interpreter::ANY_KIND;
use flotilla_plan::bind;
use flotilla_queue::Queue;
use flotilla_store::Change;

use super::events::{self, Severity};
use super::reach::Reach;
use super::works::{self, Wanted};
use super::{Context, WORKERS, links, overrides, removal, trouble};

const RECHECK_CONTENTS: Duration = Duration::from_secs(1);

struct NamespaceSync {
    context: Arc<Context>,
    /// Each stands for its place in every cluster. Listing those would take an observer too long.
    namespaces: Queue<Arc<str>>,
    /// Each stands for the place of every namespace in it.
    clusters: Queue<Arc<str>>,
    /// See [`place`].
    places: Queue<ObjectKey>,
}

pub async fn run(context: Arc<Context>) {
    let name = "namespace-sync";
    let this = Arc::new(NamespaceSync {
        context,
        namespaces: Queue::new(name),
        clusters: Queue::new(name),
        places: Queue::new(name),
    });
    let observing = this.clone();
    let _observer = this.context.registry.cache().observe(move |change| observing.notice(change));
    tokio::join!(
        this.namespaces.run(1, |namespace| this.queue_namespace(namespace)),
        this.clusters.run(1, |cluster| this.queue_cluster(cluster)),
        trouble::run(&this.context.registry, &this.places, WORKERS, |place| sync(&this.context, &this.places, place)),
    );
}

impl NamespaceSync {
    fn notice(&self, change: &Change) {
        let key = change.key();
        if key.collection == WORKS {
            let work = change.new.as_ref().or(change.old.as_ref());
            if let Some(namespace) = work.and_then(|work| work.meta.labels.value_of(CARRIES_NAMESPACE))
                && let Some(cluster) = cluster_of_namespace(&key.namespace)
                && !change.is_only_status()
            {
                self.places.add(place(cluster, namespace));
            }
        } else if key.collection == NAMESPACES {
            match cluster_of_namespace(&key.name) {
                None => self.namespaces.add(key.name.clone()),
                Some(cluster) if change.old.is_none() => self.clusters.add(cluster.into()),
                Some(_) => {}
            }
        } else if key.collection == CLUSTERS && change.old.is_none() || overrides::cluster_looks_different(change) {
            self.clusters.add(key.name.clone());
        } else if self.context.tenants.concerned(change).is_some()
            || self.context.overrides.reach_of(change).iter().any(selects_namespaces)
        {
            self.users_namespaces().into_iter().for_each(|namespace| self.namespaces.add(namespace));
        }
    }

    async fn queue_namespace(&self, namespace: Arc<str>) -> Result<(), ApiError> {
        let Context { clusters, works, .. } = &*self.context;
        let (joined, holders) = (clusters.all(), works.named(&work_name(&namespace)).into_keys().map(Arc::from));
        for cluster in joined.keys().map(|cluster| cluster.name.clone()).chain(holders) {
            self.places.add(place(&cluster, &namespace));
        }
        Ok(())
    }

    async fn queue_cluster(&self, cluster: Arc<str>) -> Result<(), ApiError> {
        self.users_namespaces().into_iter().for_each(|namespace| self.places.add(place(&cluster, &namespace)));
        Ok(())
    }

    fn users_namespaces(&self) -> Vec<Arc<str>> {
        let all = self.context.registry.cache().snapshot(&NAMESPACES);
        let names = all.range(None, None).map(|namespace| &namespace.key.name);
        names.filter(|name| cluster_of_namespace(name).is_none()).cloned().collect()
    }
}

/// One namespace in one cluster: its key, with the cluster as what it is in.
fn place(cluster: &str, namespace: &str) -> ObjectKey {
    NAMESPACES.key(cluster, namespace)
}

fn selects_namespaces(reach: &Reach) -> bool {
    reach.namespace.is_empty() && ["Namespace", ANY_KIND].contains(&&*reach.kind)
}

pub fn work_name(namespace: &str) -> String {
    Identity { group: "", kind: "Namespace", namespace: "", name: namespace }.work_name()
}

async fn sync(context: &Context, queue: &Queue<ObjectKey>, place: ObjectKey) -> Result<(), ApiError> {
    let Context { registry, config, interpreter, clusters, .. } = context;
    let (cache, cluster, name) = (registry.cache(), &place.namespace, &place.name);
    let key = WORKS.key(&execution_namespace(cluster), &work_name(name));
    let old = cache.get(&key);
    if old.as_ref().is_some_and(|old| old.is_deleting()) {
        return Ok(());
    }
    let Some(namespace) = cache.get(&NAMESPACES.key("", name)) else {
        match old.filter(|work| work.meta.labels.value_of(CARRIES_NAMESPACE).is_some()) {
            Some(work) if has_contents(context, &work, name) => queue.add_after(place, RECHECK_CONTENTS),
            Some(work) => {
                removal::remove(context, &work, Removal { reason: Reason::NamespaceDeleted, fate: Fate::Delete })
                    .await?
            }
            None => {}
        }
        return Ok(());
    };
    let is_open = cache.get(&NAMESPACES.key("", &key.namespace)).is_some_and(|space| !space.is_deleting());
    let is_wanted = is_open && !namespace.is_deleting() && config.scope.follows_everywhere(&namespace);
    let Some(member) = clusters.get(&CLUSTERS.key("", cluster)).filter(|_| is_wanted) else { return Ok(()) };
    if context.tenants.now().of(name).bar(&member).is_some() {
        let is_carrier = |work: &Arc<Object>| links::binding_of(work).is_none();
        match old.filter(is_carrier) {
            Some(work) if has_contents(context, &work, name) => queue.add_after(place, 3 * RECHECK_CONTENTS),
            Some(work) => {
                removal::remove(context, &work, Removal { reason: Reason::NoLongerNeeded, fate: Fate::Delete }).await?
            }
            None => {}
        }
        return Ok(());
    }
    let near = context.overrides.near("Namespace", &namespace);
    let pause = near.pause().inspect(|pause| queue.add_after(place.clone(), *pause));
    if old.as_ref().is_some_and(|old| pause.is_some() || links::binding_of(old).is_some()) {
        return Ok(());
    }
    let mut manifest = bind::content(namespace.value());
    interpreter.strip(&mut manifest);
    let annotations = match near.apply(&member, &mut manifest).await {
        Ok(applied) => applied.into(),
        Err(why) => {
            let message = format!("cluster {cluster}: {why}");
            events::record(
                registry,
                &namespace,
                Severity::Warning,
                &format!("{:?}", crate::renderer::HoldReason::ApplyOverridePolicyFailed),
                &message,
            )
            .await;
            return Ok(());
        }
    };
    let wanted = Wanted {
        manifest,
        labels: [(CARRIES_NAMESPACE.into(), name.to_string())].into(),
        annotations,
        ..Wanted::default()
    };
    works::write(context, &key, old.as_ref(), wanted).await
}

/// Whether the cluster of `work` still has Works for objects in `namespace`.
fn has_contents(context: &Context, work: &Object, namespace: &str) -> bool {
    let works = context.registry.cache().snapshot(&WORKS);
    works
        .range(Some(&work.key.namespace), None)
        // A member may go on exporting from a namespace that it has lost, and is then still told so.
        .filter(|other| other.meta.labels.value_of(COLLECT_LABEL).is_none())
        .any(|other| other.meta.labels.value_of(NAMESPACE_LABEL) == Some(namespace))
}
