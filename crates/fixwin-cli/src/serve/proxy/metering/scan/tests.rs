use super::*;

const EVENTS: &str = "text/event-stream; charset=utf-8";
const JSON: &str = "application/json";

fn scanner(content_type: &str, encoding: &str, paths: &[&str]) -> Option<BodyScanner<Sum>> {
    let headers = HeaderMap::from_iter([
        (CONTENT_TYPE, content_type.parse().unwrap()),
        (CONTENT_ENCODING, encoding.parse().unwrap()),
    ]);
    let steps = |path: &&str| path.split('.').map(str::to_owned).collect::<Vec<_>>();
    BodyScanner::new(&headers, false, Sum::scanner(&Vec::from_iter(paths.iter().map(steps)), false))
}

/// The amount in `body`, which must be the same in pieces of any size.
#[track_caller]
fn amount(content_type: &str, paths: &[&str], body: &str) -> Option<u64> {
    let in_pieces_of = |size| {
        let mut scanner = scanner(content_type, "identity", paths)?;
        body.as_bytes().chunks(size).for_each(|piece| scanner.scan(piece));
        scanner.sink().amount()
    };
    let whole = in_pieces_of(usize::MAX);
    (1..20).for_each(|size| assert_eq!(in_pieces_of(size), whole, "in pieces of {size}"));
    whole
}

#[test]
fn wrapped_figure_is_the_same_figure_even_if_the_policy_lists_both() {
    let start = r#"data: {"message":{"usage":{"in":25,"out":1}}}"#;
    for delta in [r#"{"out":15}"#, r#"{"in":null,"out":15}"#, r#"{"in":25,"out":15}"#] {
        let stream = format!("{start}\n\ndata: {{\"usage\":{delta}}}\n\n");
        for paths in [
            &["usage.in", "usage.out"][..],
            &["message.usage.in", "usage.out"],
            &["message.usage.in", "message.usage.out", "usage.in", "usage.out"],
        ] {
            assert_eq!(amount(EVENTS, paths, &stream), Some(40), "{paths:?} in {stream}");
        }
    }
}

#[test]
fn only_a_number_at_the_path_is_a_value_and_is_rounded_up() {
    let long = format!("{}7", "0".repeat(200));
    for value in ["null", "true", "\"7\"", "-7", "1e15", "NaN", "[7]", "{\"n\":7}", &long] {
        assert_eq!(amount(JSON, &["n"], &format!("{{\"n\":{value}}}")), None, "{value}");
    }
    for value in ["70", " 70 ", "70.0", "69.1", "7e1"] {
        assert_eq!(amount(JSON, &["n"], &format!("{{\"n\":{value}}}")), Some(70), "{value}");
    }
    assert_eq!(amount(JSON, &["n"], "{\"n\":7"), None, "the number may go on");
}

#[test]
fn only_the_data_of_events_is_read() {
    for other in [
        ": {\"n\":0}",
        "event: {\"n\":0}",
        "metadata: {\"n\":0}",
        "data: the model says {\"n\":0}",
        "data: {\"text\":\"\\n\\ndata: {\\\"n\\\":0}\"}",
        "data: {\"left open\":[\"",
        "data: [DONE]",
    ] {
        let figure = "data:{\"n\":7}\n\n";
        assert_eq!(amount(EVENTS, &["n"], &format!("{figure}{other}\n\n")), Some(7), "{other}");
        assert_eq!(amount(EVENTS, &["n"], &format!("{other}\n\n{figure}")), Some(7), "{other}");
    }
    assert_eq!(amount("text/plain", &["n"], "{\"n\":0}"), None);
}

#[test]
fn stream_is_done_while_its_latest_event_says_so() {
    let mut scanner = scanner(EVENTS, "identity", &["n"]).unwrap();
    for (data, is_done) in
        [("[DONE]", true), ("{\"n\":7}", false), ("[DONE]?", false), ("[DONE]", true)]
    {
        scanner.scan(format!("data: {data}\n\n").as_bytes());
        assert_eq!(scanner.is_done(), is_done, "{data}");
    }
}

#[test]
fn nesting_and_names_may_be_of_any_size() {
    let deep = "[{\"n\":".repeat(5000) + "0" + &"}]".repeat(5000);
    let body = format!("{{\"n\":7,\"{}\":0,\"deep\":{deep},\"m\":1}}", "n".repeat(5000));
    assert_eq!(amount(JSON, &["n", "m"], &body), Some(8));
}

#[test]
fn gzip_that_breaks_is_a_failure_and_other_encodings_are_not_read() {
    let mut broken = scanner(JSON, "gzip", &["n"]).unwrap();
    broken.scan(b"{\"n\":7, \"but\":\"this is not gzip\"}");
    assert!(broken.has_failed() && broken.sink().amount().is_none());
    assert!(scanner(JSON, "br", &["n"]).is_none());
}
