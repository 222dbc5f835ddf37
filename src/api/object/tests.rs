use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::well_known::CONFIG_MAPS;

#[test]
fn the_revision_goes_into_the_top_level_metadata_only() {
    for stored in [
        r#"{"data":{"metadata":"{"},"metadata":{"labels":{"b":"2","a":"1"},"name":"x"}}"#,
        r#"{"a":{"metadata":{}},"metadata":{}}"#,
    ] {
        let object = Object::new(CONFIG_MAPS.key("n", "x"), Revision(7), stored.as_bytes()).unwrap();
        let mut value = object.at(Revision(10)).value();
        assert_eq!(value.unset(&["metadata", "resourceVersion"]).unwrap(), "10");
        assert_eq!(value, serde_json::from_str::<Value>(stored).unwrap());
        assert_eq!(object.stored(), stored.as_bytes());
    }
}

#[test]
fn annotations_and_changes_are_read_without_the_rest() {
    let object = |note, status| {
        let stored = format!(r#"{{"metadata":{{"annotations":{{"a":"{note}"}}}},"spec":1,"status":{status}}}"#);
        Object::new(CONFIG_MAPS.key("n", "x"), Revision(status), stored.as_bytes()).unwrap()
    };
    assert_eq!(object("x", 1).annotations()["a"], "x");
    assert!(object("x", 1).differs_only_in_status(&object("x", 2)));
    assert!(!object("x", 1).differs_only_in_status(&object("y", 1)));
}

/// Each optional part is there or not, and has one of two values.
fn shapes() -> impl Strategy<Value = Value> {
    let paths: [&[&str]; 9] = [
        &["data"],
        &["metadata", "annotations", "a"],
        &["metadata", "labels", "b"],
        &["metadata", "managedFields"],
        &["metadata", "name"],
        &["spec", "status"],
        &["stage"],
        &["status", "a:b"],
        &["type"],
    ];
    proptest::array::uniform9(0..3_usize).prop_map(move |choices| {
        let mut value = serde_json::json!({"metadata": {"creationTimestamp": "t"}});
        for (path, choice) in paths.into_iter().zip(choices) {
            value.set(path, [None, Some("x"), Some("\"status\":é")][choice]);
        }
        value
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn parts_read_as_they_do_in_the_parsed_object(old in shapes(), other in shapes(), take in 0..3) {
        let object = |value: &Value, at| Object::new(CONFIG_MAPS.key("n", "x"), Revision(at), value.to_string().as_bytes()).unwrap();
        let mut new = if take == 0 { other.clone() } else { old.clone() };
        new.set(&["status"], other["status"].clone());
        new.set(&["metadata", "managedFields"], other["metadata"]["managedFields"].clone());
        let content = |value: &Value| {
            let mut content = value.clone();
            content.unset(&["status"]);
            content.unset(&["metadata", "managedFields"]);
            content
        };
        let held = object(&old, 9);
        prop_assert_eq!(held.differs_only_in_status(&object(&new, 10)), content(&old) == content(&new));
        prop_assert_eq!(&held.status::<Value>().unwrap(), &old["status"]);
        prop_assert_eq!(held.annotation("a"), old.annotation("a").map(String::from));
        let mut lean = held.value();
        lean.unset(&["metadata", "managedFields"]);
        prop_assert_eq!(held.value_without_managers(), lean);
        let mut head = held.value();
        head.unset(&["status"]);
        prop_assert_eq!(held.parse_without_status::<Value>().unwrap(), head);
        prop_assert_eq!(&held.spec::<Value>().unwrap(), &old["spec"]);
        prop_assert_eq!(held.meta.labels.value_of("b"), old.label("b"));
        prop_assert_eq!(held.has_the_content_of(&object(&new, 10)), old == new);
        prop_assert_eq!(held.json_pieces().concat(), held.json().into_bytes());
        prop_assert_eq!(held.size(), old.to_string().len());

        let mut rebuilt = Object::new(held.key.clone(), held.revision, held.stored_without_spec().as_bytes()).unwrap();
        rebuilt = held.spec_part().cloned().into_iter().fold(rebuilt, Object::with_spec);
        rebuilt = held.status_part().cloned().into_iter().fold(rebuilt, Object::with_status);
        prop_assert_eq!(rebuilt.json(), held.json());
        let mut restated = old;
        restated.set(&["status"], 7);
        prop_assert_eq!(held.with_status(Part::new("7")).stored(), restated.to_string().into_bytes());
    }
}

#[test]
fn damaged_json_is_an_error() {
    for stored in ["", "{}", r#"{"metadata":[]}"#, r#"{"metadata":{"labels":{"a":1}}}"#] {
        assert!(Object::new(CONFIG_MAPS.key("n", "x"), Revision(1), stored.as_bytes()).is_err(), "{stored}");
    }
}

#[test]
fn objects_hold_one_copy_of_a_spec_that_they_have_alike() {
    let [first, second] = ["a", "b"].map(|name| {
        let stored = format!(r#"{{"metadata":{{"name":"{name}"}},"spec":{{"same":true}}}}"#);
        Object::new(CONFIG_MAPS.key("n", name), Revision(1), stored.as_bytes()).unwrap()
    });
    assert!(std::ptr::eq(first.spec_part().unwrap().as_str(), second.spec_part().unwrap().as_str()));
}
