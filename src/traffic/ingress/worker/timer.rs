//! One deadline for a connection, which moves with every request and every piece of a body.
//!
//! Moving it later only stores a time. The runtime's timer stays where it was, and is set anew when it rings early.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

pub struct Timer {
    deadline: Cell<Instant>,
    /// The deadline never moves past this.
    end: Cell<Option<Instant>>,
    /// Made when something first has to wait.
    alarm: RefCell<Option<Pin<Box<Sleep>>>>,
}

pin_project_lite::pin_project! {
    /// An `async fn` would hold its work twice, and copy it, in every connection's task.
    pub struct Guarded<'a, F> {
        timer: &'a Timer,
        sooner: Option<Instant>,
        #[pin]
        work: F,
    }
}

impl<F: Future> Future for Guarded<'_, F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.work.poll(cx) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => this.timer.poll_passed(this.timer.deadline(*this.sooner), cx).map(|()| None),
        }
    }
}

impl Timer {
    pub fn new(limit: Duration) -> Self {
        Self { deadline: Cell::new(Instant::now() + limit), end: Cell::new(None), alarm: RefCell::new(None) }
    }

    pub fn allow(&self, limit: Duration) {
        self.deadline.set(Instant::now() + limit);
    }

    pub fn allow_at_least(&self, limit: Duration) {
        self.deadline.set(self.deadline.get().max(Instant::now() + limit));
    }

    pub fn end_by(&self, end: Option<std::time::Instant>) {
        self.end.set(end.map(Instant::from_std));
    }

    pub fn has_passed(&self) -> bool {
        self.deadline(None) <= Instant::now()
    }

    /// `None` if the deadline passes first.
    pub fn guard<F: Future>(&self, work: F) -> Guarded<'_, F> {
        self.guard_until(None, work)
    }

    /// `None` at `sooner` too.
    pub fn guard_until<F: Future>(&self, sooner: Option<std::time::Instant>, work: F) -> Guarded<'_, F> {
        Guarded { timer: self, sooner: sooner.map(Instant::from_std), work }
    }

    fn deadline(&self, sooner: Option<Instant>) -> Instant {
        self.end.get().into_iter().chain(sooner).fold(self.deadline.get(), Instant::min)
    }

    fn poll_passed(&self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let mut alarm = self.alarm.borrow_mut();
        let alarm = alarm.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < alarm.deadline() {
            alarm.as_mut().reset(deadline);
        }
        loop {
            ready!(alarm.as_mut().poll(cx));
            if alarm.deadline() >= deadline {
                return Poll::Ready(());
            }
            alarm.as_mut().reset(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_deadline_moves_both_ways() {
        let (timer, start) = (Timer::new(Duration::from_secs(10)), Instant::now());
        let work = async {
            for limit in [10, 60, 2] {
                tokio::time::sleep(Duration::from_secs(8)).await;
                timer.allow(Duration::from_secs(limit));
            }
            std::future::pending::<()>().await
        };
        assert_eq!((timer.guard(work).await, start.elapsed().as_secs()), (None, 26));
    }
}
