//! Rate limits for each client of one object, shared by the workers.
//!
//! A client's debt is the time until it would have been allowed all that it has had (GCRA), so nothing needs refilling.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use flotilla_api::traffic::rules::Limits;
use parking_lot::Mutex;

/// Beyond this, newcomers are not limited. Refusing them would let a crowd of addresses lock everyone else out.
const MAX_CLIENTS: usize = 50_000;

#[derive(Default)]
pub struct Limiter(Mutex<HashMap<IpAddr, Account>>);

struct Account {
    /// When it will owe nothing under the limit for a second, and for a minute.
    settled: [Instant; 2],
    in_flight: u32,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// With the key to [`Limiter::leave`] by, if it is counted.
    Enter(Option<IpAddr>),
    Wait(Duration),
    Crowded,
}

impl Limiter {
    pub fn enter(&self, limits: &Limits, client: IpAddr, now: Instant) -> Verdict {
        if limits.exempt.iter().any(|network| network.contains(&client)) {
            return Verdict::Enter(None);
        }
        // One subscriber has a whole /64.
        let key = match client {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        };
        let mut accounts = self.0.lock();
        if accounts.len() >= MAX_CLIENTS && !accounts.contains_key(&key) {
            return Verdict::Enter(None);
        }
        let account = accounts.entry(key).or_insert(Account { settled: [now; 2], in_flight: 0 });
        if limits.concurrent > 0 && account.in_flight >= limits.concurrent {
            return Verdict::Crowded;
        }
        let mut settled = account.settled;
        for (settled, (rate, seconds)) in settled.iter_mut().zip([(limits.per_second, 1), (limits.per_minute, 60)]) {
            let period = Duration::from_secs(seconds);
            let Some(price) = period.checked_div(rate) else { continue };
            let (debt, credit) = (settled.saturating_duration_since(now), period * limits.burst);
            if debt > credit {
                return Verdict::Wait(debt - credit);
            }
            *settled = now + debt + price;
        }
        account.settled = settled;
        account.in_flight += 1;
        Verdict::Enter(Some(key))
    }

    pub fn leave(&self, key: IpAddr) {
        self.0.lock().entry(key).and_modify(|account| account.in_flight -= 1);
    }

    pub fn forget_settled(&self, now: Instant) {
        let mut accounts = self.0.lock();
        accounts.retain(|_, account| account.in_flight > 0 || account.settled.iter().any(|time| *time > now));
        if accounts.is_empty() {
            accounts.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_its_burst_and_then_its_rate() {
        let (limiter, start) = (Limiter::default(), Instant::now());
        let exempt = vec!["192.0.2.9/32".parse().unwrap()];
        let limits = Limits { per_second: 10, burst: 2, exempt, ..Limits::default() };
        let passed = |client: &str, millis| {
            let enter = |_: &_| limiter.enter(&limits, client.parse().unwrap(), start + Duration::from_millis(millis));
            (0..100).filter(|it| matches!(enter(it), Verdict::Enter(_))).count()
        };
        assert_eq!([0, 500, 60_000].map(|millis| passed("192.0.2.1", millis)), [21, 5, 21]);
        let others = ["192.0.2.2", "192.0.2.9", "2001:db8::1", "2001:db8::2"];
        assert_eq!(others.map(|client| passed(client, 0)), [21, 100, 21, 0]);
    }

    #[test]
    fn a_place_is_free_again_when_its_request_ends() {
        let (limiter, client, now) = (Limiter::default(), [192, 0, 2, 1].into(), Instant::now());
        let enter = || limiter.enter(&Limits { concurrent: 1, ..Limits::default() }, client, now);
        assert_eq!([enter(), enter()], [Verdict::Enter(Some(client)), Verdict::Crowded]);
        limiter.forget_settled(now);
        limiter.leave(client);
        assert_eq!(enter(), Verdict::Enter(Some(client)));
    }
}
