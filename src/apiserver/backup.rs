//! `/backup`: every object, as `flotilla backup` saves them.

use flotilla_api::error::ApiError;

use super::ApiServer;
use super::action::{Action, ResourceTarget};
use super::pipeline::Request;
use super::response::{self, Response};

pub(super) async fn serve(server: &ApiServer, request: &Request) -> Result<Response, ApiError> {
    // Roles for monitoring often allow every plain path, and that must not let them read every object.
    server.access.rbac.require(&request.user, &Action::on("list", ResourceTarget::new("*", "*")))?;
    Ok(response::streamed("application/octet-stream", futures::stream::iter(server.registry.backup().await?)))
}
