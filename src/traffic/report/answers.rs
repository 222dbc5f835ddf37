//! From what a front door sees, and what the hub asks, to a report. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use flotilla_api::karmada::front_door::{Counts, Flow, Question, Report, Routed, Topic};

use super::Sighting;

#[derive(Default)]
pub struct Answers {
    /// By the id of a question that is still asked.
    tallies: HashMap<String, Tally>,
}

struct Tally {
    last_read: Counts,
    since_asked: Counts,
}

impl Answers {
    pub fn report<S: Sighting>(&mut self, sightings: &[S], questions: &[Question]) -> Report {
        let service_of = |[namespace, service, _]: [_; 3]| (namespace, service);
        let in_use = sightings.iter().filter(|it| it.is_listed() || it.has_requests_in_flight());
        let mut report = Report { routed: Routed::of(in_use.map(|it| service_of(it.place()))), ..Report::default() };

        let mut asked: HashMap<_, Vec<&S>> =
            questions.iter().map(|it| ((&*it.namespace, &*it.service), Vec::new())).collect();
        for sighting in sightings {
            if let Some(own) = asked.get_mut(&service_of(sighting.place())) {
                own.push(sighting);
            }
        }
        let mut earlier = std::mem::take(&mut self.tallies);
        for question in questions {
            let all = asked[&(&*question.namespace, &*question.service)].iter().copied();
            let (there, elsewhere): (Vec<&S>, Vec<&S>) = all.partition(|it| it.place()[2] == question.cluster);
            let id = question.id();
            match question.topic {
                // Of a Service that it has nothing to do with, `routed` says all.
                Topic::Flow if there.is_empty() && elsewhere.is_empty() => {}
                Topic::Flow => drop(report.flows.insert(id, flow(&there, question.pods.as_ref(), &elsewhere))),
                Topic::Counts { slow_after_milliseconds } => {
                    let read = there.iter().fold(Counts::default(), |sum, it| sum + it.counts(slow_after_milliseconds));
                    let since_asked = earlier.remove(&id).map_or_else(Counts::default, |tally| tally.up_to(read));
                    self.tallies.insert(id.clone(), Tally { last_read: read, since_asked });
                    report.counts.insert(id, since_asked);
                }
            }
        }
        report
    }
}

fn flow<S: Sighting>(there: &[&S], pods: Option<&BTreeSet<IpAddr>>, elsewhere: &[&S]) -> Flow {
    let lists = |sightings: &[&S]| sightings.iter().any(|it| it.is_listed());
    // What is listed is read first, so that all that began under a listing that has ended shows as in flight.
    let (is_listed, lists_neighbours, is_busy) = match pods {
        None => (lists(there), false, there.iter().any(|it| it.has_requests_in_flight())),
        Some(pods) => {
            let listed = Vec::from_iter(there.iter().flat_map(|it| it.listed_addresses()));
            let is_busy = there.iter().flat_map(|it| it.busy_addresses()).any(|ip| pods.contains(&ip));
            (listed.iter().any(|ip| pods.contains(ip)), listed.iter().any(|ip| !pods.contains(ip)), is_busy)
        }
    };
    match is_listed {
        true if lists_neighbours || lists(elsewhere) => Flow::Sending,
        true => Flow::Alone,
        false if is_busy => Flow::Ending,
        false => Flow::Ended,
    }
}

impl Tally {
    /// A meter that has gone back was dropped, and has begun again.
    fn up_to(&self, read: Counts) -> Counts {
        let before = if read.requests < self.last_read.requests { Counts::default() } else { self.last_read };
        let growth = Counts {
            requests: read.requests - before.requests,
            failures: read.failures.saturating_sub(before.failures),
            slow: read.slow.saturating_sub(before.slow),
        };
        self.since_asked + growth
    }
}

/// Whether the hub should hear of a report before the next renewal. A count must have grown by a tenth, so a long soak
/// writes ever less often, and the first failure is told at once.
pub fn is_news(old: &Report, new: &Report) -> bool {
    let has_grown = |(id, new): (&String, &Counts)| {
        let old = old.counts.get(id).copied().unwrap_or_default();
        let pairs = [(old.requests, new.requests), (old.failures, new.failures), (old.slow, new.slow)];
        pairs.into_iter().any(|(old, new)| new > old + old / 10)
    };
    old.routed != new.routed || old.flows != new.flows || new.counts.iter().any(has_grown)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the Service `shop/web`: its cluster, whether that is listed, and its requests in flight and in all. It lists
    /// the pods 1 and 2, and the number in flight is also that of the pod that has them.
    struct Seen(&'static str, bool, u64, u64);

    impl Sighting for Seen {
        fn place(&self) -> [&str; 3] {
            ["shop", "web", self.0]
        }

        fn is_listed(&self) -> bool {
            self.1
        }

        fn has_requests_in_flight(&self) -> bool {
            self.2 > 0
        }

        fn listed_addresses(&self) -> Vec<IpAddr> {
            [1, 2].into_iter().filter(|_| self.1).map(pod).collect()
        }

        fn busy_addresses(&self) -> Vec<IpAddr> {
            vec![pod(self.2 as u8)]
        }

        fn counts(&self, _: Option<u32>) -> Counts {
            Counts { requests: self.3, failures: self.3 / 10, slow: 0 }
        }
    }

    fn pod(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    fn about_east(round: &str, topic: Topic) -> [Question; 1] {
        [Question {
            namespace: "shop".into(),
            service: "web".into(),
            cluster: "east".into(),
            round: round.into(),
            topic,
            pods: None,
        }]
    }

    #[test]
    fn a_flow_has_ended_only_when_nothing_is_sent_and_nothing_is_in_flight() {
        for (seen, expected) in [
            (vec![Seen("east", true, 0, 0), Seen("west", true, 0, 0)], Some(Flow::Sending)),
            (vec![Seen("east", true, 0, 0), Seen("west", false, 1, 0)], Some(Flow::Alone)),
            (vec![Seen("east", false, 1, 0)], Some(Flow::Ending)),
            (vec![Seen("east", false, 0, 0), Seen("west", true, 1, 0)], Some(Flow::Ended)),
            (vec![Seen("west", true, 1, 0)], Some(Flow::Ended)),
            (vec![], None),
        ] {
            let report = Answers::default().report(&seen, &about_east("1", Topic::Flow));
            assert_eq!(report.flows.values().next().copied(), expected);
            assert_eq!(report.routed.contains("shop", "web"), expected.is_some());
        }
    }

    #[test]
    fn a_question_about_some_pods_passes_over_the_requests_of_their_neighbours() {
        for (pods, busy, expected) in [
            (vec![1], 0, Flow::Sending),
            (vec![1, 2], 0, Flow::Alone),
            (vec![3], 3, Flow::Ending),
            (vec![3], 2, Flow::Ended),
        ] {
            let [question] = about_east("1", Topic::Flow);
            let question = Question { pods: Some(pods.into_iter().map(pod).collect()), ..question };
            let report = Answers::default().report(&[Seen("east", true, busy, 0)], &[question]);
            assert_eq!(report.flows.values().next(), Some(&expected));
        }
    }

    #[test]
    fn only_requests_since_the_question_count_and_small_growth_is_no_news() {
        let (mut answers, mut last) = (Answers::default(), Report::default());
        for (round, east, expected, news) in [
            ("1", 5000, (0, 0), false),
            ("1", 6000, (1000, 100), true),
            ("1", 6100, (1100, 110), false),
            ("1", 200, (1300, 130), true),
            ("2", 300, (0, 0), false),
            ("2", 301, (1, 0), true),
        ] {
            let questions = about_east(round, Topic::Counts { slow_after_milliseconds: None });
            let report = answers.report(&[Seen("east", true, 0, east), Seen("west", true, 0, 7 * east)], &questions);
            let counts = report.counts[&questions[0].id()];
            last.routed = report.routed.clone();
            assert_eq!(((counts.requests, counts.failures), is_news(&last, &report)), (expected, news), "{east}");
            last = report;
        }
    }
}
