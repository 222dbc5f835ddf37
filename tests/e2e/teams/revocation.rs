//! What is taken away stops working, also where it is in use, and a backup does not bring it back.

use std::time::{Duration, Instant};

use super::*;
use crate::access::{certified, whoami};
use crate::backups::{backup, restore};

on_both_stores!(an_open_watch_ends_with_its_credential_or_its_right);

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

fn account(hub: &Hub, name: &str) -> Api {
    hub.kubectl(&["create", "serviceaccount", name]).ok();
    grant(hub, name, &format!("--serviceaccount=default:{name}"));
    hub.with_token(hub.kubectl(&["create", "token", name]).ok().trim())
}

fn grant(hub: &Hub, name: &str, subject: &str) {
    hub.kubectl(&words(&format!("create role {name} --verb=watch,list --resource=secrets"))).ok();
    hub.kubectl(&words(&format!("create rolebinding {name} --role={name} {subject}"))).ok();
}

fn an_open_watch_ends_with_its_credential_or_its_right(backend: Backend) {
    let hub = Hub::start_with(backend, &[]);
    ["ann", "bob"].iter().for_each(|name| grant(&hub, name, &format!("--user={name}")));
    let users = ["kept", "deleted", "unbound", "narrowed"].map(|name| account(&hub, name));
    let others = [certified(&hub, "ann"), hub.with_header("Impersonate-User", "bob")];
    let mut watches = Vec::from_iter(users.iter().chain(&others).map(|user| user.watch(SECRETS)));
    hub.kubectl(&words("delete serviceaccount deleted")).ok();
    hub.kubectl(&words("delete rolebinding unbound bob")).ok();
    hub.kubectl(&words(r#"patch role narrowed --type=merge -p {"rules":[]}"#)).ok();
    hub.flotilla(&words("revoke ann")).ok();
    // The client gives up after a minute of silence, which must not pass for an end.
    let began = Instant::now();
    assert!(watches.drain(1..).all(|mut watch| watch.next().is_none()) && began.elapsed() < Duration::from_secs(59));
    hub.kubectl(&words("create secret generic later")).ok();
    assert_eq!(watches[0].next().unwrap()["object"]["metadata"]["name"], "later");
    has(&others[0].send("GET", SECRETS, JSON, "").text, "has been revoked");
    eventually("a new certificate of that name works", || {
        hub.kubectl(&words("delete csr ann")).ok();
        whoami(&certified(&hub, "ann"))
    });
    has(&hub.flotilla(&words("revoke system:admin")).err(), "the hub's replicas");
}

#[test]
fn a_restore_holds_older_credentials_back_until_they_are_approved() {
    let mut hub = Hub::start();
    let (ci, ann, file) = (account(&hub, "ci"), certified(&hub, "ann"), backup(&hub));
    hub.kubectl(&words("delete serviceaccount ci")).ok();
    assert!(hub.process.terminate().success());
    restore(&hub, &file, &["--replace"]).ok();
    hub.restart();
    for user in [&ci, &ann] {
        eventually("it is refused", || user.send("GET", SECRETS, JSON, "").text.contains("approve --credentials"));
    }
    eventually("a new token works", || whoami(&hub.with_token(hub.kubectl(&words("create token ci")).ok().trim())));
    has(&hub.flotilla(&words("approve --credentials --dry-run")).ok(), "ServiceAccount default/ci: ci in default");
    hub.kubectl(&words("delete serviceaccount ci")).ok();
    assert_eq!(whoami(&ann), Err(401));
    hub.flotilla(&words("approve --credentials --yes")).ok();
    assert_eq!((whoami(&ci), whoami(&ann).is_ok()), (Err(401), true));
}
