//! Follows the hub, and publishes a new table whenever something that it is made of changes.
//!
//! The first table waits until everything is listed. After that, a hub that is away changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::json::Json;
use flotilla_client::{Client, Mirror, collection_path, within};
use prometheus_client::metrics::gauge::Gauge;
use rustls::sign::CertifiedKey;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::certificates::Certificates;
use super::metrics::Counts;
use super::routes::{self, Report, Route, Sources, Table};
use super::{API_VERSION, PLURAL, Settings};
use crate::backends::{Follower, Group, Policy, Target};

const CONTACT: Duration = Duration::from_secs(5);
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
/// The least time between two tables. Changes within it go into one.
const PAUSE: Duration = Duration::from_millis(10);

struct Controller {
    settings: Arc<Settings>,
    backends: Follower,
    certificates: Certificates,
    counts: HashMap<Arc<str>, Arc<Counts>>,
}

/// Cancels `serving` with the first table.
pub async fn run(
    hub: Client,
    settings: Arc<Settings>,
    tables: watch::Sender<Arc<Table>>,
    reports: watch::Sender<Vec<Report>>,
    serving: CancellationToken,
) {
    let changed = Arc::new(Notify::new());
    let ingresses = Mirror::start(&hub, collection_path(API_VERSION, PLURAL, ""), &changed, |ingress| {
        let mut ingress = ingress.clone();
        ingress.unset(&["metadata", "managedFields"]);
        Arc::new(ingress)
    });
    let classes = collection_path("networking.k8s.io/v1", "ingressclasses", "");
    let classes = Mirror::start(&hub, classes, &changed, |class| class.annotation(DEFAULT_CLASS) == Some("true"));
    let backends = Follower::start(hub.clone());
    let mut controller =
        Controller { settings, backends, certificates: Certificates::default(), counts: HashMap::new() };
    loop {
        tokio::select! {
            () = controller.backends.changed() => {}
            () = changed.notified() => {}
        }
        if !(ingresses.lock().is_synced && classes.lock().is_synced && controller.backends.is_synced()) {
            continue;
        }
        let (began, class) = (Instant::now(), controller.settings.class.clone());
        let is_default = classes.lock().objects.get(&(String::new(), class.clone())) == Some(&true);
        let is_ours = |ingress: &&Arc<Value>| {
            let named = ingress["spec"]["ingressClassName"].as_str().or(ingress.annotation(CLASS_ANNOTATION));
            named.map_or(is_default, |named| named == class)
        };
        let ours: Vec<_> = ingresses.lock().objects.values().filter(is_ours).cloned().collect();
        let secrets = ours.iter().flat_map(|ingress| routes::secrets_of(ingress)).collect();
        if !controller.certificates.update(secrets, &hub, &changed) && !serving.is_cancelled() {
            continue;
        }
        let (table, found) = routes::build(ours, &mut controller);
        tables.send_replace(Arc::new(table));
        reports.send_replace(found);
        serving.cancel();
        controller.counts.retain(|_, counts| Arc::strong_count(counts) > 1);
        // However large the fleet and however busy, this takes at most a fifth of a core from the workers.
        tokio::time::sleep(PAUSE.max(4 * began.elapsed())).await;
    }
}

/// Routes that are out of date look like any others, so this shows whether they can be.
pub async fn keep_in_touch(hub: Client) {
    let is_up: Gauge =
        flotilla_metrics::register("flotilla_ingress_hub_up", "Whether the hub answers, with this credential");
    let path = format!("{}?limit=1", collection_path("networking.k8s.io/v1", "ingressclasses", ""));
    loop {
        is_up.set(within(CONTACT, hub.get(&path)).await.is_ok().into());
        tokio::time::sleep(CONTACT).await;
    }
}

impl Sources for Controller {
    fn groups(&self, target: &Target) -> Result<Vec<Group>, String> {
        self.backends.resolve(target)
    }

    fn unknown_clusters(&self, policy: &Policy) -> BTreeSet<String> {
        self.backends.unknown_clusters(policy)
    }

    fn certificate(&self, namespace: &str, name: &str) -> (Option<Arc<CertifiedKey>>, Option<String>) {
        self.certificates.get(namespace, name)
    }

    fn route(&mut self, ingress: &str) -> Route {
        let counts = self.counts.entry(ingress.into()).or_insert_with(|| Arc::new(Counts::new(self.settings.threads)));
        Route::new(ingress.into(), counts.clone(), &self.settings)
    }
}
