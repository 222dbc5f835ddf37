//! Which kinds a member serves, and at which paths.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{APIEnablement, APIResource, Enablements};
use flotilla_api::resource::group_and_version;
use flotilla_client::{self as client, Client};
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, Request, StatusCode};
use serde_json::Value;

/// Kubernetes 1.27 to 1.29 have the same document as `v2beta1`.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
/// For one version, since an aggregated server that is down must not hold up the check.
const VERSION_TIMEOUT: Duration = Duration::from_secs(2);
const ROOTS: [&str; 2] = ["/api", "/apis"];

#[derive(Clone, Debug, PartialEq)]
pub struct Api {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Api {
    /// The path of its objects in all namespaces.
    pub fn path(&self) -> String {
        client::collection_path(&self.api_version, &self.plural, "")
    }
}

#[derive(Default)]
pub struct Apis([Root; 2], OnceLock<Enablements>);

#[derive(Clone, Default)]
struct Root {
    etag: Option<HeaderValue>,
    /// By `apiVersion`, then by kind.
    served: BTreeMap<String, BTreeMap<String, Served>>,
    /// The versions whose server did not answer. They keep what they were last known to serve.
    silent: BTreeSet<String>,
}

#[derive(Clone)]
struct Served {
    plural: String,
    namespaced: bool,
    /// Whether it has objects that last, as a review or a metric has not.
    is_stored: bool,
}

impl Apis {
    /// `None` if nothing has changed.
    pub async fn refreshed(&self, member: &Client) -> Result<Option<Self>, ApiError> {
        let [core, groups] = [0, 1].map(|index| self.0[index].refreshed(member, ROOTS[index]));
        Ok(match futures::try_join!(core, groups)? {
            (None, None) => None,
            (core, groups) => Some(Self(
                [core.unwrap_or_else(|| self.0[0].clone()), groups.unwrap_or_else(|| self.0[1].clone())],
                OnceLock::new(),
            )),
        })
    }

    pub fn is_known(&self) -> bool {
        self.0.iter().any(|root| !root.served.is_empty())
    }

    pub fn find(&self, api_version: &str, kind: &str) -> Option<Api> {
        let Served { plural, namespaced, .. } =
            self.0.iter().find_map(|root| root.served.get(api_version)?.get(kind))?.clone();
        Some(Api { api_version: api_version.into(), kind: kind.into(), plural, namespaced })
    }

    /// The kind in whichever version. `Ok(None)` only if the member has said that it serves none.
    pub fn find_any(&self, api_version: &str, kind: &str) -> Result<Option<Api>, ApiError> {
        let in_group = |other: &&String| group_and_version(other).0 == group_and_version(api_version).0;
        let others = self.0.iter().flat_map(|root| root.served.keys()).filter(in_group).map(String::as_str);
        let found = std::iter::once(api_version).chain(others).find_map(|version| self.find(version, kind));
        match self.0.iter().flat_map(|root| &root.silent).find(in_group) {
            Some(silent) if found.is_none() => {
                Err(ApiError::unavailable(format!("the member's {silent} API does not answer")))
            }
            _ => Ok(found),
        }
    }

    /// Each kind that has objects which last, in one of its versions.
    pub fn stored(&self) -> Vec<Api> {
        let mut kinds = BTreeMap::new();
        for (api_version, served) in self.0.iter().flat_map(|root| &root.served) {
            for (kind, _) in served.iter().filter(|(_, served)| served.is_stored) {
                kinds.entry((group_and_version(api_version).0, kind)).or_insert_with(|| self.find(api_version, kind));
            }
        }
        kinds.into_values().flatten().collect()
    }

    /// Whether the member serves, or may serve, the collection at `path`.
    pub fn may_serve(&self, path: &str) -> bool {
        let Some((api_version, plural)) = path.splitn(3, '/').nth(2).and_then(|rest| rest.rsplit_once('/')) else {
            return false;
        };
        let serves = |root: &Root| {
            root.served.get(api_version).is_some_and(|kinds| kinds.values().any(|kind| kind.plural == plural))
        };
        self.0.iter().any(|root| root.silent.contains(api_version) || serves(root))
    }

    pub fn silent(&self) -> Vec<&str> {
        self.0.iter().flat_map(|root| &root.silent).map(String::as_str).collect()
    }

    pub fn enablements(&self) -> Enablements {
        let enablement = |(group_version, kinds): (&String, &BTreeMap<String, Served>)| APIEnablement {
            group_version: group_version.clone(),
            resources: kinds
                .iter()
                .map(|(kind, served)| APIResource { name: served.plural.clone(), kind: kind.clone() })
                .collect(),
        };
        self.1
            .get_or_init(|| Vec::from_iter(self.0.iter().flat_map(|root| &root.served).map(enablement)).into())
            .clone()
    }
}

impl Root {
    async fn refreshed(&self, member: &Client, path: &str) -> Result<Option<Self>, ApiError> {
        let request = Request::get(path).header(ACCEPT, AGGREGATED);
        let request = self.etag.iter().fold(request, |request, etag| request.header(IF_NONE_MATCH, etag));
        let reply = member.exchange(request, Vec::new()).await?;
        if reply.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let document: Value =
            serde_json::from_slice(reply.body()).map_err(|_| ApiError::internal(format!("{path} is not JSON")))?;
        let root = match document.text(&["kind"]) {
            "APIGroupDiscoveryList" => {
                Self { etag: reply.headers().get(ETAG).cloned(), ..Self::from_aggregated(&document) }
            }
            "APIVersions" | "APIGroupList" => Self::from_lists(member, path, &document).await?,
            // Read as serving nothing, it would let every Work go without its copy.
            _ => return Err(ApiError::new(502, "BadGateway", format!("{path} is not a discovery document"))),
        };
        Ok(Some(root.remembering(self)))
    }

    fn remembering(mut self, before: &Self) -> Self {
        for (api_version, kinds) in before.served.iter().filter(|(api_version, _)| self.silent.contains(*api_version)) {
            self.served.entry(api_version.clone()).or_insert_with(|| kinds.clone());
        }
        self
    }

    fn from_aggregated(document: &Value) -> Self {
        let mut root = Self::default();
        for group in document.items(&["items"]) {
            for version in group.items(&["versions"]) {
                let api_version =
                    format!("{}/{}", group.name(), version.text(&["version"])).trim_start_matches('/').to_owned();
                root.silent.extend((version["freshness"] == "Stale").then(|| api_version.clone()));
                for resource in version.items(&["resources"]) {
                    let (kind, plural) = (resource.text(&["responseKind", "kind"]), resource.text(&["resource"]));
                    root.add(&api_version, kind, plural, resource["scope"] == "Namespaced", resource.items(&["verbs"]));
                }
            }
        }
        root
    }

    /// Where a gateway or a setting hides that document, each version must be asked for by itself.
    async fn from_lists(member: &Client, path: &str, index: &Value) -> Result<Self, ApiError> {
        let core = index.items(&["versions"]).iter().filter_map(Value::as_str);
        let grouped = index.items(&["groups"]).iter().flat_map(|group| group.items(&["versions"]));
        let versions: Vec<_> = core.chain(grouped.map(|version| version.text(&["groupVersion"]))).collect();
        let mut root = Self::default();
        for api_version in versions {
            let list = match client::within(VERSION_TIMEOUT, member.get(&format!("{path}/{api_version}"))).await {
                Ok(list) => list,
                Err(error) if error.code == 429 || client::is_replaced(&error) => return Err(error),
                Err(_) => {
                    root.silent.insert(api_version.into());
                    continue;
                }
            };
            for resource in list.items(&["resources"]).iter().filter(|resource| !resource.text(&["name"]).contains('/'))
            {
                let (kind, plural) = (resource.text(&["kind"]), resource.text(&["name"]));
                root.add(api_version, kind, plural, resource["namespaced"] == true, resource.items(&["verbs"]));
            }
        }
        Ok(root)
    }

    /// Several resources may have one kind. The one that can be listed is the one that stores it.
    fn add(&mut self, api_version: &str, kind: &str, plural: &str, namespaced: bool, verbs: &[Value]) {
        let is_taken = self.served.get(api_version).is_some_and(|kinds| kinds.contains_key(kind));
        if !kind.is_empty() && (!is_taken || verbs.iter().any(|verb| verb == "list")) {
            let is_stored =
                verbs.is_empty() || ["list", "delete"].iter().all(|wanted| verbs.iter().any(|it| it == wanted));
            let served = Served { plural: plural.into(), namespaced, is_stored };
            self.served.entry(api_version.into()).or_default().insert(kind.into(), served);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_counts_as_absent_only_when_its_whole_group_has_answered() {
        let widgets = json!([{"resource": "widgets", "scope": "Namespaced", "responseKind": {"kind": "Widget"}}]);
        let root = Root::from_aggregated(&json!({"items": [
            {"metadata": {"name": "up.io"}, "versions": [{"version": "v2", "resources": widgets}]},
            {"metadata": {"name": "down.io"}, "versions": [{"version": "v1", "freshness": "Stale"}]},
        ]}));
        let apis = Apis([Root::default(), root], OnceLock::new());
        assert_eq!(apis.find("up.io/v1", "Widget"), None);
        assert_eq!(apis.find_any("up.io/v1", "Widget").unwrap().unwrap().api_version, "up.io/v2");
        assert_eq!(apis.find_any("up.io/v1", "Gadget"), Ok(None));
        assert!(apis.find_any("down.io/v1", "Widget").is_err());
    }

    #[test]
    fn a_kind_keeps_the_resource_that_stores_it_while_its_server_is_silent() {
        let resource = |name, verb| json!({"resource": name, "verbs": [verb], "responseKind": {"kind": "Widget"}});
        let root =
            |version| Root::from_aggregated(&json!({"items": [{"metadata": {"name": "a.io"}, "versions": [version]}]}));
        let resources = [resource("early", "create"), resource("widgets", "list"), resource("late", "create")];
        let before = root(json!({"version": "v1", "resources": resources}));
        let plural = |version| {
            Some(
                Apis([Root::default(), root(version).remembering(&before)], OnceLock::new())
                    .find("a.io/v1", "Widget")?
                    .plural,
            )
        };
        assert_eq!(plural(json!({"version": "v1", "freshness": "Stale"})).as_deref(), Some("widgets"));
        assert_eq!(plural(json!({"version": "v1", "freshness": "Current"})), None);
    }
}
