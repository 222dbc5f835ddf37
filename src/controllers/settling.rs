//! Notes when a change of a policy has reached the templates' statuses, which its writer waits for.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_queue::Queue;
use flotilla_store::registry::{SETTLING, unsettles};
use parking_lot::Mutex;

use crate::Context;

/// The queues of the loops that a change passes through.
pub struct Pipeline {
    pub binder: Queue<ObjectKey>,
    pub scheduler: Queue<ObjectKey>,
    pub renderer: Queue<ObjectKey>,
    pub status: Queue<ObjectKey>,
}

impl Default for Pipeline {
    fn default() -> Self {
        let [binder, scheduler, renderer, status] = ["binder", "scheduler", "renderer", "status"].map(Queue::new);
        Self { binder, scheduler, renderer, status }
    }
}

pub async fn run(context: Arc<Context>) {
    let (queue, news) = (Queue::new("settling"), Arc::new(Mutex::new((Revision(0), BTreeSet::new()))));
    let (noticed, noted, cache) = (queue.clone(), news.clone(), context.registry.cache().clone());
    let began = cache.revision();
    let _observer = context.registry.cache().observe_from(&[], move |change| {
        let ObjectKey { collection, namespace, .. } = change.key();
        if change.new.as_ref().is_some_and(|new| new.revision > began) && unsettles(&cache, collection, namespace) {
            let (latest, namespaces) = &mut *noted.lock();
            *latest = change.revision.max(*latest);
            namespaces.insert(namespace.clone());
            noticed.add("policies");
        }
    });
    let turn = async |_| {
        let (latest, namespaces) = {
            let (latest, namespaces) = &mut *news.lock();
            (*latest, std::mem::take(namespaces))
        };
        let Pipeline { binder, scheduler, renderer, status } = &context.pipeline;
        let flush = async {
            // By then every observer has seen the change.
            context.registry.cache().reached(latest).await;
            for stage in [binder, scheduler, renderer, status] {
                stage.flush(|key| namespaces.contains("") || namespaces.contains(&key.namespace)).await;
            }
        };
        tokio::time::timeout(SETTLING, flush).await.ok();
        context.registry.note_settled(latest).await?;
        Ok::<_, ApiError>(())
    };
    queue.run(1, turn).await;
}
