//! The input is the body of an upstream's response, in which a meter's amount is looked for.

use std::io::Write;

use fixwin::Limit;
use fixwin_cli::{BodyScanner, Sum};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use serde_json::{Deserializer, Map, Value, json};

use crate::{Target, owned};

pub const TARGET: Target = Target { seeds: || owned(SEEDS), check };

const SEEDS: &[&str] = &[
    r#"{"text":["\"usage\":{\"n\":0}\\",{"n":1}],"usage":{"n":25,"usage":{"n":3.0}},"n":null}"#,
    r#"{"message":{"usage":{"n":1}}} {"response":{"n":7e1,"usage":{"n":-1}}}"#,
    ": ping\nevent: delta\r\ndata: {\"usage\":\ndata:{\"n\":7}}\r\n\r\ndata: [DONE]\n\n",
];
const PATHS: [&str; 3] = ["usage.n", "usage.usage.n", "n"];
const EVENTS: &str = "text/event-stream";
const JSON: &str = "application/json";

type Document = Map<String, Value>;

fn check(body: &[u8]) {
    for content_type in [JSON, EVENTS] {
        let whole = scan(content_type, "identity", body, usize::MAX);
        for size in [1, 2 + body.len() % 17] {
            assert_eq!(scan(content_type, "identity", body, size), whole);
        }
    }
    // Compressing is slow, so one in eight will do.
    if body.len().is_multiple_of(8) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(body).unwrap();
        let unzipped = scan(JSON, "gzip", &encoder.finish().unwrap(), 1 + body.len() % 17);
        assert_eq!(unzipped, scan(JSON, "identity", body, usize::MAX));
    }
    let documents = Deserializer::from_slice(body).into_iter();
    if let Ok(documents) = documents.collect::<Result<Vec<Document>, _>>() {
        agrees_with_serde_json(&documents, ["\n", "\r\n", "\r"][body.len() % 3]);
    }
}

/// The documents are written afresh, because parsing has dropped repeated names and sorted the rest.
fn agrees_with_serde_json(documents: &[Document], line_end: &str) {
    let values = PATHS.iter().filter_map(|path| last_value(documents, path));
    let expected = values.reduce(|sum, value| sum + value);
    for write in [serde_json::to_string::<Document>, serde_json::to_string_pretty] {
        for (content_type, prefix) in [(JSON, ""), (EVENTS, "data: ")] {
            let mut body = String::new();
            for document in documents {
                let text = write(document).unwrap();
                body.extend(text.lines().flat_map(|line| [prefix, line, line_end]));
                body += line_end;
            }
            let size = 1 + body.len() % 17;
            assert_eq!(scan(content_type, "identity", body.as_bytes(), size).0, expected, "{body}");
        }
    }
}

/// The last number at `path`, rounded up, in the order of the text, with or without a wrapper.
fn last_value(documents: &[Document], path: &str) -> Option<u64> {
    let pointer = format!("/{}", path.replace('.', "/"));
    let mut values = documents.iter().flatten().filter_map(|(name, value)| {
        let is_wrapper = name == "message" || name == "response";
        let top = if is_wrapper { value.clone() } else { json!({ name: value }) };
        let number = top.pointer(&pointer)?.as_f64()?;
        Some(number.ceil() as u64)
            .filter(|&it| number.is_sign_positive() && it <= Limit::MAX_AMOUNT)
    });
    values.next_back()
}

/// The amount in a body that comes in pieces of `size`, and whether its stream has ended.
fn scan(
    content_type: &'static str,
    encoding: &'static str,
    body: &[u8],
    size: usize,
) -> (Option<u64>, bool) {
    let headers = HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (CONTENT_ENCODING, HeaderValue::from_static(encoding)),
    ]);
    let paths = PATHS.map(|path| path.split('.').map(str::to_owned).collect());
    let mut scanner = BodyScanner::new(&headers, false, Sum::scanner(&paths, false)).unwrap();
    body.chunks(size).for_each(|piece| scanner.scan(piece));
    assert!(!scanner.has_failed());
    (scanner.sink().amount(), scanner.is_done())
}
