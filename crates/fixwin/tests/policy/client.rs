//! Who the client is: its token, its address, the case of its values and the need for its body.

use fixwin::admin::{Adjustment, Block, Change};
use fixwin::policy::BodyNeed;
use fixwin::policy::KeyValues;
use fixwin::policy::Policy;
use fixwin::{Engine, MemoryStore};
use http::HeaderMap;
use pollster::block_on;

use crate::parse;

fn policy(rule: &str, top_level: &str) -> Policy {
    parse(&format!("rules: [{{ name: a, limit: 5, window: 1m, {rule} }}]\n{top_level}")).unwrap()
}

#[track_caller]
fn assert_key(policy: &Policy, attributes: &[(&str, &str)], expected: Option<&str>) {
    let plan = policy.plan(attributes).unwrap();
    let key = plan.charges().first().and_then(|charge| charge.key.digest());
    assert_eq!(key, expected.map(|value| KeyValues::from_iter([value]).digest()), "{attributes:?}");
}

#[test]
fn token_is_one_key_under_any_scheme_and_is_never_shown() {
    let policy = policy("per: auth.token", "");
    assert_eq!(policy.warnings(), [""; 0]);
    for header in ["Bearer aBc", "token aBc", " BEARER \t aBc ", "aBc"] {
        assert_key(&policy, &[("header.authorization", header)], Some("aBc"));
    }
    assert_key(&policy, &[("header.authorization", "Bearer ")], None);
    assert_key(&policy, &[("header.x-api-key", "aBc")], None);
    let plan = policy.plan(&[("header.authorization", "Bearer aBc")]).unwrap();
    assert!(plan.charges()[0].key_label().starts_with('#'));
}

#[test]
fn token_is_one_key_in_any_of_its_headers() {
    let policy = policy("per: auth.token", "token_headers: [Authorization, X-Api-Key]");
    let bearer = ("header.authorization", "Bearer abc");
    assert_key(&policy, &[bearer], Some("abc"));
    assert_key(&policy, &[("header.x-api-key", "abc")], Some("abc"));
    assert_key(&policy, &[bearer, ("header.x-api-key", "abc")], Some("abc"));
    assert!(policy.plan(&[bearer, ("header.x-api-key", "other")]).is_err());
}

#[test]
fn caller_still_supplies_a_token_or_a_body_field_itself() {
    let by_token = policy("per: Auth.Token", "");
    let header = ("header.authorization", "Bearer other");
    assert_key(&by_token, &[("AUTH.token", "Bearer aBc"), header], Some("Bearer aBc"));
    assert_key(&by_token, &[("auth.token", ""), header], None);
    assert_key(&policy("per: body.userName", ""), &[("Body.USERNAME", "Ann")], Some("Ann"));
    assert_key(&policy("per: 'body.'", ""), &[("body.", "Ann")], Some("Ann"));
}

#[test]
fn ignored_case_holds_for_keys_conditions_and_overrides() {
    let rule = "per: user, when: { user: '*@X.org' }, unless: { user: Root@x.org }, \
                overrides: [{ when: { user: ÉSA@x.org }, limit: 9 }]";
    let folding = policy(rule, "ignore_case: user\nexempt: [{ user: Ops@x.org }]");
    for user in ["ésa@x.org", "ÉSA@X.ORG", "Éſa@x.org"] {
        assert_key(&folding, &[("user", user), ("user", "ésA@x.org")], Some("ésa@x.org"));
        assert_eq!(folding.plan(&[("user", user)]).unwrap().charges()[0].limit, 9);
    }
    assert_key(&folding, &[("user", "ROOT@x.org")], None);
    assert_key(&folding, &[("user", "oPS@x.org")], None);
    assert_key(&policy(rule, ""), &[("user", "Ann@X.org")], Some("Ann@X.org"));
}

#[test]
fn block_ignores_case_as_the_policy_does_and_an_older_one_still_holds() {
    for show in ["", "show: user"] {
        let before = policy("per: user", show);
        let engine = Engine::new(
            policy("per: user", &format!("ignore_case: user\n{show}")),
            MemoryStore::new(),
        );
        for (policy, user) in [(&before, "Bob"), (&*engine.policy(), "Ann")] {
            let block = Block::new(policy, vec![("user".into(), vec![user.into()])]).unwrap();
            let adjustment = Adjustment::new(Change::Block { block }, engine.store().now());
            block_on(engine.admin().adjust(&adjustment)).unwrap();
        }
        let blocked =
            ["ann", "aNN", "Bob", "cy"].map(|it| engine.planner().block_on(&[("user", it)]));
        assert_eq!(blocked.map(|block| block.is_some()), [true, true, true, false], "{show}");
    }
}

fn client(header: &'static str, peer: &str, lines: &[&str]) -> String {
    let top_level = format!("trusted_proxies: 10.0.0.0/8\nclient_ip_header: {header}");
    let mut headers = HeaderMap::new();
    headers.insert("x-forwarded-for", "198.51.100.66".parse().unwrap());
    for line in lines {
        headers.append(header, line.parse().unwrap());
    }
    let policy = policy("per: ip", &top_level);
    policy.trusted_proxies().client(peer.parse().unwrap(), &headers).address.to_string()
}

#[test]
fn chosen_header_names_the_client_only_for_a_trusted_proxy() {
    assert_eq!(client("CF-Connecting-IP", "10.0.0.1", &["192.0.2.1"]), "192.0.2.1");
    assert_eq!(client("CF-Connecting-IP", "10.0.0.1", &[]), "10.0.0.1");
    assert_eq!(client("CF-Connecting-IP", "203.0.113.7", &["192.0.2.1"]), "203.0.113.7");
}

#[test]
fn forwarded_is_read_as_in_rfc_7239() {
    for (lines, expected) in [
        (&["for=192.0.2.60;proto=http;by=203.0.113.43"][..], "192.0.2.60"),
        (&[r#"proto=https; For="[2001:db8::17]:4711""#], "2001:db8::17"),
        (&[r#"for="192.0.2.1:80""#], "192.0.2.1"),
        (&[r#"for="192.0.2.1:_port""#], "192.0.2.1"),
        (&["for=198.51.100.9, for=192.0.2.1,, for=10.0.0.2"], "192.0.2.1"),
        (&["for=198.51.100.9", "for=192.0.2.1", "for=10.0.0.2"], "192.0.2.1"),
        (&[r#"for="198.51.100.9, for=192.0.2.1"#], "192.0.2.1"),
        (&[r#"for=192.0.2.1;host="a\",for=198.51.100.9;b=\\""#], "192.0.2.1"),
        (&["for=192.0.2.1;for=198.51.100.9"], "10.0.0.1"),
        (&["for=198.51.100.9, for=_hidden, for=10.0.0.2"], "10.0.0.2"),
        (&["for=198.51.100.9, proto=https"], "10.0.0.1"),
        (&["192.0.2.1"], "10.0.0.1"),
    ] {
        assert_eq!(client("Forwarded", "10.0.0.1", lines), expected, "{lines:?}");
    }
}

#[test]
fn body_is_needed_only_where_it_could_change_the_plan() {
    for (rule, top_level) in [
        ("per: body.a, when: { path: /login }", ""),
        ("per: body.a, unless: { path: /other }", ""),
        ("per: body.a", "exempt: [{ path: /other }]"),
        ("when: { path: /login, body.a: b }", ""),
        ("unless: { path: /login, body.a: b }", ""),
        ("overrides: [{ when: { path: /login, body.a: b }, limit: 1 }]", ""),
        ("per: ip", "exempt: [{ path: /login, body.a: b }]"),
    ] {
        let policy = policy(rule, top_level);
        let needs = ["/login", "/other"].map(|path| policy.needs_body(&[("path", path)]));
        assert_eq!(needs, [BodyNeed::Enforced, BodyNeed::None], "{rule} {top_level}");
    }
}

#[test]
fn likely_mistake_is_named() {
    for line in [
        "client_ip_header: two words",
        "client_ip_header: header.x-real-ip",
        "token_headers: []",
        "ignore_case: path",
    ] {
        let text = format!("rules: [{{ name: a, limit: 5, window: 1m }}]\n{line}");
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.contains(line.split(' ').next().unwrap()), "{error}");
    }
    let typo = policy("per: body.email, missing: skip", "ignore_case: body.mail");
    assert!(matches!(typo.warnings(), [it] if it.contains("looks at `body.mail`")));
}
