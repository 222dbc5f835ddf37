//! One loop on a store in memory, for unit tests with a paused clock.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use flotilla_store::Store;
use flotilla_store::registry::Registry;

use super::{Config, Context};

pub struct Running {
    pub store: Store,
    pub context: Arc<Context>,
}

impl Running {
    pub async fn start<F: Future<Output = ()> + Send + 'static>(run: impl FnOnce(Arc<Context>) -> F) -> Self {
        let store = Store::temporary();
        let context = Arc::new(Context::new(Registry::open(store.clone()).await.unwrap(), Config::default()));
        tokio::spawn(run(context.clone()));
        let running = Self { store, context };
        running.settle().await;
        running
    }

    /// A paused clock moves only when every task is idle, so this returns once the loop has nothing left to do.
    pub async fn settle(&self) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Deref for Running {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        &self.context.registry
    }
}
