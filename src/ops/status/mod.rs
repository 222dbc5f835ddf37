//! Is the hub whole? Each replica is asked directly, so there is an answer when the hub no longer serves.

mod report;
mod verdict;

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::replica;
use flotilla_client::{Client, Config, within};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

pub use self::report::Report;
use self::verdict::{Replica, Survey};
use crate::membership::CLUSTERS;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Where one replica answers.
pub struct Place {
    pub name: String,
    pub url: String,
    pub proxy: Option<String>,
}

/// With no `places`, only the server of `config` is asked.
pub async fn survey(config: &Config, places: Option<Vec<Place>>) -> Report {
    let (own_url, sees_all) = (config.cluster_url.to_string().trim_end_matches('/').to_owned(), places.is_some());
    let places = places.unwrap_or_else(|| vec![Place { name: "hub".into(), url: own_url.clone(), proxy: None }]);
    let replicas = join_all(places.into_iter().map(async |Place { name, url, proxy }| {
        let report = async { (get(config, &url, replica::PATH).await, Timestamp::now()) };
        let proxy = async { Some(get(config, proxy.as_ref()?, "/version").await.map(drop)) };
        let ((report, answered), proxy) = tokio::join!(report, proxy);
        let report = report.and_then(|report| serde_json::from_value(report).map_err(|error| error.to_string()));
        Replica { name, url, report, answered, proxy }
    }));
    let (replicas, members) = tokio::join!(replicas, get(config, &own_url, CLUSTERS));

    Survey { replicas, members, sees_all }.judge()
}

async fn get(config: &Config, server: &str, path: &str) -> Result<Value, String> {
    let call = async {
        let mut config = config.clone();
        config.cluster_url = server.parse().map_err(ApiError::bad_request)?;
        Client::new(config)?.get(path).await
    };
    within(TIMEOUT, call).await.map_err(|error| error.message)
}
