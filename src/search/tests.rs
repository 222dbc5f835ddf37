//! The search against members that live in memory, each with its own number of objects.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::json::Json;
use futures::{StreamExt, future, stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::page::Page;
use super::*;

/// A cluster called `a7` has seven objects, at version 100. `dead` never answers, and `slow` takes 20 s over a list.
/// The objects of a cluster whose name starts with `m` have 1 MiB each.
struct Members;

impl Reach for Members {
    fn get<'a>(&'a self, cluster: &'a str, path: &'a str, _: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>> {
        Box::pin(async move {
            match cluster {
                "dead" => future::pending().await,
                "slow" if path != "/version" => tokio::time::sleep(Duration::from_secs(20)).await,
                _ => {}
            }
            let query = path.split_once('?').unwrap_or_default().1;
            let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
            if query.contains_key("watch") {
                return Ok(stream::pending().boxed());
            }
            let number = |key: &str| query.get(key).map_or(0, |text| text.parse::<usize>().unwrap());
            let count = cluster[1..].parse().unwrap_or(1);
            let end = (number("continue") + number("limit")).min(count);
            let metadata = json!({"resourceVersion": "100", "continue": (end < count).then(|| end.to_string())});
            // JSON allows spaces between values, and they are quicker to make than data.
            let room = Bytes::from(vec![b' '; if cluster.starts_with('m') { 1 << 20 } else { 0 }]);
            let objects = (number("continue")..end).flat_map(move |n| {
                let object = json!({"metadata": {"name": n.to_string(), "resourceVersion": n.to_string()}});
                [room.clone(), format!("{object}{}", if n + 1 < end { "," } else { "" }).into()]
            });
            let head = Bytes::from(format!(r#"{{"metadata": {metadata}, "items": ["#));
            Ok(stream::iter([head].into_iter().chain(objects).chain(["]}".into()]).map(Ok)).boxed())
        })
    }
}

fn search() -> Search {
    let [api_version, kind, plural, name, labels, fields] = ["v1", "Pod", "pods", "", "", ""].map(String::from);
    Search { reach: Arc::new(Members), api_version, kind, plural, name, labels, fields, form: Form::Object }
}

fn sources(clusters: &[&str]) -> Vec<Source> {
    clusters.iter().map(|cluster| Source::new(cluster, "")).collect()
}

fn identity(item: &Item) -> String {
    let item = item.value();
    format!("{}/{}", item.annotation(SOURCE).unwrap(), item.name())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn pages_hold_every_object_once_and_keep_their_limit(
        counts in prop::collection::vec(0..30_usize, 0..6),
        limit in 1..40_usize,
    ) {
        let names = Vec::from_iter(('a'..).zip(&counts).map(|(letter, count)| format!("{letter}{count}")));
        let sources = Vec::from_iter(names.iter().map(|name| Source::new(name, "")));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut listing = runtime.block_on(Listing::start(search(), &sources, limit)).unwrap();
        let mut seen = Vec::new();
        loop {
            let page = runtime.block_on(listing.take(limit)).unwrap();
            prop_assert!(page.len() <= limit);
            seen.extend(page.iter().map(identity));
            let Some(token) = listing.token() else { break };
            prop_assert!(!page.is_empty());
            listing = Listing::resume(search(), &sources, &token).unwrap();
        }
        let all = names.iter().zip(&counts).flat_map(|(name, count)| (0..*count).map(move |n| format!("{name}/{n}")));
        prop_assert_eq!(seen, Vec::from_iter(all));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_member_is_given_up_on_in_seconds_and_a_slow_one_is_waited_for() {
    let began = tokio::time::Instant::now();
    let listing = Listing::start(search(), &sources(&["a1", "dead"]), 10).await.unwrap();
    assert_eq!((listing.clusters(), &*listing.missing[0].cluster), (vec!["a1".to_owned()], "dead"));
    assert_eq!(began.elapsed().as_secs(), 4);
    assert_eq!(Listing::start(search(), &sources(&["slow"]), 10).await.unwrap().clusters(), ["slow"]);
    assert_eq!(Listing::start(search(), &sources(&["dead"]), 10).await.err().unwrap().code, 503);
}

#[tokio::test]
async fn a_page_that_is_too_large_is_asked_for_again_in_parts() {
    let page = search().page(&Source::new("m130", ""), 130, "", "").await.unwrap();
    assert_eq!((page.items.len(), &*page.next), (17, "17"));
}

#[test]
fn a_reply_that_would_swell_in_memory_is_refused() {
    let many = "{},".repeat(200_000);
    for (reply, cause) in [
        (format!(r#"{{"items": [{many}{{}}]}}"#), "over 200000 items"),
        (format!(r#"{{"items": [{{"spec": [{many}{{}}]}}]}}"#), "too large"),
        (format!(r#"{{"metadata": [{many}{{}}]}}"#), "too large"),
        (format!(r#"{{"items": ["{}"]}}"#, "a".repeat(item::MAX_ITEM_BYTES)), "too large"),
        (r#"{"items": 1}"#.into(), "not a list"),
        ("[null, null, null, null, null]".into(), "not a JSON object"),
    ] {
        let error = search().unpack(&Source::new("a", ""), reply.as_bytes(), true).unwrap_err();
        assert!(error.code == 502 && error.message.contains(cause), "{reply:.30}: {error}");
    }
}

#[tokio::test]
async fn a_token_reaches_only_the_sources_of_the_request_that_brings_it() {
    let token = Listing::start(search(), &sources(&["a3", "b3"]), 1).await.unwrap().token().unwrap();
    assert_eq!(Listing::resume(search(), &sources(&["a3"]), &token).err().unwrap().code, 410);
    let forged = position::encode(&json!({"position": {}, "missing": [], "parts": [["b3", ""]]}));
    assert_eq!(Listing::resume(search(), &sources(&["a3"]), &forged).err().unwrap().code, 400);
}

#[tokio::test]
async fn a_watch_cannot_resume_from_the_middle_of_the_existing_objects() {
    let sources = sources(&["a2"]);
    let mut watch = Watch::start(search(), &sources, Position::default()).await.unwrap();
    for own in ["0", "1"] {
        assert!(matches!(watch.next().await, Ok(Update::Change { .. })));
        assert_eq!(watch.position.of_object("a2", ""), Some(own));
        assert_eq!(watch.position.check(&sources).unwrap_err().code, 410);
    }
    assert_eq!([watch.next().await, watch.next().await], [Ok(Update::Progress), Ok(Update::Synced)]);
    // Karmada's encoding of {"a2":"100"}.
    assert_eq!((watch.position.check(&sources), &*watch.position.encode()), (Ok(()), "eyJhMiI6IjEwMCJ9"));
}

#[test]
fn rows_are_put_under_the_first_members_columns() {
    let mut shared = Vec::new();
    let mut fit = |cluster, names: &[&str]| {
        let columns = names.iter().map(|name| json!({"name": name})).collect();
        Page { items: vec![Item::new(&json!({"cells": names}))], columns, ..Page::default() }
            .fitted(cluster, &mut shared)[0]
            .value()
    };
    assert_eq!(fit("old", &["Name", "Gone", "Age"])["cells"], json!(["Name", "Gone", "Age", "old"]));
    assert_eq!(fit("new", &["Name", "Age", "Extra"])["cells"], json!(["Name", null, "Age", "new"]));
}

#[test]
fn registries_add_up_cluster_by_cluster_and_namespace_by_namespace() {
    let registry = |clusters: &[&str], namespace| {
        let selectors = json!([{"apiVersion": "v1", "kind": "Pod", "namespace": namespace}]);
        let spec = json!({"targetCluster": {"clusterNames": clusters}, "resourceSelectors": selectors});
        serde_json::from_value(json!({"spec": spec})).unwrap()
    };
    let registries = [registry(&["a"], ""), registry(&["a", "b"], "x"), registry(&["b"], "y")];
    let clusters = ["a", "b", "c"].map(|name| serde_json::from_value(json!({"metadata": {"name": name}})).unwrap());
    let cases = [
        ("Pod", true, "", Some("a: b/x:x b/y:y")),
        ("Pod", true, "y", Some("a:y b:y")),
        ("Pod", true, "z", Some("a:z")),
        ("Pod", false, "", Some("a: b:")),
        ("Node", false, "", None),
    ];
    for (kind, namespaced, namespace, expected) in cases {
        let found = coverage(&registries, &clusters, Wanted { api_version: "v1", kind, namespaced, namespace });
        let show = |all: Vec<Source>| Vec::from_iter(all.iter().map(|it| format!("{}:{}", it.key, it.namespace)));
        assert_eq!(found.map(|all| show(all).join(" ")).as_deref(), expected);
    }
}
