use std::fs;

use fixwin::Policy;
use fixwin::policy::Document;

use crate::parse;

#[test]
fn every_example_loads_without_a_warning() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let paths: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|e| e == "yaml"))
        .collect();
    assert!(paths.len() >= 5);
    for path in paths {
        assert_eq!(
            Policy::parse(&Document::read(&path).unwrap()).unwrap().warnings(),
            [""; 0],
            "{path:?}"
        );
    }
}

#[test]
fn policy_as_people_save_it_loads() {
    let text = "\u{feff}rules:\r\n- name: core\r\n  limit: 5_000\r\n  window: 1 h\r\n  per: Header.X-Api-Key\r\n  when: {Method: get}\r\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(&file, bytes).unwrap();
        let policy = Policy::parse(&Document::read(file.path()).unwrap()).unwrap();
        assert_eq!(
            policy.describe(&policy.rules()[0])[0],
            "5,000 per 1h for each header.x-api-key"
        );
    }
    fs::write(&file, vec![b'#'; 5 << 20]).unwrap();
    assert!(Policy::from_file(file.path()).unwrap_err().to_string().contains("larger than 4 MiB"));
}

#[test]
fn mistake_is_named_with_its_file_line_and_field() {
    for (line, cause) in [
        ("limt: 3", "limt: unknown field; the nearest valid name is `limit`"),
        ("cost: 0", "cost: \"0\" is not a whole number from 1"),
        ("cost: 1,5", "cost: \"1,5\" is not a whole number"),
        ("free_statuses: [6xx]", "nor a class such as 5xx"),
        ("meter: a b", "meter: a meter's name"),
        ("meter:", "meter: "),
        ("per:", "per: the value is blank"),
        ("per: ip, path", "per: \"ip, path\" is not one attribute's name"),
        ("shadow: perhaps", "shadow: "),
        ("missing: refuse", "missing: the rule has no `per`"),
        ("when: { ip: 10.0.0.0/33 }", "when.ip: \"10.0.0.0/33\" is not an address"),
        ("when: { path: login }", "when.path: \"login\" never matches"),
        ("when: { path: [] }", "when.path: the list is empty"),
        ("when: { header.x-version: 1.10 }", "put it in quotes"),
        ("unless: {}", "unless: no attribute is named"),
        ("when: { path: '/users/{id}' }", "write * for a parameter"),
        ("when: { path: * }", "needs quotes"),
        ("when:", "indent the attributes"),
        ("stagger: true", "stagger: one shared counter"),
        ("newcomers: 5", "newcomers: one shared counter"),
        ("timezone: Europe/Berlin", "timezone: a window of fixed length"),
        ("retry_jitter: 2", "retry_jitter: \"2\" is not a length of time"),
        ("window: 2s", "duplicate"),
    ] {
        let error =
            parse(&format!("rules:\n  - name: a\n    limit: 5\n    window: 1s\n    {line}\n"))
                .unwrap_err();
        let error = error.quoting_the_file();
        assert!(
            error.starts_with("policy.yaml:5: ") && error.contains(cause) && error.ends_with(line),
            "{error}"
        );
    }
    for (text, cause) in [
        ("", "policy.yaml"),
        (
            "rules: [{ name: a, limit: 5, window: month, sliding: true }]",
            "sliding: a calendar window",
        ),
        ("rules: [{ name: a, limit: 5, window: day, timezone: Berlin }]", "not a known time zone"),
        (
            "rules: [{ name: a, limit: 5, window: 1s, per: ip, sliding: true, stagger: true }]",
            "stagger: a sliding rule",
        ),
        (
            "rules: [{ name: a, limit: 5, window: 1s, lease: true, sliding: true }]",
            "lease: a lease ends with its window",
        ),
        (
            "rules: [{ name: a, limit: 5, window: 1s, lease: true, keep: 1m }]",
            "lease: `keep` would record",
        ),
        (
            "rules: [{ name: a, limit: 5, window: 1s, per: ip, lease: true, ban: 1m }]",
            "lease: `ban` would punish",
        ),
        ("rules:\n\t- name: a", "indent with spaces"),
        ("rules: []", "a policy has 1 to 2000 rules"),
        ("rules: [{ name: a, limit: 5 }]", "window: this is missing"),
        ("rules: [{ name: a, limit: -5, window: 1s }]", "limit: \"-5\""),
        ("rules: [{ name: a, limit: 5, window: 60 }]", "window: \"60\" is not a length of time"),
        ("rules: [{ name: a b, limit: 5, window: 1s }]", "name: a name goes in headers"),
        ("rules: [&a { name: a, limit: 5, window: 1s }, *a]", "already named a"),
    ] {
        let error = parse(text).unwrap_err();
        let error = error.quoting_the_file();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn attribute_that_http_lacks_is_pointed_out() {
    let policy = parse("rules: [{ name: a, limit: 5, window: 1s, per: headers.x-key }]").unwrap();
    assert!(policy.warnings()[0].contains("`headers.x-key`"));
}
