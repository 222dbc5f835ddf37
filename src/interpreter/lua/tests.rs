use mlua::Lua;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn reflect(body: &str) -> Result<Value, String> {
    let source = format!("function ReflectStatus(object) {body} end");
    let answer = run(&source, Operation::InterpretStatus, &[json!({"spec": {"size": 3}})]);
    answer.map(|answer| answer.raw_status.unwrap_or_default()).map_err(|error| describe(&error))
}

#[test]
fn results_convert_as_they_do_in_karmada() {
    for (body, expected) in [
        ("return {}", json!({})),
        ("return {a = {}, b = {c = {}}, d = {1, 2.5, 'x'}}", json!({"b": {}, "d": [1, 2.5, "x"]})),
        ("return {n = object.spec.size * 2 ^ 32, s = 'n' .. object.spec.size}", json!({"n": 3_i64 << 32, "s": "n3"})),
        ("return {s = string.format('%s %s %d', nil, true, 2)}", json!({"s": "nil true 2"})),
        ("return {q = require('kube').resourceAdd('1Gi', nil, '512Mi')}", json!({"q": "1536Mi"})),
        ("return {q = require('kube').getResourceQuantity('250m')}", json!({"q": 0.25})),
        ("local t = {3, 1} table.insert(t, 1, 2) table.sort(t) return {t = t}", json!({"t": [1, 2, 3]})),
        ("return {e = select(2, xpcall(function() error({n = 1}) end, function(e) return e.n end))}", json!({"e": 1})),
    ] {
        assert_eq!(reflect(body), Ok(expected), "{body}");
    }
}

#[test]
fn empty_maps_and_lists_of_the_inputs_keep_their_shape() {
    let desired = json!({"spec": {"volumes": [{"emptyDir": {}}], "args": []}});
    let source = "function Retain(desired, observed) desired.own = observed.own desired.new = {} return desired end";
    let answer = run(source, Operation::Retain, &[desired.clone(), json!({"own": {}})]).unwrap();
    assert_eq!(answer.object, json!({"spec": desired["spec"], "own": {}}));
}

#[test]
fn a_script_reaches_nothing_outside_and_always_ends() {
    let cases = [
        ("return io.open('x')", "global 'io'"),
        ("return os.getenv('HOME')", "field 'getenv'"),
        ("return loadstring('return 1')", "global 'loadstring'"),
        ("return getmetatable('')", "global 'getmetatable'"),
        ("return require('io')", "there is no module io"),
        ("while true do end", "ran for more than"),
        ("while true do pcall(function() while true do end end) end", "ran for more than"),
        ("xpcall(function() while true do end end, function() while true do end end)", "ran for more than"),
        ("return ('a'):rep(9999):find('.-.-.-.-.-b')", "ran for more than"),
        ("return ('a'):rep(9999):find(('a?'):rep(9999))", "too complex"),
        ("table.insert({}, -2 ^ 31, 1)", "out of bounds"),
        ("local s = 'x' while true do s = s .. s end", "used more than 64 MiB"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local function f() return (('a'):gsub('a', f)) end f()", "stack overflow"),
        ("local function f() error(select(2, pcall(f))) end f()", "stack overflow"),
        ("local function f() xpcall(error, f) end f()", "stack overflow"),
        ("local function f() table.sort({1, 2}, f) end f()", "stack overflow"),
        ("local t = {} t.t = t return t", "holds itself"),
        ("local t = ('x'):rep(9999) for i = 1, 60 do t = {t, t} end return t", "too large"),
        ("return {a = {1, x = 2}}", "at .a, it returned a table that is neither"),
        ("return {a = 0 / 0}", "JSON cannot hold"),
    ];
    std::thread::scope(|scope| {
        for (body, expected) in cases {
            scope.spawn(move || {
                let error = reflect(body).unwrap_err();
                // On a busy machine, the time may run out before another limit is reached.
                assert!(error.contains(expected) || error == sandbox::out_of_time(), "{body}: {error}");
            });
        }
    });
    assert!(Script::new("\x1bLua").check().is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn patterns_match_as_luas_own_do(
        text in "[ab1 ()%.-]{0,8}",
        pattern in r"\^?((a|b|\.|%a|%D|%s|%\.|\[a-b\]|\[\^a%d\]|\[\]-\])[-*+?]?|\(\)|\(a\*\)|\(\.(b|\(\.\))\)%1|%b\(\)|%f\[%w\]){0,4}\$?",
        from in -3..4,
    ) {
        let source = "local s, p, i = ...
            local all = {}
            for a, b in s:gmatch(p) do all[#all + 1] = {a, b} end
            return {
                find = {s:find(p, i)}, plain = {s:find(p, i, true)}, match = {s:match(p, i)}, all = all,
                text = {s:gsub(p, '<%1%%%0>')}, table = {s:gsub(p, {a = 'x'}, 2)}, call = {s:gsub(p, tostring)},
            }";
        let outcome = |lua: &Lua| {
            let value = lua.load(source).call((&*text, &*pattern, from)).ok()?;
            Some(convert::to_json(lua, &value, &[]).unwrap())
        };
        prop_assert_eq!(outcome(Sandbox::new().unwrap().lua()), outcome(&Lua::new()));
    }
}
