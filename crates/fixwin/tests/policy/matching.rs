use fixwin::policy::KeyDigest;
use fixwin::policy::{Ambiguous, Plan, PlannedCharge, Policy};
use fixwin::{MemoryStore, Timestamp};

use crate::parse;

type Attributes<'a> = &'a [(&'a str, &'a str)];

fn one_rule(fields: &str) -> Policy {
    parse(&format!("rules: [{{ name: a, limit: 5, window: 1m, {fields} }}]")).unwrap()
}

fn plan(policy: &Policy, attributes: Attributes<'_>) -> Result<Plan, Ambiguous> {
    policy.plan(attributes)
}

fn key(policy: &Policy, attributes: Attributes<'_>) -> KeyDigest {
    let plan = plan(policy, attributes).unwrap();
    let charge = plan.charges().first().unwrap_or_else(|| panic!("{attributes:?} escaped"));
    charge.key.digest().unwrap()
}

/// The limit and cost of the first rule that applies.
fn terms(policy: &Policy, attributes: Attributes<'_>) -> Option<(u64, u64)> {
    let plan = plan(policy, attributes).unwrap();
    let charges: Vec<_> = plan.charges().iter().map(PlannedCharge::store_charge).collect();
    let decision = MemoryStore::new().check_at(&charges, Timestamp::default());
    decision.usages().first().map(|usage| (usage.limit(), usage.spent()))
}

#[test]
fn respelled_path_meets_the_same_rule_and_counter() {
    let policy = one_rule("per: path, when: { path: /Login }");
    for path in [
        "//login",
        "/login/",
        "/%6cogin",
        "/a/../login",
        "/login;x",
        "/LOGIN",
        "/login?a=/b",
        "/login#top",
        "/./login",
        "/a/%2e%2E/login",
        "/a/..;/login",
        "/login;x%2Fy",
        "/a\\..\\login",
        "/../../login",
        "http://example.com/login",
        "/%2Flogin",
    ] {
        assert_eq!(key(&policy, &[("path", path)]), key(&policy, &[("path", "/login")]), "{path}");
    }
    assert_eq!(terms(&policy, &[("path", "/logins")]), None);
}

#[test]
fn respelled_value_is_the_same_key_and_another_value_is_not() {
    let long = "x".repeat(100_000);
    for (name, [one, same, other]) in [
        ("host", ["api.example.com", "API.Example.com.:443", "example.com"]),
        ("host", ["[::1]", "[::1]:80", "[::2]"]),
        ("method", ["GET", "get", "PUT"]),
        ("header.authorization", ["Bearer abc", "bEARER \t abc ", "Bearer ABC"]),
        ("ip", ["192.0.2.1", "[::ffff:192.0.2.1]:80", "192.0.2.2"]),
        ("ip", ["2001:db8:1:2::1", "2001:DB8:1:2:ffff::2", "2001:db8:1:3::1"]),
        ("user", [&long, &long, &long[1..]]),
    ] {
        let policy = one_rule(&format!("per: {name}"));
        let [one, same, other] = [one, same, other].map(|value| key(&policy, &[(name, value)]));
        assert!(one == same && one != other, "{name}");
    }
}

#[test]
fn query_and_cookie_are_found_and_decoded() {
    let policy = one_rule("per: [query.key, cookie.id]");
    let sent = [("path", "/?x=1&%6bey=a+%62"), ("header.cookie", "theme=dark; id=\"%37\"")];
    assert_eq!(key(&policy, &sent), key(&policy, &[("query.key", "a b"), ("cookie.id", "7")]));
}

#[test]
fn parts_of_a_key_do_not_run_together() {
    let policy = one_rule("per: [a, b]");
    assert_ne!(key(&policy, &[("a", "x"), ("b", "yz")]), key(&policy, &[("a", "xy"), ("b", "z")]));
}

#[test]
fn two_values_for_a_key_are_an_error_unless_equal_or_in_shadow() {
    let twice =
        |fields, second| plan(&one_rule(fields), &[("user", "ann"), ("User", second)]).is_ok();
    assert_eq!(
        [
            twice("per: user", "bob"),
            twice("per: user", "ann"),
            twice("per: user, shadow: true", "bob")
        ],
        [false, true, true]
    );
}

#[test]
fn loosening_needs_every_reading_to_match() {
    let policy = parse("rules: [{ name: a, limit: 5, window: 1m }]\nexempt: [{ path: [/healthz, /Static/*] }, { plan: gold }]").unwrap();
    let is_exempt = |attributes: Attributes<'_>| terms(&policy, attributes).is_none();
    assert!(
        ["/healthz", "/healthz?x", "/Static/a.css"].iter().all(|path| is_exempt(&[("path", path)]))
    );
    assert!(
        !["/HEALTHZ", "/login/../healthz", "/Static/../login", "/healthz;x"]
            .iter()
            .any(|path| is_exempt(&[("path", path)]))
    );
    assert!(is_exempt(&[("plan", "gold")]) && !is_exempt(&[("plan", "gold"), ("plan", "free")]));
}

#[test]
fn first_override_sets_the_limit_and_a_lower_one_cannot_be_dodged() {
    let policy = one_rule(
        "cost: 2, overrides: [{ when: { path: /search }, limit: 3 }, { when: { path: /s* }, limit: 9 }]",
    );
    let limits = ["/search", "/SEARCH/", "/shop", "/SHOP"]
        .map(|path| terms(&policy, &[("path", path)]).unwrap());
    assert_eq!(limits, [(3, 2), (3, 2), (9, 2), (5, 2)]);
}

#[test]
fn patterns_are_globs_ranges_and_lists() {
    for (when, name, matching, other) in [
        ("path: /api/*", "path", "/API//", "/apis"),
        ("path: '*/edit'", "path", "/EDIT", "/credit"),
        ("user: a*b*ba", "user", "a-b-ba", "aba"),
        ("method: [post, PUT]", "method", "POST", "GET"),
        ("ip: '::ffff:192.0.2.0/124'", "ip", "192.0.2.15", "192.0.2.16"),
        ("country: no", "country", "no", "false"),
        ("tenant: 007", "tenant", "007", "7"),
        ("user: '*'", "user", "ann", " "),
    ] {
        let policy = one_rule(&format!("when: {{ {when} }}"));
        assert_eq!(
            [matching, other].map(|value| terms(&policy, &[(name, value)]).is_some()),
            [true, false],
            "{when}"
        );
    }
}

#[test]
fn missing_key_is_skipped_shared_or_refused() {
    let outcomes = ["skip", "shared", "refuse"].map(|missing| {
        terms(&one_rule(&format!("per: user, missing: {missing}")), &[("user", "")])
    });
    assert_eq!(outcomes, [None, Some((5, 1)), Some((0, 0))]);
}
