//! Sends each of the users' namespaces to every member, with no policy.
//!
//! A namespace's Work goes last, after all that it held. Whether the member's namespace goes too is for the agent to
//! say: it deletes only one that it made.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::binder::index::Reach;
use super::binder::plan;
use super::events::{self, Severity};
use super::links::{self, Identity, TEMPLATE_NAMESPACE};
use super::works::{self, Wanted};
use super::{Context, WORKERS, overrides};
use crate::api::error::ApiError;
use crate::api::object::Object;
use crate::api::selector::Labels;
use crate::api::well_known::{CLUSTERS, NAMESPACES, WORKS, cluster_of_namespace, execution_namespace};
use crate::interpreter::ANY_KIND;
use crate::queue::Queue;
use crate::store::Change;

/// A label on the Works that this loop makes: the namespace that each carries.
const CARRIES: &str = "flotilla.io/carries-namespace";
const RECHECK_CONTENTS: Duration = Duration::from_secs(1);

pub async fn run(context: Arc<Context>) {
    let queue = Queue::<Arc<str>>::new("namespace-sync");
    let (noticed, cache) = (queue.clone(), context.registry.cache().clone());
    let _observer = context.registry.cache().observe(move |change| {
        let key = change.key();
        if key.collection == WORKS {
            let carried =
                change.new.as_ref().or(change.old.as_ref()).and_then(|work| work.meta.labels.value_of(CARRIES));
            carried
                .filter(|_| !change.is_only_status())
                .into_iter()
                .for_each(|namespace| noticed.add(namespace.into()));
        } else if key.collection == NAMESPACES && cluster_of_namespace(&key.name).is_none() {
            noticed.add(key.name.clone());
        } else if [NAMESPACES, CLUSTERS].contains(&key.collection) && change.old.is_none() || bears_on_overrides(change)
        {
            let all = cache.snapshot(&NAMESPACES);
            let users = all.range(None, None).filter(|namespace| cluster_of_namespace(&namespace.key.name).is_none());
            users.for_each(|namespace| noticed.add(namespace.key.name.clone()));
        }
    });
    queue.run(WORKERS, |name| sync(&context, &queue, name)).await;
}

fn bears_on_overrides(change: &Change) -> bool {
    let selects_namespaces =
        |reach: &Reach| reach.namespace.is_empty() && ["Namespace", ANY_KIND].contains(&&*reach.kind);
    overrides::reach_of(change).iter().any(selects_namespaces) || overrides::cluster_looks_different(change)
}

async fn sync(context: &Context, queue: &Queue<Arc<str>>, name: Arc<str>) -> Result<(), ApiError> {
    let Context { registry, config, interpreter, clusters, .. } = context;
    let work_name = Identity { group: "", kind: "Namespace", namespace: "", name: &name }.work_name();
    let existing = context.works.named(&work_name);
    let Some(namespace) = registry.cache().get(&NAMESPACES.key("", &name)) else {
        for work in existing.values().filter(|work| work.meta.labels.value_of(CARRIES).is_some() && !work.is_deleting())
        {
            if has_contents(context, work, &name) {
                queue.add_after(name.clone(), RECHECK_CONTENTS);
            } else {
                registry.remove(work).await?;
            }
        }
        return Ok(());
    };
    if namespace.is_deleting() || !config.scope.follows_everywhere(&namespace) {
        return Ok(());
    }
    let mut manifest = plan::content(namespace.value());
    interpreter.strip(&mut manifest);
    let near = context.overrides.near("Namespace", &namespace.key);
    let pause = near.pause().inspect(|pause| queue.add_after(name.clone(), *pause));
    let writes = clusters.all().into_iter().map(async |(cluster, member)| {
        let (space, old) = (execution_namespace(&cluster.name), existing.get(&*cluster.name));
        let open = registry.cache().get(&NAMESPACES.key("", &space)).is_some_and(|space| !space.is_deleting());
        if !open || old.is_some_and(|old| pause.is_some() || old.is_deleting() || links::binding_of(old).is_some()) {
            return Ok(());
        }
        let mut manifest = manifest.clone();
        let annotations = match near.apply(&member, &mut manifest) {
            Ok(applied) => applied.into(),
            Err(error) => {
                let message = format!("cluster {}: {}", cluster.name, error.message);
                events::record(registry, &namespace, Severity::Warning, &error.reason, &message).await;
                return Ok(());
            }
        };
        let wanted =
            Wanted { manifest, labels: [(CARRIES.into(), name.to_string())].into(), annotations, ..Wanted::default() };
        works::write(registry, &WORKS.key(&space, &work_name), old, wanted).await
    });
    join_all(writes).await.into_iter().collect()
}

/// Whether the cluster of `work` still has Works for objects in `namespace`.
fn has_contents(context: &Context, work: &Object, namespace: &str) -> bool {
    let works = context.registry.cache().snapshot(&WORKS);
    works
        .range(Some(&work.key.namespace), None)
        .any(|other| other.meta.labels.value_of(TEMPLATE_NAMESPACE) == Some(namespace))
}
