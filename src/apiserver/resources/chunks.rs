//! Cuts a streamed reply into chunks, which are made only when they are asked for.
//!
//! Small parts are copied together, and a large one is passed on as it is. So a reader that stalls holds few bytes of its
//! own, whatever the size of the objects.

use std::collections::VecDeque;

use bytes::Bytes;

pub(super) struct Chunks {
    size: usize,
    open: Vec<u8>,
    closed: VecDeque<Bytes>,
}

impl Chunks {
    pub fn new(size: usize) -> Self {
        Self { size, open: Vec::new(), closed: VecDeque::new() }
    }

    /// The next chunk, for which `fill` is called until it has no more to add. About `coming` bytes are left to add.
    pub fn next(&mut self, coming: usize, mut fill: impl FnMut(&mut Self) -> bool) -> Option<Bytes> {
        if self.closed.is_empty() {
            self.open.reserve_exact(coming.min(self.size.saturating_sub(self.open.len())));
        }
        while self.closed.is_empty() {
            if !fill(self) {
                self.close();
                break;
            }
        }
        self.closed.pop_front()
    }

    pub fn add_text(&mut self, text: &str) {
        self.copy(text.as_bytes());
    }

    pub fn add(&mut self, part: &Bytes) {
        if part.len() < self.size / 2 {
            return self.copy(part);
        }
        self.close();
        self.closed.push_back(part.clone());
    }

    fn copy(&mut self, part: &[u8]) {
        if self.open.len() + part.len() > self.size {
            self.close();
        }
        self.open.extend_from_slice(part);
    }

    fn close(&mut self) {
        let chunk = std::mem::take(&mut self.open);
        // A copy, lest a few bytes before a large part keep a whole buffer alive.
        let chunk = if chunk.len() < chunk.capacity() / 2 { Bytes::copy_from_slice(&chunk) } else { chunk.into() };
        self.closed.extend(Some(chunk).filter(|chunk| !chunk.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_byte_comes_out_in_order_and_no_copy_is_larger_than_a_chunk(sizes in prop::collection::vec(0..200usize, 0..40)) {
            let parts = Vec::from_iter(sizes.iter().zip(0u8..).map(|(size, byte)| Bytes::from(vec![byte; *size])));
            let (mut chunks, mut rest) = (Chunks::new(100), parts.iter());
            let next = || chunks.next(usize::MAX, |chunks| rest.next().map(|part| chunks.add(part)).is_some());
            let made = Vec::from_iter(std::iter::from_fn(next));
            prop_assert_eq!(made.concat(), parts.concat());
            for chunk in made {
                prop_assert!((1..=100).contains(&chunk.len()) || parts.iter().any(|part| part.as_ptr() == chunk.as_ptr()));
            }
        }
    }
}
