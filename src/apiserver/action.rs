//! What a request asks for, in the terms of RBAC. Authorization and routing read this one parse, so they cannot
//! disagree about a path.

use std::borrow::Cow;
use std::fmt;

use http::Method;
use percent_encoding::percent_decode_str;

use super::query::Query;

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    /// `get`, `list`, `create` and so on. For a plain path, the method in lower case.
    pub verb: Cow<'static, str>,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// Anything but a resource: discovery, health, OpenAPI.
    Path(String),
    Resource(ResourceTarget),
}

/// A part that the request does not name is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceTarget {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    /// Whether the path goes on after the subresource.
    pub has_tail: bool,
}

impl Action {
    pub fn on(verb: &'static str, target: ResourceTarget) -> Self {
        Self { verb: verb.into(), target: Target::Resource(target) }
    }

    pub(super) fn of_request(method: &Method, path: &str, query: &Query) -> Self {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let Some((mut target, is_watch_path)) = ResourceTarget::of_path(&path) else {
            return Self { verb: method.as_str().to_ascii_lowercase().into(), target: Target::Path(path.into()) };
        };
        let verb = match (method.as_str(), target.name.is_empty()) {
            ("GET" | "HEAD", _) if is_watch_path => "watch",
            ("GET" | "HEAD", false) => "get",
            ("GET" | "HEAD", true) => {
                // A role that names objects allows a list or a watch that selects one of them.
                target.name = query.selected_name().unwrap_or_default();
                if query.flag("watch").unwrap_or_default() { "watch" } else { "list" }
            }
            _ if is_watch_path => "",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", false) => "delete",
            ("DELETE", true) => "deletecollection",
            _ => "",
        };
        Self::on(verb, target)
    }

    pub fn is_read(&self) -> bool {
        matches!(&*self.verb, "get" | "head" | "list" | "watch")
    }

    /// The namespace whose RoleBindings apply, or `""`.
    pub fn namespace(&self) -> &str {
        match &self.target {
            Target::Path(_) => "",
            Target::Resource(target) => &target.namespace,
        }
    }
}

impl ResourceTarget {
    /// `resource` may name a subresource too, as in a role: `deployments/scale`.
    pub fn new(group: &str, resource: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Self { group: group.into(), resource: resource.into(), subresource: subresource.into(), ..Self::default() }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The target, and whether the path is of the old form `/api/v1/watch/...`.
    fn of_path(path: &str) -> Option<(Self, bool)> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        if segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
            return None;
        }
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (rest, is_watch_path) = rest.strip_prefix(&["watch"]).map_or((rest, false), |rest| (rest, true));
        let (namespace, rest) = match rest {
            // A Namespace counts as being in itself, so that a RoleBinding can grant reading it.
            ["namespaces", name] | ["namespaces", name, "status" | "finalize"] if group.is_empty() => (*name, rest),
            ["namespaces", name, rest @ ..] if !rest.is_empty() => (*name, rest),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let target = Self {
            group: group.into(),
            version: version.into(),
            resource: (*rest.first()?).into(),
            name: part(1),
            subresource: part(2),
            namespace: namespace.into(),
            has_tail: rest.len() > 3,
        };
        Some((target, is_watch_path))
    }
}

/// Completes "cannot ...", in the words that Kubernetes uses.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceTarget { group, resource, subresource, namespace, .. } = match &self.target {
            Target::Path(path) => return write!(f, "{} path {path:?}", self.verb),
            Target::Resource(target) => target,
        };
        let slash = if subresource.is_empty() { "" } else { "/" };
        write!(f, "{} resource {:?} in API group {group:?} ", self.verb, format!("{resource}{slash}{subresource}"))?;
        match namespace.as_str() {
            "" => f.write_str("at the cluster scope"),
            namespace => write!(f, "in the namespace {namespace:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_read_as_kubernetes_reads_it() {
        let cases = [
            ("GET /api/v1/pods", "list |pods|||"),
            ("GET /api/v1/namespaces/a/pods/?watch=1", "watch |pods||a|"),
            ("GET /api/v1/namespaces/a/pods?watch=false", "list |pods||a|"),
            ("GET /api/v1/namespaces/a/pods/b?watch=true", "get |pods||a|b"),
            ("GET /api/v1/watch/namespaces/a/pods/b", "watch |pods||a|b"),
            ("DELETE /api/v1/watch/namespaces/a/pods/b", " |pods||a|b"),
            ("GET /api/v1/pods?fieldSelector=metadata.name%3Db", "list |pods|||b"),
            ("GET /api/v1/pods?fieldSelector=metadata.name!%3Db", "list |pods|||"),
            ("DELETE /api/v1/namespaces/a/pods?fieldSelector=metadata.name%3Db", "deletecollection |pods||a|"),
            ("PUT /apis/apps/v1/namespaces/a/deployments/b/scale", "update apps|deployments|scale|a|b"),
            ("POST /api/v1/namespaces", "create |namespaces|||"),
            ("DELETE /api/v1/namespaces/a", "delete |namespaces||a|a"),
            ("PUT /api/v1/namespaces/a/finalize", "update |namespaces|finalize|a|a"),
            ("PATCH /apis/g/v1/roles/team%3Aread", "patch g|roles|||team:read"),
            ("GET /api/v1/namespaces/a/pods/b%2Fstatus", "get |pods|status|a|b"),
            ("GET /api/v1/namespaces//secrets", "get /api/v1/namespaces//secrets"),
            ("GET /api/v1/namespaces/a/../b/secrets", "get /api/v1/namespaces/a/../b/secrets"),
            ("GET /apis/apps/v1", "get /apis/apps/v1"),
            ("POST /healthz", "post /healthz"),
        ];
        for (request, expected) in cases {
            let (method, uri) = request.split_once(' ').unwrap();
            let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
            let action = Action::of_request(&method.parse().unwrap(), path, &Query::parse(query));
            let target = match action.target {
                Target::Path(path) => path,
                Target::Resource(t) => [t.group, t.resource, t.subresource, t.namespace, t.name].join("|"),
            };
            assert_eq!(format!("{} {target}", action.verb), expected, "{request}");
        }
    }
}
