//! Requests to one member. A slow member is waited for and a dead one is not: a probe tells them apart.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_client::{self as client, Chunks, JSON, within};
use futures::StreamExt;

use super::{Form, Search, Source};

/// How long a reply may take before the member is probed.
const GRACE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 128 << 20;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";

impl Search {
    /// The whole reply to a list, or to a get if the search has a name.
    pub(super) async fn read(&self, source: &Source, parameters: &[(&str, &str)]) -> Result<Vec<u8>, ApiError> {
        let path = self.path(source, parameters);
        let whole = async {
            let mut chunks = self.reach.get(&source.cluster, &path, self.accept(self.name.is_empty())).await?;
            let mut body = Vec::new();
            while let Some(chunk) = chunks.next().await {
                body.extend_from_slice(&chunk?);
                if body.len() > MAX_REPLY_BYTES {
                    return Err(ApiError::too_large(format!("one page of its reply is over {MAX_REPLY_BYTES} bytes")));
                }
            }
            Ok(body)
        };
        within(REPLY_TIMEOUT, self.while_alive(source, GRACE, whole)).await
    }

    /// The lines of a watch from `version`.
    pub(super) async fn open(&self, source: &Source, version: &str) -> Result<Chunks, ApiError> {
        let parameters = [("watch", "true"), ("allowWatchBookmarks", "true"), ("resourceVersion", version)];
        let path = self.path(source, &parameters);
        let reply = self.reach.get(&source.cluster, &path, self.accept(false));
        within(REPLY_TIMEOUT, self.while_alive(source, GRACE, reply)).await
    }

    /// Waits for `work` as long as the member answers a probe after each `pause`.
    pub(super) async fn while_alive<T>(
        &self,
        source: &Source,
        pause: Duration,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let death = async {
            loop {
                tokio::time::sleep(pause).await;
                match within(PROBE_TIMEOUT, self.reach.get(&source.cluster, "/version", JSON)).await {
                    Err(error) if error.code >= 500 => return error,
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = death => Err(error),
        }
    }

    fn path(&self, source: &Source, parameters: &[(&str, &str)]) -> String {
        let path = match self.name.as_str() {
            "" => client::collection_path(&self.api_version, &self.plural, &source.namespace),
            name => client::object_path(&self.api_version, &self.plural, &source.namespace, name),
        };
        let included = if let Form::Row(included) = self.form { included } else { "" };
        let own = [("labelSelector", &*self.labels), ("fieldSelector", &*self.fields), ("includeObject", included)];
        let given = own.iter().chain(parameters).filter(|(_, value)| !value.is_empty());
        format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
    }

    fn accept(&self, is_list: bool) -> &'static str {
        match self.form {
            Form::Object => JSON,
            Form::Metadata if is_list => METADATA_LIST,
            Form::Metadata => METADATA,
            Form::Row(_) => TABLE,
        }
    }
}
