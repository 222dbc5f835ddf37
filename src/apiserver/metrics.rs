//! `/metrics`, and the request metrics under kube-apiserver's names. Only what the catalog serves becomes a label.

use std::sync::LazyLock;
use std::time::Instant;

use flotilla_api::error::ApiError;
use flotilla_api::resource::Catalog;
use flotilla_metrics::{self as metrics, Counted, Label, register};
use flotilla_pki::Keyring;
use flotilla_plan::scope::Scope;
use flotilla_store::registry::Registry;
use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use super::action::{Action, Target};
use super::response::{self, Response};
use crate::ApiServer;

type Labels = [(&'static str, String); 3];
type Code = [(&'static str, u16); 1];

static REQUESTS: LazyLock<Family<(Labels, Code), Counter>> =
    LazyLock::new(|| register("apiserver_request", "Requests answered"));
static DURATIONS: LazyLock<Family<Labels, Histogram>> =
    LazyLock::new(|| metrics::durations("apiserver_request_duration_seconds", "Time until the reply began"));
static IN_FLIGHT: LazyLock<Family<Label, Gauge>> =
    LazyLock::new(|| register("apiserver_current_inflight_requests", "Requests being worked on"));
static WATCHES: LazyLock<Family<Labels, Gauge>> =
    LazyLock::new(|| register("apiserver_longrunning_requests", "Open watches"));
static OBJECTS: LazyLock<Family<[(&str, String); 1], Gauge>> =
    LazyLock::new(|| register("apiserver_storage_objects", "Stored objects"));
static REVISION: LazyLock<Gauge> =
    LazyLock::new(|| register("flotilla_store_revision", "The latest revision in this replica's cache"));
static EXPIRIES: LazyLock<Family<Label, Gauge>> =
    LazyLock::new(|| register("flotilla_certificate_expiry_timestamp_seconds", "When this replica's certificates end"));
static TASKS: LazyLock<Gauge> = LazyLock::new(|| register("flotilla_tasks", "Live asynchronous tasks"));

/// One request, from its arrival to its reply.
pub(super) struct Measurement {
    began: Instant,
    _in_flight: Counted,
}

impl Measurement {
    pub fn begin(action: &Action) -> Self {
        let kind = [("request_kind", if action.is_read() { "readOnly" } else { "mutating" })];
        Self { began: Instant::now(), _in_flight: Counted::new(&IN_FLIGHT.get_or_create(&kind)) }
    }

    pub fn end(self, catalog: &Catalog, action: &Action, response: Response) -> Response {
        let (labels, status) = (labels(catalog, action), response.status());
        DURATIONS.get_or_create(&labels).observe(self.began.elapsed().as_secs_f64());
        let watch =
            (action.verb == "watch" && status.is_success()).then(|| Counted::new(&WATCHES.get_or_create(&labels)));
        REQUESTS.get_or_create(&(labels, [("code", status.as_u16())])).inc();
        match watch {
            Some(watch) => response::holding(response, watch),
            None => response,
        }
    }
}

pub(super) async fn serve(server: &ApiServer) -> Result<Response, ApiError> {
    // One at a time, since each empties some series and fills them again.
    static SCRAPE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let turn = SCRAPE.lock().await;
    let (registry, scope, keyring) = (server.registry.clone(), server.scope.clone(), server.keyring.clone());
    let survival = server.survival.clone();
    let text = tokio::task::spawn_blocking(move || {
        survival.refresh(registry.cache());
        (scrape(&registry, &scope, &keyring), turn).0
    });
    let text = text.await.map_err(ApiError::internal)?;
    Ok(response::whole(StatusCode::OK, metrics::CONTENT_TYPE, text))
}

fn scrape(registry: &Registry, scope: &Scope, keyring: &Keyring) -> String {
    super::fleet_metrics::refresh(registry, scope);
    EXPIRIES.clear();
    // In the order of their ends, so that a file with several certificates shows the last.
    let mut certificates = keyring.list().unwrap_or_default();
    certificates.sort_by_key(|certificate| certificate.expires);
    for certificate in certificates {
        EXPIRIES.get_or_create(&[("file", certificate.file)]).set(certificate.expires.as_second());
    }
    let (revision, snapshots) = registry.cache().everything();
    REVISION.set(revision.0.cast_signed());
    TASKS.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
    OBJECTS.clear();
    for snapshot in snapshots {
        let count = snapshot.len().try_into().unwrap_or(i64::MAX);
        OBJECTS.get_or_create(&[("resource", snapshot.collection().to_string())]).set(count);
    }
    metrics::render()
}

fn labels(catalog: &Catalog, action: &Action) -> Labels {
    let verb = match &*action.verb {
        "get" | "head" => "GET",
        "list" => "LIST",
        "watch" => "WATCH",
        "create" | "post" => "POST",
        "update" | "put" => "PUT",
        "patch" => "PATCH",
        "delete" | "deletecollection" => "DELETE",
        _ => "other",
    };
    let served = match &action.target {
        Target::Resource(target) => catalog.by_plural(&target.group, &target.version, &target.resource),
        Target::Path(_) => None,
    };
    let (group, resource) = served.map(|served| (served.group.clone(), served.plural.clone())).unwrap_or_default();
    [("verb", verb.into()), ("group", group), ("resource", resource)]
}
