//! Requests for resources: finds what the URL names, checks that it has the verb, and hands over to its handler.

mod chunks;
mod read;
mod view;
mod watch;
mod write;

use flotilla_api::error::ApiError;
use flotilla_api::extension::crd::Custom;
use flotilla_api::resource::{Catalog, Resource};
use flotilla_api::well_known::{CLUSTERS, NAMESPACES, PODS};
use flotilla_store::registry::Target;

pub use self::read::filter;
pub use self::view::View;
pub use self::write::{whole_delete_options, write_context};
use super::ApiServer;
use super::action::ResourceTarget;
use super::pipeline::Request;
use super::response::{Response, no_such_method, no_such_path, warn};
use super::views::pods;

pub(super) async fn serve(server: &ApiServer, request: &Request, asked: &ResourceTarget) -> Result<Response, ApiError> {
    let (registry, verb) = (&server.registry, &*request.action.verb);
    let target = resolve(&registry.catalog(), verb, asked)?;
    if target.resource.collection == PODS
        && let Some(response) = Box::pin(pods::answer(server, request, &target)).await?
    {
        return Ok(response);
    }
    let deprecation = target.resource.custom.as_ref().and_then(Custom::deprecation);
    let mut response = match verb {
        "get" => read::get(registry, request, &target).await,
        "list" => read::list(server, request, &target).await,
        "watch" => watch::watch(server, request, target).await,
        "create" if target.resource.is_review => server.access.review(registry, request, &target).await,
        "create" if target.subresource == "token" => server.access.issue_token(registry, request, &target).await,
        _ => write::write(registry, request, &target).await,
    }?;
    warn(&mut response, deprecation.as_slice());
    Ok(response)
}

fn resolve(catalog: &Catalog, verb: &str, asked: &ResourceTarget) -> Result<Target, ApiError> {
    let ResourceTarget { name, namespace, subresource, .. } = asked;
    let resource = catalog.by_plural(&asked.group, &asked.version, &asked.resource).ok_or_else(no_such_path)?;
    let verbs = match subresource.as_str() {
        "" => verbs(resource),
        _ => Subresource::all_of(resource).find(|one| one.name == subresource).ok_or_else(no_such_path)?.verbs,
    };
    // The URL's namespace decided which RoleBindings applied, so it must never be dropped in silence.
    let in_itself = resource.collection == NAMESPACES && namespace == name;
    let spans_namespaces = resource.namespaced && namespace.is_empty();
    let may_span = matches!(verb, "list" | "watch");
    if asked.has_tail
        || !resource.namespaced && !namespace.is_empty() && !in_itself
        || spans_namespaces && !name.is_empty() && !may_span
    {
        return Err(no_such_path());
    }
    let names_as_needed = match verb {
        "create" => name.is_empty() == subresource.is_empty(),
        "update" | "patch" => !name.is_empty(),
        _ => true,
    };
    if !verbs.contains(&verb) || !names_as_needed || spans_namespaces && !may_span {
        return Err(no_such_method());
    }
    let namespace = if resource.namespaced { namespace.clone() } else { String::new() };
    Ok(Target { resource: resource.clone(), namespace, name: name.clone(), subresource: subresource.clone() })
}

pub(super) fn verbs(resource: &Resource) -> &'static [&'static str] {
    if resource.is_review {
        &["create"]
    } else if resource.collection == NAMESPACES {
        &["create", "delete", "get", "list", "patch", "update", "watch"]
    } else {
        &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
    }
}

pub(super) struct Subresource {
    pub name: &'static str,
    pub verbs: &'static [&'static str],
    /// Its API version and kind, if they are not those of its parent.
    pub kind: Option<(&'static str, &'static str)>,
}

impl Subresource {
    pub fn all_of(resource: &Resource) -> impl Iterator<Item = Self> {
        const EDIT: &[&str] = &["get", "patch", "update"];
        let token_request = Some(("authentication.k8s.io/v1", "TokenRequest"));
        [
            (resource.is("certificates.k8s.io", "CertificateSigningRequest"), "approval", EDIT, None),
            (resource.is("", "Namespace"), "finalize", &["update"], None),
            (resource.collection == CLUSTERS, "proxy", &["create", "delete", "get", "patch", "update"], None),
            (resource.scale.is_some(), "scale", EDIT, Some(("autoscaling/v1", "Scale"))),
            (resource.has_status, "status", EDIT, None),
            (resource.is("", "ServiceAccount"), "token", &["create"], token_request),
        ]
        .into_iter()
        .chain(pods::STREAMS.map(|(name, verbs)| (resource.collection == PODS, name, verbs, None)))
        .filter_map(|(has, name, verbs, kind)| has.then_some(Self { name, verbs, kind }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::action::{self, Action};
    use crate::query::Query;

    #[test]
    fn a_url_must_fit_its_resource() {
        let cases = [
            ("GET /api/v1/secrets", 200),
            ("GET /api/v1/secrets/a", 404),
            ("POST /api/v1/secrets", 405),
            ("DELETE /api/v1/secrets", 405),
            ("DELETE /api/v1/namespaces", 405),
            ("GET /api/v1/namespaces/a", 200),
            ("GET /api/v1/namespaces/a/namespaces/b", 404),
            ("GET /api/v1/namespaces/a/namespaces", 404),
            ("GET /api/v1/namespaces/a/nodes", 404),
            ("POST /api/v1/namespaces/a/secrets/b", 405),
            ("PUT /api/v1/namespaces/a/secrets", 405),
            ("GET /api/v1/namespaces/a/secrets/b/status", 404),
            ("DELETE /api/v1/namespaces/a/pods/b/status", 405),
            ("GET /api/v1/namespaces/a/pods/b/status/more", 404),
            ("GET /api/v1/watch/namespaces/a/pods/b/status", 405),
            ("POST /api/v1/namespaces/a/serviceaccounts/b/token", 200),
            ("GET /apis/authentication.k8s.io/v1/tokenreviews", 405),
            ("GET /apis/apps/v9/deployments", 404),
        ];
        let catalog = Catalog::built_in();
        for (request, code) in cases {
            let (method, path) = request.split_once(' ').unwrap();
            let Action { verb, target } = Action::of_request(&method.parse().unwrap(), path, &Query::default());
            let action::Target::Resource(asked) = target else { panic!("{request} names no resource") };
            assert_eq!(resolve(&catalog, &verb, &asked).map_or_else(|error| error.code, |_| 200), code, "{request}");
        }
    }
}
