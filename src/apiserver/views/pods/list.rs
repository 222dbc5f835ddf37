//! A list of pods: the hub's own templates, all on the first page, and then the members' pods.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::object::Object;
use flotilla_api::well_known::BINDINGS;
use flotilla_search::{Form, Listing, Missing};
use flotilla_store::registry::{Freshness, ListOptions, Target};
use serde_json::Value;

use super::owners::controller;
use super::selection::Selection;
use super::sent::Sent;
use super::version::Mark;
use super::{Found, Pods, sources, warnings};

pub(super) const PAGE: usize = 500;
/// Of one reply, which is made whole before it is sent.
const MAX_BYTES: usize = 256 << 20;

pub struct Listed {
    pub items: Vec<Arc<Object>>,
    pub version: String,
    pub token: Option<String>,
    pub warnings: Vec<String>,
}

impl Pods {
    /// `None` if no member has a part in it.
    pub async fn list(&self, target: &Target, options: &ListOptions) -> Result<Option<Listed>, ApiError> {
        let (cache, namespace) = (self.registry.cache(), &*target.namespace);
        let rest = Mark::parse(&options.continue_token);
        let is_hubs_next_page = rest.is_none() && !options.continue_token.is_empty();
        let selection = Selection::of(&options.filter, &target.name).filter(|_| !is_hubs_next_page);
        let Some(selection) = selection else { return Ok(None) };
        let (mut items, templates, bindings) = match &rest {
            Some(rest) => {
                (Vec::new(), rest.templates, cache.snapshot_at(&BINDINGS, rest.bindings).map_err(|_| too_old())?)
            }
            None => {
                let whole = self.registry.list(target, &ListOptions { limit: 0, ..options.clone() }).await?;
                (whole.items, whole.revision, cache.snapshot_to_follow(&BINDINGS))
            }
        };
        let mut sent = Sent::new(&self.registry, bindings);
        let sources = sources(&selection.among(sent.clusters(namespace)), namespace);
        let search = selection.narrow(self.pods("", Form::Object));
        let limit = if options.limit == 0 { usize::MAX } else { options.limit };
        let mut listing = match rest {
            Some(rest) => Listing::resume(search, &sources, &rest.members)?,
            None if sources.is_empty() => return Ok(None),
            None if matches!(options.freshness, Freshness::Exact(_)) => return Err(too_old()),
            None => Listing::at(search, &sources, limit, &Default::default()).await,
        };
        let (mut taken, mut bytes) = (0, 0);
        while taken < limit {
            let page = listing.take((limit - taken).min(PAGE)).await.map_err(|missing| Missing::failure(&[missing]))?;
            if page.is_empty() {
                break;
            }
            taken += page.len();
            let ours =
                self.ours(&mut sent, &selection, page.iter().map(|item| item.value()), &mut listing.missing).await;
            let shown = ours.into_iter().filter_map(|(pod, template)| pod.shown(&template));
            items.extend(shown.inspect(|pod| bytes += pod.size()));
            if bytes > MAX_BYTES {
                return Err(ApiError::too_large(format!("these pods take over {MAX_BYTES} bytes: list them in pages")));
            }
        }
        items.sort_by(|one, other| one.key.cmp(&other.key));
        let mark = |members| Mark { templates, bindings: sent.revision(), members }.text();
        let (version, token) = (mark(listing.position.encode()), listing.token().map(mark));
        Ok(Some(Listed { items, version, token, warnings: warnings(&listing.missing) }))
    }

    /// Those of the members' pods that are shown, each with its template.
    pub(super) async fn ours(
        &self,
        sent: &mut Sent,
        selection: &Selection,
        pods: impl Iterator<Item = Value>,
        missing: &mut Vec<Missing>,
    ) -> Vec<(Found, Arc<ObjectReference>)> {
        let (mut ours, mut unread) = (Vec::new(), Vec::new());
        for pod in pods {
            let pod = Found::new(pod);
            let owner = (pod.cluster.clone(), controller(&pod.meta).map(|owner| owner.kind.clone()));
            if unread.contains(&owner) {
                continue;
            }
            match self.template_of(sent, &pod.cluster, &pod.meta).await {
                Ok(Some(template)) if selection.admits(&pod.meta, &pod.cluster, &template) => {
                    ours.push((pod, template))
                }
                Ok(_) => {}
                Err(silent) => {
                    unread.push(owner);
                    let message = format!("an owner of some cannot be read: {}", silent.message);
                    missing.push(Missing { message, ..silent });
                }
            }
        }
        ours
    }

    /// The same for all that is left of a listing, of which it holds one page at a time.
    pub(super) async fn all_ours(
        &self,
        selection: &Selection,
        listing: &mut Listing,
    ) -> Vec<(Found, Arc<ObjectReference>)> {
        let (mut sent, mut ours) = (Sent::new(&self.registry, self.registry.cache().snapshot(&BINDINGS)), Vec::new());
        while let Some(page) = next_page(listing).await {
            ours.extend(self.ours(&mut sent, selection, page.into_iter(), &mut listing.missing).await);
        }
        ours
    }
}

/// A cluster that fails on the way is added to the missing ones.
pub(super) async fn next_page(listing: &mut Listing) -> Option<Vec<Value>> {
    let page = listing.next(PAGE).await?.map_err(|missing| listing.missing.push(missing));
    Some(page.iter().flatten().map(|item| item.value()).collect())
}

pub(super) fn too_old() -> ApiError {
    ApiError::expired("the members' pods cannot be read from that version: list again")
}
