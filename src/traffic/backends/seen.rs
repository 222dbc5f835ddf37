//! Tells which objects of a mirror have been replaced, by their addresses in memory, so that none is read again.

use std::sync::Arc;

/// In the order of their addresses. Holding them keeps those from being used again.
pub(super) struct Seen<T>(Vec<Arc<T>>);

pub(super) struct Difference<T> {
    /// In the order of their addresses.
    pub gone: Vec<Arc<T>>,
    pub new: Vec<Arc<T>>,
}

impl<T> Seen<T> {
    pub fn update<'a>(&mut self, now: impl Iterator<Item = &'a Arc<T>>) -> Difference<T>
    where
        T: 'a,
    {
        let (mut stays, mut new) = (vec![false; self.0.len()], Vec::new());
        for object in now {
            match self.0.binary_search_by_key(&Arc::as_ptr(object), Arc::as_ptr) {
                Ok(at) => stays[at] = true,
                Err(_) => new.push(object.clone()),
            }
        }
        let mut stays = stays.into_iter();
        let gone = self.0.extract_if(.., |_| stays.next() == Some(false)).collect();
        self.0.extend(new.iter().cloned());
        self.0.sort_by_key(Arc::as_ptr);
        Difference { gone, new }
    }
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_replaced_is_told() {
        let ([a, b, c], mut seen) = (["a", "b", "c"].map(Arc::new), Seen::default());
        assert_eq!(seen.update([&a, &b].into_iter()).new.len(), 2);
        let Difference { gone, new } = seen.update([&c, &a].into_iter());
        assert_eq!((gone, new), (vec![b], vec![c]));
    }
}
