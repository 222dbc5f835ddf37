//! One running part of the server: a task that is told to stop, also when its handle is dropped.

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Part {
    stop: DropGuard,
    ended: CancellationToken,
    task: JoinHandle<()>,
}

impl Part {
    pub fn spawn(stop: CancellationToken, work: impl Future<Output = ()> + Send + 'static) -> Self {
        let ended = CancellationToken::new();
        let running = ended.clone().drop_guard();
        let task = tokio::spawn(async move {
            let _running = running;
            work.await;
        });
        Self { stop: stop.drop_guard(), ended, task }
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    pub async fn stop(self) {
        drop(self.stop);
        // A panic has been logged already.
        self.task.await.ok();
    }
}
