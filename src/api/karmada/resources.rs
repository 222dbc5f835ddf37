//! Amounts of resources, as the API writes them and as whole numbers to compute with. Sums saturate.

use std::collections::BTreeMap;

use crate::quantity::Quantity;

pub type ResourceList = BTreeMap<String, Quantity>;

/// CPU in thousandths and the rest in whole units. The three that every pod has need no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    common: [i64; 3],
    other: BTreeMap<Box<str>, i64>,
}

const COMMON: [&str; 3] = ["cpu", "memory", "pods"];

impl Amounts {
    /// What one pod with these requests takes, its slot on the node included.
    pub fn of_pod(requests: &ResourceList) -> Self {
        let mut amounts = Self::default();
        for (name, quantity) in requests.iter().filter(|(_, quantity)| **quantity > Quantity::default()) {
            *amounts.slot(name) = Self::scale(name, *quantity);
        }
        *amounts.slot("pods") = 1;
        amounts
    }

    pub fn get(&self, name: &str) -> i64 {
        match COMMON.iter().position(|common| *common == name) {
            Some(index) => self.common[index],
            None => self.other.get(name).copied().unwrap_or(0),
        }
    }

    /// A quantity in the unit that its resource is counted in.
    pub fn scale(name: &str, quantity: Quantity) -> i64 {
        if name == "cpu" { quantity.millis() } else { quantity.whole() }
    }

    /// Adds `other` that many times. A negative count takes it away.
    pub fn add(&mut self, other: &Self, times: i64) {
        let add = |sum: &mut i64, amount: i64| *sum = sum.saturating_add(amount.saturating_mul(times));
        for (sum, amount) in self.common.iter_mut().zip(other.common) {
            add(sum, amount);
        }
        for (name, amount) in &other.other {
            add(self.slot(name), *amount);
        }
    }

    /// How many times `each` fits in this. A resource that is missing here counts as none.
    pub fn holds(&self, each: &Self) -> u32 {
        self.holds_beside([], each)
    }

    /// How many times `each` fits in what `taken` leaves of this.
    pub fn holds_beside<const N: usize>(&self, taken: [&Self; N], each: &Self) -> u32 {
        let free =
            |of: &dyn Fn(&Self) -> i64| taken.iter().fold(of(self), |free, taken| free.saturating_sub(of(taken)));
        let common = (0..COMMON.len()).map(|index| (free(&|amounts| amounts.common[index]), each.common[index]));
        let other = each.other.iter().map(|(name, amount)| (free(&|amounts| amounts.get(name)), *amount));
        let fits = common.chain(other).filter(|(_, each)| *each > 0).map(|(free, each)| free.max(0) / each);
        fits.fold(i32::MAX.into(), i64::min) as u32
    }

    /// The amounts that are not zero.
    fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let other = self.other.iter().map(|(name, amount)| (&**name, *amount));
        COMMON.into_iter().zip(self.common).chain(other).filter(|(_, amount)| *amount != 0)
    }

    fn slot(&mut self, name: &str) -> &mut i64 {
        match COMMON.iter().position(|common| *common == name) {
            Some(index) => &mut self.common[index],
            None => self.other.entry(name.into()).or_default(),
        }
    }
}

impl From<&ResourceList> for Amounts {
    fn from(list: &ResourceList) -> Self {
        let mut amounts = Self::default();
        list.iter().for_each(|(name, quantity)| *amounts.slot(name) = Self::scale(name, *quantity));
        amounts
    }
}

impl From<&Amounts> for ResourceList {
    fn from(amounts: &Amounts) -> Self {
        let quantity = |name: &str, amount: i128| match name {
            "cpu" => Quantity::from_millis(amount),
            "memory" | "ephemeral-storage" => Quantity::from_millis(amount * 1000).in_binary(),
            _ => Quantity::from_millis(amount * 1000),
        };
        amounts.iter().map(|(name, amount)| (name.to_owned(), quantity(name, amount.into()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn list(value: Value) -> ResourceList {
        from_value(value).unwrap()
    }

    #[test]
    fn the_scarcest_resource_decides_how_many_pods_fit() {
        let free = Amounts::from(&list(json!({"cpu": "2", "memory": "4Gi", "pods": "10", "a.io/gpu": "3"})));
        for (requests, fit) in [
            (json!({}), 10),
            (json!({"cpu": "300m"}), 6),
            (json!({"cpu": "300m", "memory": "1Gi"}), 4),
            (json!({"a.io/gpu": "2"}), 1),
            (json!({"b.io/gpu": "1"}), 0),
            (json!({"b.io/gpu": "0", "cpu": "-1"}), 10),
            (json!({"memory": "8Ei"}), 0),
        ] {
            assert_eq!(free.holds(&Amounts::of_pod(&list(requests.clone()))), fit, "{requests}");
        }
    }
}
