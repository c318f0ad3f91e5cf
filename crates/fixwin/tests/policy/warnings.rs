use crate::parse;

/// The warnings for a rule whose further `lines` start on line 6.
fn warnings(lines: &str) -> Vec<String> {
    let text = format!("rules:\n  - name: a\n    limit: 5\n    window: 1s\n    per: ip\n{lines}");
    parse(&text).unwrap().warnings().to_vec()
}

#[test]
fn blank_field_loads() {
    for field in ["    missing", "    sliding", "    cost", "    overrides", "exempt", "headers"] {
        assert_eq!(warnings(&format!("{field}:")), [""; 0]);
    }
}

#[test]
fn repeated_override_is_pointed_out_however_it_is_spelled() {
    let warnings = warnings(
        "    overrides:
      - { when: { path: /a, method: [GET, PUT] }, limit: 7 }
      - { when: { path: /a, method: GET }, limit: 8 }
      - { when: { Method: [put, get], path: /a }, limit: 9 }",
    );
    let expected = "policy.yaml:9: overrides: the override on line 7 has the same condition";
    assert!(warnings.len() == 1 && warnings[0].starts_with(expected), "{warnings:?}");
}

#[test]
fn unknown_method_is_pointed_out() {
    assert_eq!(
        warnings("    when: { method: [post, PSOT, PROPFIND, 'P*'] }"),
        ["policy.yaml:6: when.method: `PSOT` is not a known HTTP method, so it may be a typo"]
    );
}

#[test]
fn flood_of_warnings_is_cut_short() {
    let same = "      - { when: { path: /a }, limit: 7 }\n".repeat(301);
    let warnings = warnings(&format!("    overrides:\n{same}"));
    assert_eq!(warnings[100..], ["policy.yaml: and 200 more warnings"]);
}
