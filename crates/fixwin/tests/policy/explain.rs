use fixwin::Policy;

use crate::parse;

fn policy() -> Policy {
    parse(
        "
rules:
  - name: writes
    limit: 5
    window: 1m
    per: user
    when: { method: [POST, PUT] }
    unless: { role: admin }
    overrides: [{ when: { plan: pro }, limit: 50 }]
  - { name: teams, limit: 7, window: 1m, per: team, missing: shared, shadow: true }
  - { name: exports, limit: 9, window: 1m, per: user, missing: refuse, when: { path: /export } }
exempt: [{ path: /healthz }]
show: [user, role, plan]",
    )
    .unwrap()
}

/// From `name=value name=value`.
fn attributes(request: &str) -> Vec<(&str, &str)> {
    request.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect()
}

#[test]
fn each_cause_has_its_own_reason() {
    let policy = policy();
    for (request, rule, limit, reason) in [
        (
            "method=get",
            0,
            None,
            "method is GET, but the rule applies only when method is POST or PUT",
        ),
        (
            "",
            0,
            None,
            "the request has no method, but the rule applies only when method is POST or PUT",
        ),
        ("method=PUT", 0, Some(5), "the request lacks user, so it gets the shared counter"),
        ("method=PUT ip=192.0.2.1", 0, Some(5), "lacks user, so it is counted by its address"),
        ("method=PUT path=/export", 0, None, "the rule counts by user, which the request lacks"),
        ("path=/healthz", 0, None, "the request is exempt, because path is /healthz"),
        ("method=PUT role=admin", 0, None, "`unless` matches, because role is admin"),
        (
            "method=PUT user=a user=b",
            0,
            None,
            "user has two different values, so the key is unclear",
        ),
        ("method=PUT user=a", 0, Some(5), "method is POST or PUT; the rule counts by user"),
        (
            "method=PUT user=a plan=pro",
            0,
            Some(50),
            "override 1 sets the limit, because plan is pro",
        ),
        (
            "",
            1,
            Some(7),
            "lacks team, so it gets the shared counter; in shadow, so nothing is refused",
        ),
        ("path=/export", 2, Some(0), "the request lacks user, so the rule refuses it"),
    ] {
        let explanation = policy.explain(attributes(request).as_slice());
        let explained = &explanation.rules[rule];
        assert_eq!((explained.applies, explained.limit), (limit.is_some(), limit), "{request}");
        assert!(explained.reason.ends_with(reason), "{explained:?}");
        assert_eq!(explanation.exempt, request == "path=/healthz");
    }
}

#[test]
fn explanation_agrees_with_the_plan_for_every_mix_of_attributes() {
    let policy = policy();
    let all = attributes(
        "method=PUT user=a user=b team=t role=admin plan=pro path=/export path=/healthz",
    );
    for mix in 0..1 << all.len() {
        let chosen = (0..all.len()).filter(|index| mix & (1 << index) != 0);
        let request: Vec<_> = chosen.map(|index| all[index]).collect();
        let explanation = policy.explain(request.as_slice());
        let plan = policy.plan(request.as_slice());
        assert_eq!(explanation.error, plan.as_ref().err().map(ToString::to_string));
        let Ok(plan) = plan else { continue };
        let applying = explanation.rules.into_iter().filter(|rule| rule.applies);
        let explained = applying.map(|rule| (rule.name, rule.key, rule.limit));
        let planned = plan.charges().iter().map(|charge| {
            (charge.rule().name().to_owned(), Some(charge.key_label()), Some(charge.limit))
        });
        assert!(explained.eq(planned), "{request:?}");
    }
}
