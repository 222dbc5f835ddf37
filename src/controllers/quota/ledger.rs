//! What each binding has been charged, in the namespaces that have a quota. The others cost nothing here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{BINDINGS, FEDERATED_QUOTAS, WORKS};
use flotilla_plan::quota::{Budget, Charge};
use flotilla_store::{Cache, Observer};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type ByWork = HashMap<ObjectKey, Charge>;

/// Observers registered after it find each change already in it.
pub struct Ledger {
    cache: Cache,
    /// By namespace. Each is opened when it is first needed.
    accounts: Arc<Mutex<HashMap<Arc<str>, Account>>>,
    /// What overrides add, by namespace and Work. Few Works have any, so all are kept.
    added: Arc<Mutex<BTreeMap<Arc<str>, ByWork>>>,
    _observer: Observer,
}

#[derive(Default)]
struct Account {
    charges: HashMap<Arc<str>, Charge>,
    sum: Charge,
    waiting: HashSet<ObjectKey>,
    /// Whether a binding has given something back since those that wait were last told.
    is_relieved: bool,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Ledger {
    pub fn new(cache: &Cache) -> Self {
        let accounts = Arc::<Mutex<HashMap<Arc<str>, Account>>>::default();
        let added = Arc::<Mutex<BTreeMap<_, HashMap<_, _>>>>::default();
        let (kept, noted, seen) = (accounts.clone(), added.clone(), cache.clone());
        let _observer = cache.observe_from(&[WORKS], move |change| {
            let key = change.key();
            if key.collection == BINDINGS {
                kept.lock().entry(key.namespace.clone()).and_modify(|it| it.set(key, change.new.as_deref()));
            } else if key.collection == WORKS {
                let [old, new] = [&change.old, &change.new].map(|work| work.as_deref().and_then(Charge::added_to));
                let work = change.new.as_deref().or(change.old.as_deref()).filter(|_| old != new);
                let Some(binding) = work.and_then(crate::links::binding_of) else { return };
                let mut all = noted.lock();
                let own = all.entry(binding.namespace.clone()).or_default();
                _ = if let Some(new) = new { own.insert(key.clone(), new) } else { own.remove(key) };
                all.retain(|_, own| !own.is_empty());
                drop(all);
                kept.lock().entry(binding.namespace).and_modify(|it| it.is_relieved |= old.is_some());
            } else if key.collection == FEDERATED_QUOTAS && !has_quota(&seen, &key.namespace) {
                kept.lock().remove(&key.namespace);
            }
        });
        Self { cache: cache.clone(), accounts, added, _observer }
    }

    /// `None` if the namespace has no quota.
    pub fn budget(&self, namespace: &str) -> Option<Budget> {
        let mut used = self.with_account(namespace, |account| account.sum.clone())?;
        self.added.lock().get(namespace).into_iter().flat_map(HashMap::values).for_each(|more| used.add(more, 1));
        let all = self.cache.snapshot(&FEDERATED_QUOTAS);
        Some(Budget { quotas: all.range(Some(namespace), None).filter_map(|it| it.parse().ok()).collect(), used })
    }

    /// The same for a binding's turn. It counts as waiting from before the look, so that no relief can slip by.
    pub fn budget_for(&self, binding: &ObjectKey) -> Option<Budget> {
        self.with_account(&binding.namespace, |account| account.waiting.insert(binding.clone()))?;
        self.budget(&binding.namespace)
    }

    pub fn stop_waiting(&self, binding: &ObjectKey) {
        self.accounts.lock().entry(binding.namespace.clone()).and_modify(|it| _ = it.waiting.remove(binding));
    }

    /// Those that wait, if there may be room for them now.
    pub fn take_relieved(&self, namespace: &str) -> Vec<ObjectKey> {
        let mut accounts = self.accounts.lock();
        let Some(account) = accounts.get_mut(namespace).filter(|it| it.is_relieved) else { return Vec::new() };
        account.is_relieved = false;
        account.waiting.iter().cloned().collect()
    }

    /// To be held from reading a budget until what was taken of it is stored.
    pub async fn turn(&self, namespace: &str) -> Option<OwnedMutexGuard<()>> {
        Some(self.with_account(namespace, |account| account.turn.clone())?.lock_owned().await)
    }

    fn with_account<T>(&self, namespace: &str, read: impl FnOnce(&mut Account) -> T) -> Option<T> {
        if !has_quota(&self.cache, namespace) {
            return None;
        }
        let open = || {
            let (mut account, all) = (Account::default(), self.cache.snapshot(&BINDINGS));
            all.range(Some(namespace), None).for_each(|binding| account.set(&binding.key, Some(binding)));
            account
        };
        Some(read(self.accounts.lock().entry(namespace.into()).or_insert_with(open)))
    }
}

impl Account {
    fn set(&mut self, key: &ObjectKey, binding: Option<&Object>) {
        let new = binding.and_then(|binding| binding.parse().ok()).map(|binding| Charge::held_by(&binding));
        let old = match &new {
            Some(new) => self.charges.insert(key.name.clone(), new.clone()),
            None => {
                self.waiting.remove(key);
                self.charges.remove(&key.name)
            }
        };
        let [old, new] = [old, new].map(Option::unwrap_or_default);
        self.is_relieved |= old.exceeds(&new);
        self.sum.add(&old, -1);
        self.sum.add(&new, 1);
    }
}

pub fn has_quota(cache: &Cache, namespace: &str) -> bool {
    !namespace.is_empty() && cache.snapshot(&FEDERATED_QUOTAS).range(Some(namespace), None).next().is_some()
}
