//! Kubernetes quantities such as `250m`, `1.5Gi` and `12e6`: exact to a billionth, and printed in canonical form.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNIT: i128 = 1_000_000_000;
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 upwards, a thousand apart.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// Compares by amount: `1Ki` equals `1024`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

impl Quantity {
    pub fn from_millis(millis: i128) -> Self {
        Self { nanos: millis.saturating_mul(UNIT / 1000), notation: Notation::Decimal }
    }

    /// The same amount, printed with `Ki`, `Mi` and so on where that is exact.
    pub fn in_binary(self) -> Self {
        Self { notation: Notation::Binary, ..self }
    }

    /// In thousandths, rounded away from zero, and capped at the ends of `i64`.
    pub fn millis(self) -> i64 {
        self.scaled(UNIT / 1000)
    }

    /// In whole units, rounded away from zero, and capped at the ends of `i64`.
    pub fn whole(self) -> i64 {
        self.scaled(UNIT)
    }

    /// `None` if it has a fraction, or is beyond `i64`.
    pub fn as_integer(self) -> Option<i64> {
        i64::try_from(self.nanos / UNIT).ok().filter(|_| self.nanos % UNIT == 0)
    }

    pub fn times(self, count: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(count.into()), ..self }
    }

    pub fn as_float(self) -> f64 {
        self.nanos as f64 / UNIT as f64
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    fn scaled(self, step: i128) -> i64 {
        let size = i64::try_from(self.nanos.unsigned_abs().div_ceil(step.unsigned_abs())).unwrap_or(i64::MAX);
        if self.is_negative() { -size } else { size }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number of at most 10^29 with an optional suffix, such as 250m, 2 or 1.5Gi")]
pub struct BadQuantity(String);

impl FromStr for Quantity {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        parse(text).ok_or_else(|| BadQuantity(text.chars().take(64).collect()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let digits = whole.chars().chain(fraction.chars());
    let mantissa =
        digits.into_iter().try_fold(0i128, |sum, c| sum.checked_mul(10)?.checked_add(c.to_digit(10)?.into()))?;

    let (notation, factor, exponent) = if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        (Notation::Decimal, 1, step as i64 * 3 - 9)
    } else if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        (Notation::Binary, 1i128 << (10 * step), 0)
    } else {
        (Notation::Exponent, 1, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?))
    };
    let shift = exponent + 9 - fraction.len() as i64;
    let power = u32::try_from(shift.abs()).ok().and_then(|shift| 10i128.checked_pow(shift));
    let mut nanos = match (mantissa.checked_mul(factor)?, power) {
        (0, _) => 0,
        (size, power) if shift >= 0 => size.checked_mul(power?)?,
        // What is finer than a billionth rounds up, so that a request never becomes zero.
        (size, Some(power)) => (size - 1) / power + 1,
        (_, None) => 1,
    };
    if notation == Notation::Binary {
        nanos = nanos.min(i128::from(i64::MAX) * UNIT);
    }
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        // Without a binary suffix it would be read back as decimal, so it is printed that way at once.
        if self.notation == Notation::Binary && self.nanos % (1024 * UNIT) == 0 {
            let (number, step) = reduce(self.nanos / UNIT, 1024, BINARY.len());
            return write!(f, "{number}{}", BINARY[step]);
        }
        if self.notation != Notation::Exponent {
            let (number, step) = reduce(self.nanos, 1000, DECIMAL.len());
            return write!(f, "{number}{}", DECIMAL[step]);
        }
        match reduce(self.nanos, 1000, usize::MAX) {
            (number, 3) => write!(f, "{number}"),
            (number, step) => write!(f, "{number}e{}", step as i64 * 3 - 9),
        }
    }
}

/// Divides by `base` as often as is exact, but fewer than `steps` times.
fn reduce(mut number: i128, base: i128, steps: usize) -> (i128, usize) {
    let mut step = 0;
    while number % base == 0 && step + 1 < steps {
        (number, step) = (number / base, step + 1);
    }
    (number, step)
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.nanos == 0 { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos), notation }
    }
}

impl std::ops::Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { nanos: self.nanos.saturating_neg(), ..self }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Takes a string or a bare number, as Kubernetes does.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn prints_the_canonical_form() {
        for (text, canonical) in [
            ("0.5", "500m"),
            ("1000m", "1"),
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("62.5Ki", "64k"),
            ("1.1Ki", "1126400m"),
            ("2000", "2k"),
            ("12e6", "12e6"),
            ("1e4", "10e3"),
            ("1E", "1E"),
            ("-.25", "-250m"),
            ("+1.", "1"),
            ("0Gi", "0"),
            ("1e-99", "1e-9"),
            ("0.0000000011", "2n"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Mi", "1MB", "1K", "1.2.3", "1 Gi", "1e", "--1", "1e2147483647", "١"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn rounds_away_from_zero() {
        let quantity: Quantity = "1001u".parse().unwrap();
        assert_eq!((quantity.millis(), quantity.whole()), (2, 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn printing_keeps_the_amount(text in r"-?[0-9]{1,9}(\.[0-9]{1,6})?(n|m|k|G|Ki|Mi|Ti|e-?[0-9])?") {
            let quantity: Quantity = text.parse().unwrap();
            prop_assert_eq!(quantity.to_string().parse::<Quantity>().unwrap(), quantity);
        }
    }
}
