//! Registers pull-mode clusters, and issues their agents' certificates.
//!
//! The hub writes each certificate's subject and takes only the key from a request, so nobody can ask for more. A name
//! is claimed by the one write that creates its Cluster, so of two applicants only one gets a certificate.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::enrolment::{
    AGENTS, Application, Issued, REGISTER_PATH, REGISTRATION, REGISTRATION_PREFIX, RESERVATION_PREFIX, Renewal,
    USER_PREFIX, Welcome,
};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::object::Object;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTERS, NAMESPACES, SECRETS, execution_namespace};
use flotilla_pki::{MASTERS, SigningRequest, Subject, Usage};
use flotilla_store::registry::{self, Change, Registry, Target};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ApiServer;
use super::accept::Encoding;
use super::pipeline::Request;
use super::response::{self, Response};

const LIFETIME: Duration = Duration::from_hours(365 * 24);
const TRIES: u32 = 20;
const MAX_BODY: usize = 64 << 10;

pub(super) async fn serve(server: &ApiServer, request: &Request, path: &str) -> Result<Response, ApiError> {
    let (method, user) = (&request.head.method, &request.user);
    let answer = match (path == REGISTER_PATH, method) {
        (true, &Method::POST) => json!(register(server, user, read(request)?).await?),
        (false, _) if !server.access.rbac.is_agent(user) => {
            return Err(ApiError::forbidden(format!("User {:?} is no registered agent", user.username)));
        }
        (false, &Method::POST) => {
            let Renewal { request } = read(request)?;
            let groups = user.groups.iter().filter(|group| *group == AGENTS || group.starts_with(REGISTRATION_PREFIX));
            json!(issue(server, &request, Subject { user: user.username.clone(), groups: groups.cloned().collect() })?)
        }
        (false, &Method::GET) => {
            let authorities = server.keyring.current().ca.bundle_pem().into();
            json!(Welcome { hub_id: server.registry.hub_id()?, authorities })
        }
        _ => return Err(response::no_such_method()),
    };
    Ok(response::document(StatusCode::OK, Encoding::Json, &answer))
}

async fn register(server: &ApiServer, user: &User, application: Application) -> Result<Issued, ApiError> {
    let (registry, name) = (&server.registry, &application.name);
    let reserved = user.groups.iter().find_map(|group| group.strip_prefix(RESERVATION_PREFIX));
    if let Some(other) = reserved.filter(|reserved| *reserved != name.as_str()) {
        return Err(ApiError::forbidden(format!("this token registers only the cluster {other}")));
    }
    let registration = uuid::Uuid::new_v4().simple().to_string();
    let groups = vec![AGENTS.into(), format!("{REGISTRATION_PREFIX}{registration}")];
    let issued = issue(server, &application.request, Subject { user: format!("{USER_PREFIX}{name}"), groups })?;
    let record = |dry_run| record(registry, user, &application, &registration, reserved.is_some(), dry_run);
    if reserved.is_some() {
        // A trial first, so that a mistake does not use the token up.
        record(true).await?;
        spend_token(registry, user).await?;
    }
    let again = record(false).await?;
    tracing::info!(cluster = name, by = user.username, again, "registered in pull mode");
    Ok(issued)
}

/// Writes the Cluster, and returns whether it existed. Its old agent and the controllers may be writing to it too.
async fn record(
    registry: &Registry,
    user: &User,
    application: &Application,
    registration: &str,
    is_reserved: bool,
    dry_run: bool,
) -> Result<bool, ApiError> {
    let (name, mut tries) = (&application.name, 1..TRIES);
    loop {
        registry.sync().await?;
        let existing = check_vacancy(registry, application, is_reserved)?;
        let mut cluster = existing.as_ref().map_or_else(|| json!({"metadata": {"name": name}}), |old| old.value());
        describe(&mut cluster, application, registration);
        let change = if existing.is_some() { Change::Update(cluster) } else { Change::Create(cluster) };
        match write(registry, user, name, change, dry_run).await {
            Err(error) if error.is_conflict() && tries.next().is_some() => {}
            outcome => return outcome.map(|()| existing.is_some()),
        }
    }
}

/// Returns the Cluster, if there is one and the application may take it over.
fn check_vacancy(registry: &Registry, asked: &Application, is_reserved: bool) -> Result<Option<Arc<Object>>, ApiError> {
    let (cache, name) = (registry.cache(), &asked.name);
    let taken = |why: String| Err(ApiError::new(409, "AlreadyExists", why));
    if asked.id.is_empty() || asked.id == registry.hub_id()? {
        return Err(ApiError::bad_request(
            "the id must be the UID of a member's kube-system: a hub cannot join itself",
        ));
    }
    let existing = cache.get(&CLUSTERS.key("", name));
    // Works may be waiting there for a cluster that an administrator has in mind.
    let is_prepared = cache.get(&NAMESPACES.key("", &execution_namespace(name))).is_some();
    if !is_reserved && (existing.is_some() || is_prepared) {
        return taken(format!(
            "the name {name} is taken. Choose another, or to register that same cluster again, get a token from \
             `flotilla token create --cluster-name {name}`"
        ));
    }
    let clusters = cache.snapshot(&CLUSTERS);
    // The search for the text comes first, since to parse a whole fleet for each applicant would take minutes.
    let quoted = json!(asked.id).to_string();
    let is_twin = |other: &&Arc<Object>| {
        other.spec_part().is_some_and(|spec| spec.as_str().contains(&quoted))
            && *other.key.name != **name
            && other.value()["spec"]["id"] == asked.id
    };
    if let Some(twin) = clusters.range(None, None).find(is_twin) {
        return taken(format!(
            "this cluster is already joined as {0}: keep that name, or first unjoin {0}",
            twin.key.name
        ));
    }
    let Some(spec) = existing.as_ref().map(|cluster| cluster.value()["spec"].take()) else { return Ok(None) };
    if spec["syncMode"] != "Pull" {
        return taken(format!("{name} is joined in push mode: first run `flotilla unjoin {name} --keep-workloads`"));
    }
    if !["", &asked.id].contains(&spec.text(&["id"])) {
        return taken(format!("another cluster is registered as {name}: choose another name, or first unjoin it"));
    }
    Ok(existing)
}

fn describe(cluster: &mut Value, application: &Application, registration: &str) {
    let Application { id, provider, region, zones, .. } = application;
    let mut facts = json!({"id": id, "syncMode": "Pull"});
    facts.set(&["provider"], provider.as_deref());
    facts.set(&["region"], region.as_deref());
    facts.set(&["zones"], Some(zones.clone()).filter(|zones| !zones.is_empty()));
    json_patch::merge(cluster, &json!({"metadata": {"annotations": {REGISTRATION: registration}}, "spec": facts}));
}

/// Through validation and the admission webhooks, which see the applicant's name, with the rights that it lacks.
async fn write(registry: &Registry, user: &User, name: &str, change: Change, dry_run: bool) -> Result<(), ApiError> {
    let resource = registry.catalog().stored(&CLUSTERS).cloned().ok_or_else(response::no_such_path)?;
    let target = Target { resource, namespace: String::new(), name: name.into(), subresource: String::new() };
    let user = Arc::new(User { groups: [&user.groups[..], &[MASTERS.into()]].concat(), ..user.clone() });
    let request = registry::Request { user, manager: "flotilla-register".into(), dry_run, ..Default::default() };
    registry.write(&target, change, &request).await.map(drop)
}

/// The deletion is conditional, so of two requests with one token only one goes on.
async fn spend_token(registry: &Registry, user: &User) -> Result<(), ApiError> {
    let spent = || ApiError::forbidden("this token has been used: make another");
    let id = user.username.strip_prefix("system:bootstrap:").ok_or_else(spent)?;
    let secret = registry.cache().get(&SECRETS.key("kube-system", &format!("bootstrap-token-{id}")));
    registry.remove(&secret.filter(|secret| !secret.is_deleting()).ok_or_else(spent)?).await
}

fn issue(server: &ApiServer, request: &str, subject: Subject) -> Result<Issued, ApiError> {
    let request = SigningRequest::parse(request.as_bytes()).map_err(ApiError::bad_request)?.on_behalf_of(subject);
    let pki = server.keyring.current();
    let certificate = request.sign(&pki.ca, &[Usage::DigitalSignature], LIFETIME).map_err(ApiError::internal)?;
    Ok(Issued { certificate, authorities: pki.ca.bundle_pem().into() })
}

fn read<T: DeserializeOwned>(request: &Request) -> Result<T, ApiError> {
    if request.body.len() > MAX_BODY {
        return Err(ApiError::too_large(format!("the body is over {MAX_BODY} bytes")));
    }
    serde_json::from_slice(&request.body)
        .map_err(|error| ApiError::bad_request(format!("the body is not valid: {error}")))
}
