use flotilla_api::error::ApiError;
use flotilla_api::well_known::SECRETS;

use super::*;

impl Key for u32 {}

/// Runs the queue for a minute of paused time. Each turn takes 10 ms; returns when each began, in milliseconds.
async fn turns(queue: &Queue<u32>, act: impl Fn(u32, usize) -> Result<(), ApiError>) -> Vec<(u32, u128)> {
    let (began, seen) = (Instant::now(), Mutex::new(Vec::new()));
    let run = queue.run(4, async |key| {
        seen.lock().push((key, began.elapsed().as_millis()));
        let count = seen.lock().len();
        let outcome = act(key, count);
        tokio::time::sleep(Duration::from_millis(10)).await;
        outcome
    });
    tokio::time::timeout(Duration::from_secs(60), run).await.unwrap_err();
    seen.into_inner()
}

#[tokio::test(start_paused = true)]
async fn a_key_added_during_its_turn_gets_one_more_turn_afterwards() {
    let queue = Queue::new("test");
    (0..3).for_each(|_| queue.add(1));
    let seen = turns(&queue, |key, count| {
        (0..2).filter(|_| count == 1).for_each(|_| queue.add(key));
        Ok(())
    });
    assert_eq!(seen.await, [(1, 0), (1, 10)]);
}

#[tokio::test(start_paused = true)]
async fn failures_and_panics_are_retried_ever_later() {
    let queue = Queue::new("test");
    queue.add(1);
    let seen = turns(&queue, |_, count| match count {
        1 | 3 => Err(ApiError::unavailable("down")),
        2 => panic!("planted"),
        _ => Ok(()),
    });
    assert_eq!(seen.await, [(1, 0), (1, 15), (1, 25), (1, 55)]);
}

/// The order in which turns begin, if `keys` are added at the start. Those in the namespace `stuck` never end.
async fn order(workers: usize, keys: &str) -> String {
    let (queue, seen) = (Queue::new("test"), Mutex::new(Vec::new()));
    let keys = keys.split(' ').filter_map(|key| key.split_once('/'));
    keys.for_each(|(namespace, name)| queue.add(SECRETS.key(namespace, name)));
    let run = queue.run(workers, async |key| {
        seen.lock().push(format!("{}/{}", key.namespace, key.name));
        match (&*key.namespace, &*key.name) {
            ("stuck", "4") => ["late", "later"].into_iter().for_each(|name| queue.add(SECRETS.key("b", name))),
            ("a", "2") => queue.add(SECRETS.key("c", "late")),
            _ => {}
        }
        if *key.namespace == *"stuck" { std::future::pending().await } else { Ok::<_, ApiError>(()) }
    });
    tokio::time::timeout(Duration::from_secs(60), run).await.unwrap_err();
    seen.into_inner().join(" ")
}

#[tokio::test(start_paused = true)]
async fn namespaces_take_turns_and_a_newcomer_waits_for_one_round_at_most() {
    assert_eq!(order(1, "a/1 a/2 a/3 a/4 a/5 b/1 b/2 /1").await, "a/1 b/1 /1 a/2 b/2 a/3 c/late a/4 a/5");
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_turns_hang_does_not_stop_the_others() {
    let seen = order(4, "stuck/1 stuck/2 stuck/3 stuck/4 stuck/5").await;
    assert_eq!(seen, "stuck/1 stuck/2 stuck/3 stuck/4 b/late b/later");
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_tried_again_and_counts_as_no_failure() {
    let (queue, count) = (Queue::<u32>::new("waiting"), Mutex::new(0));
    queue.add(1);
    let run = queue.run(1, async |_| {
        *count.lock() += 1;
        Ok::<_, ApiError>(if *count.lock() < 3 { Next::Wait("later".into()) } else { Next::Done })
    });
    tokio::time::timeout(Duration::from_secs(60), run).await.unwrap_err();
    assert_eq!((*count.lock(), RETRIES.get_or_create(&[("name", "waiting")]).get()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn the_earliest_delay_holds() {
    let queue = Queue::new("test");
    [900, 300, 600].into_iter().for_each(|millis| queue.add_after(1, Duration::from_millis(millis)));
    assert_eq!(turns(&queue, |_, _| Ok(())).await, [(1, 300)]);
}

#[tokio::test(start_paused = true)]
async fn a_borrowed_key_has_no_turn_meanwhile_and_one_afterwards_unless_it_was_settled() {
    for (is_added, is_settled, expected) in [(false, true, 0), (false, false, 1), (true, true, 1), (true, false, 1)] {
        let queue = Queue::new("test");
        let borrowed = queue.borrow(&1).unwrap();
        assert!(queue.borrow(&1).is_none());
        if is_added {
            queue.add(1)
        } else {
            queue.add_unless_borrowed(1)
        }
        let give_back = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if is_settled { borrowed.settle() } else { drop(borrowed) }
        };
        let (seen, ()) = tokio::join!(turns(&queue, |_, _| Ok(())), give_back);
        assert_eq!(seen, vec![(1, 100); expected], "added: {is_added}, settled: {is_settled}");
    }
}

#[tokio::test(start_paused = true)]
async fn news_goes_before_what_was_postponed_and_each_key_has_one_turn() {
    let queue = Queue::new("test");
    (1..=6).for_each(|key| queue.add(key));
    queue.postpone();
    [6, 7].into_iter().for_each(|key| queue.add(key));
    let seen = turns(&queue, |_, _| Ok(())).await;
    assert_eq!(Vec::from_iter(seen.iter().map(|(key, _)| *key)), [6, 7, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_news_does_not_starve_what_was_postponed() {
    let queue = Queue::new("test");
    (1..=2).for_each(|key| queue.add(key));
    queue.postpone();
    (100..200).for_each(|key| queue.add(key));
    let seen = turns(&queue, |_, _| Ok(())).await;
    assert_eq!([1, 2].map(|old| seen.iter().position(|(key, _)| *key == old)), [Some(8), Some(17)]);
}
