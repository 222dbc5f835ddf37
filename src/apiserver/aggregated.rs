//! API versions that other servers serve: their requests are passed on.

use flotilla_api::error::ApiError;

use super::ApiServer;
use super::action::Target;
use super::pipeline::Request;
use super::response::{self, Response};

/// `None` if the request is ours to answer.
pub(super) async fn forward(server: &ApiServer, request: &Request) -> Option<Result<Response, ApiError>> {
    let service = match &request.action.target {
        Target::Resource(target) => server.aggregator.owner_of(&target.group, &target.version),
        // Only the discovery document: any other path was not authorized as the resource that it might name there.
        Target::Path(path) => match path.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
            ["", "apis", group, version] => server.aggregator.owner_of(group, version),
            _ => None,
        },
    }?;
    let forwarded =
        Box::pin(server.aggregator.forward(&service, &request.user, &request.head, request.body.clone())).await;
    Some(forwarded.map(|reply| response::relayed(reply, server.stopping.clone())))
}
