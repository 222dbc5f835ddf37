//! A quantity prints in a form that reads back as the same amount, and prints the same again.

#![no_main]

use flotilla_api::quantity::Quantity;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(quantity) = text.parse::<Quantity>() else { return };
    let printed = quantity.to_string();
    let again: Quantity = printed.parse().expect("the printed form does not parse");
    assert_eq!((again, again.to_string()), (quantity, printed));
    let _sum = (quantity + quantity).to_string();
    assert!(quantity.whole().unsigned_abs() <= quantity.millis().unsigned_abs());
});
