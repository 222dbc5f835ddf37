//! Karmada's search cache and global proxy: the members' objects, under one URL.
//!
//! Neither lends the hub's rights to anyone. A member is asked as the caller, and only if the caller may use its
//! cluster proxy. What the global proxy leaves to the hub is authorized again, as if it had been sent there.

mod forward;
mod read;
mod scope;
mod watch;

use flotilla_api::error::ApiError;

use self::scope::Scope;
use super::ApiServer;
use super::action::{Action, Target};
use super::pipeline::Request;
use super::response::{self, Response, no_such_method, no_such_path};

const CACHE: &str = "/apis/search.karmada.io/v1alpha1/search/cache";
const PROXY: &str = "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy";

/// A request to one of the two, without their prefix.
pub(super) struct Call {
    is_proxy: bool,
    path: String,
    /// What `path` would ask for by itself.
    action: Action,
}

/// Turns a request to the global proxy into one to the hub, unless a ResourceRegistry selects its kind. If it says that
/// it did, the request must be authorized again.
pub(super) async fn leave_to_hub(server: &ApiServer, request: &mut Request) -> Result<bool, ApiError> {
    let Some(Call { is_proxy, path, action }) = Call::of(request) else { return Ok(false) };
    if let Target::Resource(target) = &action.target {
        // A registry that was just made through another replica decides where a delete goes.
        server.registry.sync().await?;
        if Scope::of(server, request, target).is_some_and(|scope| scope.is_registered()) {
            return Ok(false);
        }
    }
    if is_proxy {
        let query = request.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        request.head.uri = format!("{path}{query}").parse().map_err(ApiError::bad_request)?;
        request.action = action;
    }
    Ok(is_proxy)
}

impl Call {
    pub fn of(request: &Request) -> Option<Self> {
        // A path with `..` or `//` was authorized as a mere URL, which anyone may get.
        let Target::Resource(_) = request.action.target else { return None };
        let after = |prefix| request.head.uri.path().strip_prefix(prefix);
        let path = match after(PROXY).or_else(|| after(CACHE))? {
            "" => "/",
            path if path.starts_with('/') => path,
            _ => return None,
        };
        let action = Action::of_request(&request.head.method, path, &request.query);
        Some(Self { is_proxy: after(PROXY).is_some(), path: path.into(), action })
    }

    pub async fn serve(self, server: &ApiServer, request: &Request) -> Result<Response, ApiError> {
        let Self { is_proxy, path, action } = self;
        let Target::Resource(target) = &action.target else { return Err(no_such_path()) };
        let is_plain_read = action.is_read() && target.subresource.is_empty();
        if !is_proxy && !is_plain_read {
            return Err(if action.is_read() { no_such_path() } else { no_such_method() });
        }
        let scope = Scope::of(server, request, target).ok_or_else(no_such_path)?;
        let (sources, warning) = scope.permitted()?;
        let mut response = match &*action.verb {
            _ if !is_plain_read => forward::forward(server, request, &scope, &sources, target, &path).await,
            "watch" => watch::watch(server, request, scope, &sources, &target.name).await,
            "get" if is_proxy => read::get(request, &scope, &sources, target).await,
            // The cache answers with a list here too, since many clusters may have the name.
            "get" => read::list(request, &scope, &sources, &target.name).await,
            _ => read::list(request, &scope, &sources, "").await,
        }?;
        response::warn(&mut response, warning.as_slice());
        Ok(response)
    }
}
