//! What keeps thousands of objects small: a short key for each, and one copy of what many of them have in common.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

/// Stands for a namespace and a name, in this process. It is 128 bits under secret keys, so no two collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id([u64; 2]);

/// Forgets what nobody else holds, each time that it has doubled.
pub struct Shared<T: ?Sized>(LazyLock<Mutex<HashSet<Arc<T>>>>);

impl Id {
    pub fn of(namespace: &str, name: &str) -> Self {
        static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        Self(KEYS.each_ref().map(|key| key.hash_one((namespace, name))))
    }
}

impl<T: ?Sized + Hash + Eq> Shared<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn get(&self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        let mut all = self.0.lock();
        if let Some(known) = all.get(value.borrow()) {
            return known.clone();
        }
        if all.len() == all.capacity() {
            all.retain(|known| Arc::strong_count(known) > 1);
            let room = all.len();
            all.reserve(room);
        }
        let value = value.into();
        all.insert(value.clone());
        value
    }
}

/// For a text that many objects have, such as the name of a namespace or a cluster.
pub fn shared(text: &str) -> Arc<str> {
    static TEXTS: Shared<str> = Shared::new();
    TEXTS.get(text)
}

/// With no room to spare. To shrink a vector may leave it in the block that it had.
pub fn exactly<T>(items: impl IntoIterator<Item = T>) -> Box<[T]> {
    let mut items = Vec::from_iter(items);
    let mut exact = Vec::with_capacity(items.len());
    exact.append(&mut items);
    exact.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_held_stays_shared_and_the_rest_is_forgotten() {
        let numbers = Shared::<u32>::new();
        let held = numbers.get(0);
        (1..10_000).for_each(|number| drop(numbers.get(number)));
        assert!(Arc::ptr_eq(&held, &numbers.get(0)) && numbers.0.lock().capacity() < 100);
        assert_ne!(Id::of("a", "bc"), Id::of("ab", "c"));
    }
}
