//! Nobody takes another namespace's host, by whichever kind.

use super::*;

const CONFLICT: &str = "Accepted:False:HostnameConflict Programmed:False:Invalid Conflicted:True:HostnameConflict";

#[tokio::test]
async fn a_gateway_gets_no_host_of_another_namespaces_ingress() {
    let stage = Stage::new([
        ingress("shop/cart", "shop.a.test"),
        gateway(
            "door",
            &["exact HTTPS 443 shop.a.test", "wild HTTP 80 *.a.test", "any HTTP 9000 -", "safe HTTPS 443 -"],
        ),
        route("wild", "door", "", &["wild"]),
        route("named", "door", "shop.a.test", &["named"]),
        route("partly", "door#any", "shop.a.test own.test", &["partly"]),
        gateway("karmada-system/shared", &["exact HTTP 80 shop.a.test"]),
        route("through", "karmada-system/shared", "", &["through"]),
    ])
    .await;
    stage.answers(&[
        "shop.a.test/ => cart",
        "shop.a.test:9000/ => cart",
        "shop.a.test>shop.a.test/ => cart",
        "blog.a.test/ => wild",
        "own.test:9000/ => partly",
    ]);
    assert!(stage.table.certificate(HTTPS, "shop.a.test").is_none());
    assert!(stage.table.certificate(HTTPS, "own.test").is_some());
    stage.shows(&[&format!("door#exact => {CONFLICT}"), "door => Accepted:True:ListenersNotValid"]);
    stage.says(&["partly => Accepted ResolvedRefs UnsupportedValue", "through => NotAllowedByListeners ResolvedRefs"]);
}

#[tokio::test]
async fn an_ingress_gets_no_host_of_another_namespaces_gateway_or_route() {
    let only_own = "own matches: [{path: {value: /own}}]";
    let stage = Stage::new([
        gateway("door", &["exact HTTPS 443 shop.test", "wild HTTP 80 *.a.test", "any HTTP 9000 -"]),
        route("own", "door", "", &[only_own]),
        route("blog/posts", "a/door#any", "blog.test", &[only_own]),
        ingress("x/exact", "shop.test"),
        ingress("x/deep", "c.b.a.test"),
        ingress("x/routed", "blog.test"),
        ingress("x/wild", "*.test"),
    ])
    .await;
    stage.answers(&[
        "shop.test>shop.test/own => own",
        "shop.test>shop.test/ => 404",
        "shop.test/ => 404",
        "c.b.a.test/ => 404",
        "blog.test/ => 404",
        "blog.test:9000/ => 404",
        "blog.test:9000/own => own",
        "free.test:9000/own => wild",
    ]);
}

#[tokio::test]
async fn in_one_namespace_the_narrower_name_wins_and_equals_share() {
    let stage = Stage::new([
        ingress("old", "a.test"),
        ingress("exact", "x.b.test"),
        ingress("wild", "*.c.test"),
        gateway("door", &["a HTTP 80 a.test", "b HTTP 80 *.b.test", "c HTTP 80 x.c.test"]),
        route("new", "door", "", &["new matches: [{path: {value: /new}}]"]),
    ])
    .await;
    stage.answers(&[
        "a.test/new => new",
        "a.test/ => old",
        "x.b.test/new => exact",
        "x.c.test/ => 404",
        "y.c.test/ => wild",
    ]);
}

#[tokio::test]
async fn teams_share_a_gateway() {
    let chosen =
        "chosen HTTP 9000 - allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {in: 'yes'}}}}";
    let own = "own HTTP 80 own.test allowedRoutes: null";
    let path = |name: &str| format!("{name} matches: [{{path: {{value: /{name}}}}}]");
    let stage = Stage::new([
        json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"in": "yes"}}}),
        json!({"kind": "Namespace", "metadata": {"name": "blog"}}),
        gateway("infra/door", &["any HTTP 80 -", "wild HTTPS 443 *.lent.test", chosen, own]),
        route("infra/fallback", "infra/door#any", "", &["fallback"]),
        route("shop/shop", "infra/door", "shop.test www.lent.test", &[&path("shop")]),
        route("blog/blog", "infra/door", "www.lent.test", &[&path("blog")]),
        route("blog/thief", "infra/door", "shop.test", &[&path("thief")]),
        route("blog/nameless", "infra/door#any", "", &[&path("nameless")]),
        route("blog/unchosen", "infra/door#chosen", "", &["unchosen"]),
        route("blog/foreign", "infra/door#own", "", &["foreign"]),
    ])
    .await;
    stage.answers(&[
        "shop.test/shop => shop",
        "shop.test:9000/shop => shop",
        "shop.test/thief => fallback",
        "shop.test/nameless => fallback",
        "free.test/nameless => nameless",
        "www.lent.test/blog => blog",
        "www.lent.test>www.lent.test/blog => blog",
        "www.lent.test>www.lent.test/shop => shop",
        "own.test/ => 404",
    ]);
    stage.says(&[
        "shop => Accepted ResolvedRefs",
        "blog => Accepted ResolvedRefs",
        "thief => NotAllowedByListeners ResolvedRefs",
        "unchosen => NotAllowedByListeners ResolvedRefs",
        "foreign => NotAllowedByListeners ResolvedRefs",
    ]);
}

#[tokio::test]
async fn gateways_merge_and_the_first_keeps_what_it_has() {
    let shared = "metadata: {annotations: {flotilla.io/share-hosts-with: b}}";
    let stage = Stage::new([
        with(gateway("first", &["any HTTP 80 -", "one HTTP 80 one.test"]), shared),
        gateway("b/second", &["any HTTP 80 -", "one HTTP 80 one.test", "far HTTP 9000 one.test"]),
        route("b/named", "b/second#any", "b.w.test", &["named"]),
        route("b/nameless", "b/second#any", "", &["nameless"]),
        route("c/guest", "b/second#far", "", &["guest"]),
        route("all", "first", "", &["all"]),
        gateway("c/late", &["wild HTTP 80 *.w.test", "twin HTTP 80 twin.test", "same HTTP 8080 twin.test"]),
        route("c/wild", "c/late#wild", "", &["wild"]),
    ])
    .await;
    stage.answers(&[
        "b.w.test/ => named",
        "c.w.test/ => wild",
        "x.test/ => all",
        "one.test/ => all",
        "one.test:9000/ => guest",
    ]);
    stage.says(&["nameless => NotAllowedByListeners ResolvedRefs"]);
    let conflicts = ["second#one", "late#twin", "late#same"].map(|name| format!("{name} => {CONFLICT}"));
    stage.shows(&["first => ", "second#any => ", &conflicts[0], &conflicts[1], &conflicts[2]]);
}
