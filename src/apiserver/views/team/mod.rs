//! `view.flotilla.io`: what someone with rights in one namespace needs of the rest of the hub, and no more.

mod copies;
mod surroundings;

use flotilla_api::error::ApiError;
use flotilla_queue::Aside;
use http::StatusCode;
use serde_json::{Value, json};

use crate::ApiServer;
use crate::accept::Encoding;
use crate::action::{Action, ResourceTarget};
use crate::pipeline::Request;
use crate::response::{self, Response, no_such_path};

static READERS: Aside = Aside::new("reading the hub", 2, None);

pub async fn serve(server: &ApiServer, request: &Request, target: &ResourceTarget) -> Result<Response, ApiError> {
    let (registry, namespace, name) = (server.registry.clone(), target.namespace.clone(), target.name.clone());
    if target.version != "v1" || !target.subresource.is_empty() {
        return Err(no_such_path());
    }
    registry.sync().await?;
    let document = match (&*request.action.verb, &*target.resource) {
        ("get", "copies") => copies::of(server, request, target).await?,
        ("get", "surroundings") => {
            let items = READERS.run(&target.namespace, move || surroundings::of(&registry, &namespace, &name)).await?;
            json!({"metadata": {}, "items": items.ok_or_else(no_such_path)?})
        }
        ("list", "unclaimed") => json!({"items": unclaimed(server, request, namespace).await?}),
        _ => return Err(no_such_path()),
    };
    Ok(response::document(StatusCode::OK, Encoding::Json, &document))
}

/// Only of the kinds that the caller may list.
async fn unclaimed(server: &ApiServer, request: &Request, namespace: String) -> Result<Vec<Value>, ApiError> {
    let (registry, scope, asked) = (server.registry.clone(), server.scope.clone(), namespace.clone());
    let mut strays = READERS.run(&namespace, move || registry.strays(&scope, &asked)).await?;
    strays.retain(|stray| {
        let kind = ResourceTarget::new(&stray.resource.group, &stray.resource.plural).within(&stray.key.namespace);
        server.access.rbac.allows(&request.user, &Action::on("list", kind))
    });
    let shown = strays.iter().map(|stray| {
        let metadata = json!({"namespace": stray.key.namespace, "name": stray.key.name});
        json!({"apiVersion": stray.resource.api_version, "kind": stray.resource.kind, "metadata": metadata, "why": stray.why})
    });
    Ok(shown.collect())
}
