//! Which of a cluster's copies use, or are reached through, which others, whatever policies sent them.
//!
//! A copy keeps another if a chain of ties leads to it from one of a higher [`Role`], or if it names it and is not
//! itself kept by it. So no two wait for each other.

mod profile;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use flotilla_api::selector::LabelSelector;

pub use self::profile::Profile;
use self::profile::{Link, Tie, pods_key};
use crate::Role;

/// Why a copy is to go, which decides who may keep it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Move,
    /// Its template is gone. Only a copy that the hub can no longer bring in line with that keeps it.
    Deletion,
}

/// What is known of a copy beyond its Work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lag {
    /// Its template has changed since its Work was written.
    pub is_outdated: bool,
    /// Its namespace is being deleted around it.
    pub is_cut_off: bool,
}

type Index = HashMap<String, BTreeSet<Arc<str>>>;

/// The Works of one cluster, by name.
#[derive(Clone, Default)]
pub struct Usage {
    profiles: HashMap<Arc<str>, Profile>,
    wanted_by: Index,
    offered_by: Index,
    protected: usize,
}

impl Usage {
    pub fn set(&mut self, name: &str, profile: Option<Profile>) {
        if let Some(old) = self.profiles.remove(name) {
            self.protected -= usize::from(old.is_protected);
            for (index, links) in [(&mut self.wanted_by, &old.wants), (&mut self.offered_by, &old.offers)] {
                for Link { key, .. } in links {
                    if index.get_mut(key).is_some_and(|names| names.remove(name) && names.is_empty()) {
                        index.remove(key);
                    }
                }
            }
        }
        let Some(new) = profile else { return };
        let name: Arc<str> = name.into();
        self.protected += usize::from(new.is_protected);
        for (index, links) in [(&mut self.wanted_by, &new.wants), (&mut self.offered_by, &new.offers)] {
            for Link { key, .. } in links {
                index.entry(key.clone()).or_default().insert(name.clone());
            }
        }
        self.profiles.insert(name, new);
    }

    pub fn title(&self, name: &str) -> Option<&str> {
        self.profiles.get(name).map(|profile| profile.title.as_str())
    }

    /// The Works by which `name` is kept, from its user down. It may go once any of them has changed.
    pub fn keepers(&self, name: &str, cause: Cause, lag: impl Fn(&str) -> Lag) -> Option<Vec<&str>> {
        let (name, own) = self.profiles.get_key_value(name)?;
        let outranks = |user: &str| self.profiles[user].role > own.role;
        if cause == Cause::Move {
            return self.search(name, |_| true, outranks).or_else(|| self.named_by_a_peer(name));
        }
        let is_behind = |user: &str| {
            let profile = &self.profiles[user];
            outranks(user) && profile.is_reported && (profile.is_behind || lag(user).is_outdated)
        };
        let is_cut_off = |user: &str| outranks(user) && self.profiles[user].is_protected && lag(user).is_cut_off;
        self.search(name, |tie| tie != Tie::Reaches, is_behind)
            .or_else(|| (self.protected > 0).then(|| self.search(name, |_| true, is_cut_off))?)
    }

    /// All that `name` needs, directly or not, but for namespaces and CRDs: agents look after those.
    pub fn needed_by(&self, name: &str) -> BTreeSet<&str> {
        let Some((name, _)) = self.profiles.get_key_value(name) else { return BTreeSet::new() };
        let (mut found, mut next) = (BTreeSet::from([&**name]), vec![&**name]);
        let mut expanded = HashSet::new();
        while let Some(user) = next.pop().map(|user| &self.profiles[user]) {
            for want in user.wants.iter().filter(|want| !want.is_shared() || expanded.insert(&want.key)) {
                let offered = self.offered_by.get(&want.key).into_iter().flatten().map(|name| &**name);
                let used = offered.filter(|used| user.meets(want, &self.profiles[*used]));
                next.extend(used.filter(|used| found.insert(used)));
            }
        }
        found.retain(|used| **used != **name && !self.profiles[*used].is_container);
        found
    }

    /// The Works whose pods in `namespace` a selector matches.
    pub fn selected(&self, namespace: &str, selector: &LabelSelector) -> impl Iterator<Item = &str> {
        let candidates = self.wanted_by.get(&pods_key(namespace, selector)).into_iter().flatten();
        candidates.map(|name| &**name).filter(|name| selector.matches(&self.profiles[*name].pod_labels))
    }

    fn named_by_a_peer<'a>(&'a self, name: &'a str) -> Option<Vec<&'a str>> {
        let mut users =
            self.users(name, |offer| offer.tie == Tie::Names).filter(|(user, tie)| *tie == Tie::Names && *user != name);
        let is_mutual = |user: &'a str| self.search(user, |_| true, |other| other == name).is_some();
        let is_peer = |user: &str| self.profiles[user].role == self.profiles[name].role;
        users.find(|(user, _)| is_peer(user) && !is_mutual(user)).map(|(user, _)| vec![user])
    }

    /// The shortest chain of ties to `name` from a Work that `is_root`.
    fn search<'a>(
        &'a self,
        name: &'a str,
        follows: impl Fn(Tie) -> bool,
        is_root: impl Fn(&str) -> bool,
    ) -> Option<Vec<&'a str>> {
        let (mut seen, mut next) = (HashSet::from([name]), VecDeque::from([(name, Vec::new())]));
        let mut expanded = HashSet::new();
        while let Some((used, below)) = next.pop_front() {
            let is_new = |offer: &'a Link| follows(offer.tie) && (!offer.is_shared() || expanded.insert(&offer.key));
            for (user, _) in self.users(used, is_new).filter(|(user, tie)| follows(*tie) && seen.insert(user)) {
                let chain = [&[user], &below[..]].concat();
                if is_root(user) {
                    return Some(chain);
                }
                // Nothing keeps a copy that runs pods, so no chain leads through one.
                if self.profiles[user].role != Role::Pods {
                    next.push_back((user, chain));
                }
            }
        }
        None
    }

    /// Last names first: they tend to leave last, and so to be waited for only once.
    fn users<'a>(
        &'a self,
        name: &'a str,
        mut by: impl FnMut(&'a Link) -> bool,
    ) -> impl Iterator<Item = (&'a str, Tie)> {
        let used = &self.profiles[name];
        used.offers.iter().filter(move |offer| by(offer)).flat_map(move |offer| {
            let users = self.wanted_by.get(&offer.key).into_iter().flat_map(|names| names.iter().rev());
            users.filter_map(move |name| {
                let user = &self.profiles[name];
                let want = user.wants.iter().find(|want| want.key == offer.key && user.meets(want, used))?;
                Some((&**name, want.tie.max(offer.tie)))
            })
        })
    }
}
