//! Gives the member the CRDs of ServiceExport and ServiceImport if it has none. They are only ever created: one that is
//! there may be somebody else's, and to delete one would delete the users' exports.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::mcs;
use flotilla_client::collection_path;

use crate::mark::FIELD_MANAGER;
use crate::works::is_about_the_member;
use crate::{Agent, Hub};

const KINDS: [&str; 2] = ["ServiceExport", "ServiceImport"];
const DEFINITIONS: &str = "apiextensions.k8s.io/v1";
/// After a try. The member may need some of it to list the new kinds.
const PAUSE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(300);

impl<H: Hub> Agent<H> {
    /// Runs until it is dropped.
    pub(crate) async fn define_exports(&self) {
        let mut checks = self.ready.subscribe();
        while checks.changed().await.is_ok() {
            let is_ready = *checks.borrow_and_update();
            if !is_ready || !KINDS.iter().any(|kind| self.lacks(kind)) || !self.wants_definitions() {
                continue;
            }
            let pause = match self.create_definitions().await {
                Err(error) if !is_about_the_member(&error) => {
                    let cluster = self.hub.cluster().map(|cluster| cluster.key.name.to_string());
                    tracing::warn!(cluster, %error, "the member refuses the CRDs of exports and imports");
                    PAUSE_AFTER_REFUSAL
                }
                _ => PAUSE,
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn lacks(&self, kind: &str) -> bool {
        self.apis.read().find_any(mcs::BETA, kind) == Ok(None)
    }

    fn wants_definitions(&self) -> bool {
        let is_staying = self.hub.cluster().is_some_and(|cluster| !cluster.is_deleting());
        is_staying && self.takes_part() && self.may_write_unasked()
    }

    async fn create_definitions(&self) -> Result<(), ApiError> {
        let path = collection_path(DEFINITIONS, "customresourcedefinitions", "");
        for mut crd in mcs::definitions()? {
            if !self.lacks(crd.text(&["spec", "names", "kind"])) {
                continue;
            }
            crd.set(&["metadata", "labels", mcs::MAKER_LABEL], mcs::MAKER);
            match self.member.create(&format!("{path}?fieldManager={FIELD_MANAGER}"), &crd).await {
                Ok(_) => self.expect_new_api(),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
