//! OIDC: a real provider for kubectl, and generated tokens beside a real kube-apiserver.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rand::prelude::*;
use rcgen::KeyPair;

use super::*;
use crate::access::whoami;
use crate::extensions::mock::Mock;

const PROVIDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oidc-provider/provider.js");
const DONE: &str = "https://127.0.0.1:1/done";

/// Goes through the provider's forms as a browser would, and returns its tokens.
fn sign_in(issuer: &str, pki: &Pki, name: &str) -> Value {
    let jar = scratch("browser").join("cookies").display().to_string();
    let curl = |args: &[&str]| {
        let own = ["--disable", "--silent", "--show-error", "--cacert", &pki.ca, "-b", &jar, "-c", &jar];
        run(Command::new("curl").args(own).args(args), "").ok()
    };
    let next = |url: &str, form: &[&str]| curl(&[&["-o", "/dev/null", "-w", "%{redirect_url}", url], form].concat());
    let mut url = format!("{issuer}/auth?client_id=kubectl&response_type=code&scope=openid&redirect_uri={DONE}");
    for form in [&format!("prompt=login&login={name}&password=any"), "prompt=consent"] {
        url = next(&next(&url, &[]), &["-d", form]);
    }
    let end = next(&url, &[]);
    let code =
        end.split(['?', '&']).find(|part| part.starts_with("code=")).unwrap_or_else(|| panic!("no code in {end}"));
    let form = format!("grant_type=authorization_code&redirect_uri={DONE}&{code}");
    serde_json::from_str(&curl(&["-u", "kubectl:test", "-d", &form, &format!("{issuer}/token")])).unwrap()
}

#[test]
fn kubectl_signs_in_through_a_provider_that_starts_late_goes_down_and_changes_its_key() {
    let (pki, port) = (Pki::generate(), free_port().to_string());
    let issuer = format!("https://127.0.0.1:{port}");
    let flags = format!(
        "--oidc-issuer-url={issuer} --oidc-client-id=kubectl --oidc-ca-file={} --oidc-groups-claim=groups --oidc-groups-prefix=sso:",
        pki.ca
    );
    let hub = Hub::start_with(Backend::Embedded, &words(&flags));
    hub.flotilla(&words("tenant shop --cluster-selector env=prod --group sso:shop-devs")).ok();
    let start = || {
        let mut provider = Process::start("node", [PROVIDER, &port, &pki.cert, &pki.key]);
        provider.wait_until(|provider| provider.log().contains("serving"));
        provider
    };
    let mut provider = start();
    let tokens = sign_in(&issuer, &pki, "ann");

    // kubectl gets its ID token from the provider by itself.
    let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(&hub.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": issuer, "idp-certificate-authority": pki.ca, "client-id": "kubectl", "client-secret": "test",
        "refresh-token": tokens["refresh_token"],
    }}});
    let file = scratch("ann").join("kubeconfig");
    fs::write(&file, config.to_string()).unwrap();
    let kubectl = |line: &str| hub.kubectl(&[&["--kubeconfig", file.to_str().unwrap()], &words(line)[..]].concat());
    has(&kubectl("auth whoami").ok(), &format!("{issuer}#ann"));
    eventually("the group's role holds", || kubectl("-n shop create configmap mine").success);
    has(&kubectl("-n default get secrets").err(), "forbidden");

    provider.kill();
    kubectl("-n shop get configmap mine").ok();
    let _provider = start();
    let with = |tokens: &Value| whoami(&hub.with_token(tokens["id_token"].as_str().unwrap()));
    assert_eq!(
        with(&sign_in(&issuer, &pki, "bob")).unwrap()["groups"],
        json!(["sso:shop-devs", "system:authenticated"])
    );
    assert_eq!(with(&tokens), Err(401), "the old key has been withdrawn");
}

#[test]
fn generated_tokens_get_the_verdicts_of_a_kube_apiserver() {
    let [key, stranger] = [(); 2].map(|()| KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let [x, y] = [1..33, 33..65].map(|part| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key_raw()[part]));
    let provider = Mock::start(None, move |head, _| {
        let base = format!("https://{}", head.headers["host"].to_str().unwrap());
        Some(match head.uri.path().strip_suffix("/.well-known/openid-configuration") {
            Some(realm) => json!({"issuer": format!("{base}{realm}"), "jwks_uri": format!("{base}/keys")}),
            None => json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "one", "use": "sig", "x": x, "y": y}]}),
        })
    });
    let url = |realm: &str| format!("https://127.0.0.1:{}/{realm}", provider.port);
    let ca = String::from_utf8(BASE64_STANDARD.decode(&provider.ca_bundle).unwrap()).unwrap();
    let issuer = |realm| json!({"url": url(realm), "certificateAuthority": ca, "audiences": ["hub", "cli"], "audienceMatchPolicy": "MatchAny"});
    let mut config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [
        {
            "issuer": issuer("claims"), "claimValidationRules": [{"claim": "org", "requiredValue": "acme"}],
            "claimMappings": {
                "username": {"claim": "email", "prefix": ""}, "groups": {"claim": "groups", "prefix": "g:"}, "uid": {"claim": "sub"},
            },
        },
        {
            "issuer": issuer("cel"), "claimValidationRules": [{"expression": "claims.?org.orValue('') == 'acme'", "message": "not ours"}],
            "claimMappings": {
                "username": {"expression": "claims.sub"}, "groups": {"expression": "claims.groups"},
                "extra": [{"key": "example.com/mail", "valueExpression": "claims.?email.orValue('')"}],
            },
            "userValidationRules": [{"expression": "!user.username.startsWith('system:')"}],
        },
    ]});
    let file = scratch("sign-on").join("config.yaml");
    fs::write(&file, config.to_string()).unwrap();
    let flag = format!("--authentication-config={}", file.display());
    let (hub, kube) = (Hub::start_with(Backend::Embedded, &[&flag]), KubeApiserver::start(&[&flag]));

    let now = jiff::Timestamp::now().as_second();
    let choices = [
        ("aud", json!(["hub", ["other", "cli"], "other", [], null])),
        ("exp", json!([now + 3600, now - 600, null, "soon"])),
        ("nbf", json!([null, now - 600, now + 3600, now + 20])),
        ("sub", json!(["ann", "system:admin", "", 7, null, "é ü"])),
        ("email", json!(["ann@example.com", null, 7])),
        ("email_verified", json!([true, null, false, "true"])),
        ("groups", json!([["a", "b"], "one", [], ["", "a"], [1], 7, null, ["system:authenticated"]])),
        ("org", json!(["acme", "other", null, ["acme"]])),
        ("jti", json!([null, "id-1", "", 7])),
    ];
    let sign = |claims: &Value, key: &KeyPair, kid: Option<&str>| {
        let header = Header { kid: kid.map(Into::into), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &EncodingKey::from_ec_der(key.serialized_der())).unwrap()
    };
    let claims = |realm: &str, pick: &mut dyn FnMut(usize) -> usize| {
        let picked =
            choices.iter().map(|(name, all)| (name.to_string(), all[pick(all.as_array().unwrap().len())].clone()));
        merged(json!({"iss": url(realm)}), Value::Object(picked.collect()))
    };
    let good = |realm| sign(&claims(realm, &mut |_| 0), &key, Some("one"));
    for realm in ["claims", "cel"] {
        eventually("the kube-apiserver has the keys", || whoami(&kube.with_token(&good(realm))));
    }
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0);
    let random_claims = Vec::from_iter((0..300).map(|index| {
        claims(["claims", "cel"][index % 2], &mut |count| {
            if random.random_ratio(1, 5) { random.random_range(0..count) } else { 0 }
        })
    }));
    let plain = claims("cel", &mut |_| 0);
    let unsigned = format!(
        "{}.{}.",
        BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#),
        BASE64_URL_SAFE_NO_PAD.encode(plain.to_string())
    );
    let shared =
        jsonwebtoken::encode(&Header::default(), &plain, &EncodingKey::from_secret(key.public_key_raw()).unwrap())
            .unwrap();
    let odd = [
        sign(&plain, &key, None),
        sign(&plain, &key, Some("two")),
        sign(&plain, &stranger, Some("one")),
        unsigned,
        shared,
        good("other"),
    ];
    let signed = random_claims.iter().map(|claims| (claims.to_string(), sign(claims, &key, Some("one"))));
    for (what, token) in signed.chain(odd.into_iter().map(|token| (token.clone(), token))) {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let [ours, theirs] = [&*hub, &*kube].map(|server| {
            let mut status = server
                .send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", JSON, review.to_string())
                .ok()["status"]
                .take();
            (status["authenticated"] == true).then(|| status["user"].take())
        });
        assert_eq!(ours, theirs, "{what}");
        accepted += usize::from(ours.is_some());
    }
    assert!((100..250).contains(&accepted), "{accepted} were accepted, so one verdict is hardly tried");

    // An edit needs no restart.
    config["jwt"].as_array_mut().unwrap().pop();
    fs::write(&file, config.to_string()).unwrap();
    eventually("the provider is no longer trusted", || whoami(&hub.with_token(&good("cel"))) == Err(401));
    whoami(&hub.with_token(&good("claims"))).unwrap();
}
