use super::*;

const FILE: &str = "\
metrics: 127.0.0.1:9100
listeners:
- name: front
  listen: 443
  pool: web
  routes:
  - sni: [shop.example.com]
    pool: web
pools:
- name: web
  connectTimeout: 1m30s
  check:
    type: tcp
    fall: 2
  servers:
  - address: 127.0.0.1:8001
    weight: 70
  - address: 127.0.0.1:8002
";

fn parse(file: impl AsRef<[u8]>) -> Result<Config, String> {
    Config::parse(file.as_ref(), Path::new("proxy.yaml")).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", FILE.replace('\n', " # why\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [FILE.into(), format!("---\n---\n{FILE}---\n").into_bytes(), windows.into_bytes(), utf16] {
        let Config { listeners, pools, .. } = parse(file).unwrap();
        assert_eq!(listeners[0].listen.value.0.to_string(), "0.0.0.0:443");
        assert_eq!(pools[0].connect_timeout.0, Duration::from_secs(90));
        assert_eq!(Vec::from_iter(pools[0].servers.iter().map(|server| server.weight)), [70, 1]);
    }
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    let cases = [
        ("listen: 443", "listen: 70000", 4, "not an address to listen on"),
        ("listen: 443", "listen: 9100", 1, "already taken by line 4"),
        ("listen: 443", "listen: 8002", 18, "the listener front itself"),
        ("name: front", "name: front door", 3, "not a name"),
        ("  pool: web\n  routes", "  pool: wbe\n  routes", 5, "no pool named wbe"),
        ("[shop.example.com]", "[a.example, A.example.]", 7, "already a route for a.example"),
        ("[shop.example.com]", "['shop.*']", 7, "not a host name"),
        ("[shop.example.com]", "[]", 8, "must not be empty"),
        ("connectTimeout: 1m30s", "connectTimeout: 90", 11, "write it like 500ms"),
        ("connectTimeout: 1m30s", "connectTimeout: 0s", 11, "from 1ms"),
        ("connectTimeout: 1m30s", "connect_timeout: 1s", 11, "connectTimeout"),
        ("connectTimeout: 1m30s", "balance: leastconn", 11, "leastConnections"),
        ("type: tcp", "type: https", 13, "caFile or insecureSkipVerify"),
        ("type: tcp", "type: https\n    caFile: absent.crt", 14, "absent.crt"),
        ("fall: 2", "path: /readyz", 13, "need type: http"),
        ("fall: 2", "fall: 0", 14, "pools[0].check.fall: it must be at least 1"),
        ("fall: 2", "fall: 300", 14, "pools[0].check.fall: it must be a whole number"),
        ("weight: 70", "weight: -1", 17, "pools[0].servers[0].weight: it must be a whole number"),
        ("weight: 70", "weight: 70%", 17, "up to 65535"),
        ("weight: 70", "backup: maybe", 17, "servers[0].backup: it must be true or false"),
        ("weight: 70", "weight: {a: 1}", 17, "servers[0].weight: it takes one plain value"),
        ("weight: 70", "weight:\u{a0}70", 17, "no-break space"),
        ("[shop.example.com]", "shop.example.com", 7, "listeners[0].routes[0].sni: it must be a list"),
        ("- address: 127.0.0.1:8002", "- 127.0.0.1:8002", 18, "pools[0].servers[1]: it must hold keys"),
        ("address: 127.0.0.1:8002", "weight: 3", 18, "pools[0].servers[1]: it lacks the key address"),
        ("name: front", "name:", 3, "listeners[0].name: it has no value"),
        ("weight: 70", "weight: 70\n    weight: 30", 18, "weight"),
        ("127.0.0.1:8002", "127.0.0.1:8001", 18, "already in this pool"),
        ("127.0.0.1:8002", "https://127.0.0.1:8002", 18, "no scheme"),
        ("127.0.0.1:8002", "127.0.0.1", 18, "HOST:PORT"),
        ("    weight", "\tweight", 17, "not tabs"),
    ];
    let wrong = Vec::from_iter(cases.iter().filter_map(|(good, bad, line, cause)| {
        let error = parse(FILE.replace(good, bad)).unwrap_err();
        let is_right = ["proxy.yaml", &format!("line {line}"), cause].iter().all(|part| error.contains(part));
        (!is_right).then(|| format!("{bad}: {error}"))
    }));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_service_is_checked_before_the_hub_is_asked() {
    let file = "kubeconfig: hub\nlisteners: [{name: l, listen: 443, pool: p}]\npools:\n\
                - {name: p, service: {namespace: shop, name: web, port: 80, via: NodePort, standby: [west]}}\n";
    assert_eq!(parse(file).unwrap().pools[0].target().unwrap().to_string(), "shop/web:80");
    for (good, bad, cause) in [
        ("kubeconfig: hub", "", "needs the hub's kubeconfig"),
        ("port: 80", "port: 0", "from 1 to 65535"),
        ("port: 80", "port: '80'", "no quotes"),
        ("port: 80", "port: 70000", "line 4: pools[0].service.port: it must be a number from 1"),
        ("NodePort", "nodeport", "NodePort"),
        ("[west]", "[West]", "\"West\" is not a name"),
        ("name: p, ", "name: p, servers: [address: 127.0.0.1:1], ", "backup: true"),
    ] {
        let error = parse(file.replace(good, bad)).unwrap_err();
        assert!(error.contains(cause), "{bad}: {error}");
    }
    assert!(parse(format!("kubeconfig: hub\n{FILE}")).unwrap_err().contains("no pool has a service"));
}

#[test]
fn an_empty_file_is_refused() {
    assert!(parse("# nothing\n").unwrap_err().contains("listeners and pools"));
}

#[test]
fn the_examples_in_the_manual_load() {
    let blocks = include_str!("../../../../docs/proxy.md").split("```yaml\n").skip(1);
    let examples = Vec::from_iter(blocks.filter_map(|rest| rest.split("```").next()));
    assert!(!examples.is_empty());
    for example in examples {
        parse(example.replace("caFile: ", "insecureSkipVerify: true # ")).unwrap();
    }
}
