//! The last state of each copy that has run to its end, kept until the hub has been told.
//!
//! If the copy is cleared away before then, nothing else says that it finished, and a Job would be run again.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::object::Object;
use parking_lot::Mutex;
use serde_json::Value;

use super::copies::Address;

/// By the Work's UID, and then by the copy's path. Clones share their content, so it can outlast an agent.
#[derive(Clone, Default)]
pub struct Endings(Arc<Mutex<HashMap<String, HashMap<String, Value>>>>);

impl Endings {
    pub(super) fn remember(&self, work: &Object, address: &Address, last: &Value) {
        self.0.lock().entry(work.meta.uid.to_string()).or_default().insert(address.path(), last.clone());
    }

    pub(super) fn recall(&self, work: &Object, address: &Address) -> Option<Value> {
        self.0.lock().get(&*work.meta.uid)?.get(&address.path()).cloned()
    }

    pub(super) fn forget(&self, work: &Object) {
        self.0.lock().remove(&*work.meta.uid);
    }
}
