//! One stream's deadline. Progress on any stream also keeps its client's connection from being idle.

use std::rc::Rc;
use std::time::Duration;

use super::call::Call;
use super::timer::Timer;

pub struct Pulse {
    pub timer: Timer,
    limit: Duration,
    /// With how long it may be idle.
    connection: Option<(Rc<Timer>, Duration)>,
}

impl Pulse {
    pub fn new(call: &Call, connection: Option<Rc<Timer>>) -> Rc<Self> {
        let (limit, idle) = (call.route.timeout, call.worker.settings.idle_timeout);
        let pulse = Self { timer: Timer::new(limit), limit, connection: connection.map(|timer| (timer, idle)) };
        pulse.beat();
        pulse.into()
    }

    /// For each attempt.
    pub fn begin(&self, call: &Call) {
        self.timer.end_by(call.deadline());
        self.beat();
    }

    pub fn beat(&self) {
        self.timer.allow(self.limit);
        if let Some((timer, idle)) = &self.connection {
            timer.allow_at_least(self.limit + *idle);
        }
    }
}
