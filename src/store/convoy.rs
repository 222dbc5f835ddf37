//! Lets the writes that follow from one write share its commit, so that a chain of decisions waits for the disk once.
//!
//! A follower is made only if its lead is, and after it. Each has a revision and an outcome of its own.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures::future::maybe_done;
use tokio::sync::oneshot;

use super::write::Checked;
use super::{Change, Store, StoreError};

type Outcome = Result<Change, StoreError>;

tokio::task_local! {
    static FOLLOWERS: RefCell<Vec<(Checked, oneshot::Sender<Outcome>)>>;
}

impl Store {
    pub(super) async fn commit_checked(&self, write: Checked) -> Outcome {
        if FOLLOWERS.try_with(|_| ()).is_err() {
            return self.commit_all(vec![write]).await.pop().unwrap_or_else(|| Err(StoreError::closed()));
        }
        let (reply, outcome) = oneshot::channel();
        FOLLOWERS.with(|all| all.borrow_mut().push((Checked { follows: true, ..write }, reply)));
        outcome.await.unwrap_or_else(|_| Err(StoreError::closed()))
    }

    /// Commits `lead` together with the writes that `follow` has begun when it first waits. That goes on once they are
    /// durable, and is dropped if `lead` fails. So until it first waits, it must change nothing outside this store, and
    /// it may not lead a convoy itself.
    pub(super) async fn commit_ahead_of<T>(
        &self,
        lead: Checked,
        follow: impl Future<Output = T>,
    ) -> Result<(Change, T), StoreError> {
        let mut follow = pin!(maybe_done(follow));
        let followers = poll_fn(|context| {
            Poll::Ready(FOLLOWERS.sync_scope(RefCell::default(), || {
                _ = follow.as_mut().poll(context);
                FOLLOWERS.with(RefCell::take)
            }))
        });
        let (mut writes, replies): (Vec<_>, Vec<_>) = followers.await.into_iter().unzip();
        writes.insert(0, lead);
        let mut outcomes = self.commit_all(writes).await.into_iter();
        let change = outcomes.next().ok_or_else(StoreError::closed)??;
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            // One that has stopped waiting needs no answer.
            reply.send(outcome).ok();
        }
        follow.as_mut().await;
        Ok((change, follow.take_output().expect("it has just ended")))
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::key::Revision;
    use flotilla_api::well_known::CONFIG_MAPS;

    use super::*;
    use crate::Write;

    fn create(name: &str) -> Write {
        Write { key: CONFIG_MAPS.key("shop", name), expected: None, value: Some(r#"{"metadata":{}}"#.into()) }
    }

    #[tokio::test]
    async fn followers_are_made_after_their_lead_and_never_without_it() {
        let store = Store::temporary();
        let revision = |outcome: Outcome| outcome.map(|change| change.revision);
        let follow = async |[first, second, late]: [&str; 3]| {
            let (first, second) = futures::join!(store.commit(create(first)), store.commit(create(second)));
            [first, second, store.commit(create(late)).await].map(revision)
        };
        let lead = || Checked::of(create("lead")).unwrap();
        let (change, followers) = store.commit_ahead_of(lead(), follow(["lead", "a", "b"])).await.unwrap();
        assert_eq!(change.revision, Revision(2));
        assert_eq!(followers, [Err(StoreError::Conflict), Ok(Revision(3)), Ok(Revision(4))]);

        let refused = store.commit_ahead_of(lead(), follow(["c", "d", "e"])).await;
        assert_eq!((refused.err(), store.cache().revision()), (Some(StoreError::Conflict), Revision(4)));
    }
}
