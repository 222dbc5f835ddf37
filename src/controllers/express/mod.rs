//! Takes a binding that is about to be stored through the scheduler and the renderer, so that it, its placement and its
//! Works share one commit.
//!
//! It is a short cut, and decides nothing. It borrows the binding's turn from both loops. The renderer gets a turn of
//! its own unless this has done all that one would.

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use flotilla_api::error::ApiError;
use flotilla_api::key::{Collection, Revision};
use flotilla_api::object::Object;
use flotilla_api::well_known::{CRDS, NAMESPACES, WORKS};
use flotilla_queue::Borrowed;
use flotilla_store::{Cache, Observer};

use super::renderer::Renderer;
use super::scheduling::Scheduling;
use super::{Context, links};

pub struct Express {
    /// Each is there once it has seen all that exists.
    pub scheduling: OnceLock<Weak<Scheduling>>,
    pub renderer: OnceLock<Weak<Renderer>>,
    /// The latest revision that may have woken bindings by looking for them, and so have missed one that was on its way.
    upset: Arc<AtomicU64>,
    _observer: Observer,
}

impl Express {
    /// Before the loops, so that it has noted a change by the time that they act on it.
    pub fn new(cache: &Cache) -> Self {
        let upset = Arc::new(AtomicU64::new(0));
        let noted = upset.clone();
        let _observer = cache.observe_from(&[], move |change| {
            let key = change.key();
            if key.collection != WORKS
                && !links::is_binding(key)
                && sets_terms(&key.collection)
                && !change.is_only_status()
            {
                noted.fetch_max(change.revision.0, SeqCst);
            }
        });
        Self { scheduling: OnceLock::new(), renderer: OnceLock::new(), upset, _observer }
    }
}

/// Overrides, quotas, tenants, clusters and what a kind means are all among these.
fn sets_terms(collection: &Collection) -> bool {
    [NAMESPACES, CRDS].contains(collection)
        || [".karmada.io", ".flotilla.io"].iter().any(|group| collection.as_str().ends_with(group))
}

/// Stores the draft of a binding, and then or with it whatever `also` writes.
pub async fn store(
    context: &Context,
    draft: Object,
    also: impl Future<Output = Result<(), ApiError>>,
) -> Result<(), ApiError> {
    let Context { registry, pipeline, express, .. } = context;
    let (key, began) = (draft.key.clone(), registry.cache().observed());
    let loops = express.scheduling.get().and_then(Weak::upgrade).zip(express.renderer.get().and_then(Weak::upgrade));
    let turns = [&pipeline.scheduler, &pipeline.renderer].map(|queue| queue.borrow(&key));
    let placed = loops.filter(|_| turns.iter().all(Option::is_some)).and_then(|(scheduling, renderer)| {
        let (placed, assumption) = scheduling.place_at_once(&draft)?;
        Some((Arc::new(placed), assumption, renderer))
    });
    let Some((placed, assumption, renderer)) = placed else { return registry.save_ahead_of(draft, also).await?.1 };
    drop(draft);

    let follow = futures::future::join(Box::pin(renderer.render_draft(&placed)), also);
    let (revision, (is_rendered, outcome)) = registry.save_ahead_of(Object::clone(&placed), follow).await?;
    assumption.confirm();
    // The scheduler always has a turn of its own. Only from a placement that is stored does it learn what to watch for.
    let [scheduler, renderer] = turns;
    drop(scheduler);
    renderer.filter(|_| is_rendered).into_iter().for_each(Borrowed::settle);
    // Only now that they are given back does no change pass the loops by.
    let is_current = registry.cache().get(&key).is_some_and(|stored| stored.revision == revision);
    if !is_current || Revision(express.upset.load(SeqCst)) > began {
        pipeline.renderer.add(key);
    }
    outcome
}
