//! Policies that would not limit as their authors expect.

use crate::app::Proxied;
use crate::{address, assert_has, outcome_with, serve};

fn validate(top: &str, fields: &str) -> (i32, String) {
    let policy = format!("{top}\nrules: [{{ name: a, limit: 5, window: 1m, {fields} }}]");
    outcome_with(&policy, "validate --strict policy.yaml")
}

#[test]
fn undeclared_name_gets_a_warning_that_says_how_to_declare_it() {
    let (status, printed) = validate("", "per: account");
    assert_ne!(status, 0);
    assert_has(&printed, &["attributes: [account]"]);
}

#[test]
fn declared_names_and_those_of_http_get_no_warning() {
    let fields = "per: [account, ip, header.x-key], when: { plan: pro }";
    let (status, printed) = validate("attributes: [account, plan]", fields);
    assert!(status == 0 && !printed.contains("warning"), "{printed}");
}

#[test]
fn policy_that_declares_names_rejects_any_other() {
    for fields in
        ["per: acount", "when: { acount: a }", "overrides: [{ when: { acount: a }, limit: 9 }]"]
    {
        let (status, printed) = validate("attributes: [account]", fields);
        assert_eq!(status, 2);
        assert_has(&printed, &["policy.yaml:2", "`acount` is not in the top-level `attributes`"]);
    }
}

const METERED: &str = "rules: [{ name: llm, limit: 5, window: 3660d, per: ip, meter: tokens }]";

#[test]
fn proxy_does_not_start_with_a_meter_that_it_would_never_charge() {
    let addresses = format!(
        "--listen {} --proxy-listen {} --upstream http://{}",
        address(),
        address(),
        address()
    );
    let (status, log) = outcome_with(METERED, &format!("serve --config policy.yaml {addresses}"));
    assert_eq!(status, 2);
    assert_has(&log, &["meters.tokens", "estimate", "response_json", "response_header"]);
    // Callers of the API name their amounts.
    assert_eq!(serve(METERED).get("/readyz").status, 200);
}

#[test]
fn nor_does_it_reload_to_one() {
    let proxy = Proxied::start(&format!("meters: {{ tokens: {{ estimate: 5 }} }}\n{METERED}"));
    std::fs::write(proxy.node.policy_file(), METERED).unwrap();
    proxy.node.process.log_with("would never charge");
    assert_eq!([0; 2].map(|_| proxy.post("/", &[], "").status), [200, 429]);
}
