//! Keeps each Cluster's `status.remedyActions` to those of the Remedies that apply to it now.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::remedy::Remedy;
use flotilla_api::well_known::REMEDIES;
use flotilla_store::Mirror;
use serde_json::json;

use crate::{Context, WORKERS, trouble};

pub async fn run(context: Arc<Context>) {
    let remedies = Mirror::new(context.registry.cache(), &[REMEDIES], |remedy| remedy.parse().ok());
    let (queue, _observer) = super::clusters_under(&context, REMEDIES, "remedies");
    trouble::run(&context.registry, &queue, WORKERS, |name| reconcile(&context, &remedies, name)).await;
}

async fn reconcile(context: &Context, remedies: &Mirror<Remedy>, name: Arc<str>) -> Result<(), ApiError> {
    let Some((object, cluster)) = super::current(context, &name) else { return Ok(()) };
    let all = remedies.all();
    let applying = all.values().filter(|remedy| remedy.spec.applies_to(&cluster));
    let actions = BTreeSet::from_iter(applying.flat_map(|remedy| &remedy.spec.actions));
    if actions.iter().copied().eq(&cluster.status.remedy_actions) {
        return Ok(());
    }
    let listed = (!actions.is_empty()).then(|| json!(actions));
    context.registry.edit(&object, |new| new.set(&["status", "remedyActions"], listed)).await.map(drop)
}
