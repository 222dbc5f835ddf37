//! Values that are kept once, however many holders they have.
//!
//! The Works of one binding mostly carry the same manifest, and the clusters of a fleet serve the same APIs.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

/// Knows each value of one type that somebody holds, by its hash.
pub struct Pool<T: 'static>(LazyLock<(RandomState, Mutex<Known<T>>)>);

type Known<T> = HashMap<u64, Weak<Held<T>>>;

pub struct Shared<T: 'static>(Arc<Held<T>>);

struct Held<T: 'static> {
    value: T,
    hash: u64,
    pool: &'static Pool<T>,
}

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Default::default))
    }

    /// The value for which `is_it` holds, or else a new one. `likeness` must be the same for values that are.
    pub fn share<L: Hash>(
        &'static self,
        likeness: L,
        is_it: impl FnOnce(&T, &L) -> bool,
        make: impl FnOnce(L) -> T,
    ) -> Shared<T> {
        let hash = self.0.0.hash_one(&likeness);
        let known = self.known().get(&hash).and_then(Weak::upgrade);
        if let Some(held) = known.filter(|held| is_it(&held.value, &likeness)) {
            return Shared(held);
        }
        let held = Arc::new(Held { value: make(likeness), hash, pool: self });
        self.known().insert(hash, Arc::downgrade(&held));
        Shared(held)
    }

    fn known(&self) -> MutexGuard<'_, Known<T>> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        let mut known = self.pool.known();
        // Another may have taken its place meanwhile.
        if known.get(&self.hash).is_some_and(|held| held.strong_count() == 0) {
            known.remove(&self.hash);
        }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_one_until_their_last_holder_has_gone() {
        static POOL: Pool<String> = Pool::new();
        let share = |text: &str| POOL.share(text, |held, text| held == text, String::from);
        let (first, again, other) = (share("a"), share("a"), share("b"));
        assert!(Arc::ptr_eq(&first.0, &again.0) && first != other);
        drop((first, other));
        assert_eq!(POOL.known().len(), 1);
        drop(again);
        assert!(POOL.known().is_empty());
    }
}
