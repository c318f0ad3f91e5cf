//! What the body of a call asks for, read in one pass.
//!
//! Some servers ignore the case of a name, and they differ on which of two values counts. So names are
//! read in any case, and a body with two values for one that matters is turned down.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use fixwin::policy::Attribute;
use fixwin::policy::text::fold_case;
use memchr::memchr;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::serve::proxy::body_fields::{self, Declared, malformed};
use crate::serve::reply::Problem;

/// The fields that cap a call's output, in lower case.
const OUTPUT_CAPS: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "maxtokens",
    "num_predict",
];
/// The objects in which Gemini, Bedrock and Ollama have that cap. The others have it at the top.
const SETTINGS: &[&str] = &["generationconfig", "generation_config", "inferenceconfig", "options"];
/// The fields whose strings a model reads as text, whatever they look like.
const TEXT_FIELDS: &[&str] = &["content", "text", "input", "prompt", "system", "instructions"];
/// The fields that hold images, files or signatures in base64.
const BINARY_FIELDS: &[&str] = &[
    "data",
    "bytes",
    "file_data",
    "image",
    "images",
    "result",
    "signature",
    "encrypted_content",
    "thoughtsignature",
    "thought_signature",
];
/// What an image or a file is taken to cost, whatever its size.
const FILE_TOKENS: u64 = 250;
const MAX_MODEL_BYTES: usize = 512;

#[derive(Debug, Default)]
pub struct Asked {
    pub model: Option<String>,
    pub has_agent: bool,
    /// A guess, in tokens.
    pub prompt: u64,
    pub max_output: Option<u64>,
    pub is_stream: bool,
    pub is_background: bool,
    /// What makes a stream report its usage, if the body does not ask for that.
    pub asking_for_usage: Option<Edit>,
}

/// Text in place of some bytes of the body.
#[derive(Debug)]
pub struct Edit {
    pub range: Range<usize>,
    pub text: String,
}

impl Asked {
    pub fn read(declared: &Declared, body: Bytes) -> Result<Self, Problem> {
        let asked = match declared {
            _ if body.is_empty() => Self::default(),
            // Audio and images are uploaded so. What comes before the first part could pass for JSON.
            Declared::Multipart(_) if body.trim_ascii_start().starts_with(b"--") => {
                let models =
                    body_fields::find(&[Attribute::Body("model".to_owned())], declared, body)?;
                if models.len() > 1 {
                    return Err(malformed("it names the model twice"));
                }
                Self { model: models.into_iter().next().map(|(_, it)| it), ..Self::default() }
            }
            _ => Self::of_json(&body).map_err(malformed)?,
        };
        if asked.model.as_ref().is_some_and(|model| model.len() > MAX_MODEL_BYTES) {
            return Err(malformed(format!("a model's name has at most {MAX_MODEL_BYTES} bytes")));
        }
        Ok(asked)
    }

    fn of_json(body: &[u8]) -> serde_json::Result<Self> {
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
        let mut json = serde_json::Deserializer::from_slice(text);
        let (mut asked, options) = json.deserialize_map(TopLevel)?;
        json.end()?;
        if !asked.is_stream {
            return Ok(asked);
        }
        let place_of = |part: &[u8]| part.as_ptr().addr() - body.as_ptr().addr();
        asked.asking_for_usage = match options.map(RawValue::get) {
            Some(written) => with_usage(written)?.map(|text| {
                let start = place_of(written.as_bytes());
                Edit { range: start..start + written.len(), text }
            }),
            None => {
                let inside = place_of(text) + "{".len();
                let text = r#""stream_options":{"include_usage":true},"#.to_owned();
                Some(Edit { range: inside..inside, text })
            }
        };
        Ok(asked)
    }
}

/// These `stream_options` with `include_usage`, or `None` if they have it already.
fn with_usage(written: &str) -> serde_json::Result<Option<String>> {
    const NAME: &str = "include_usage";
    if written.len() > 4096 {
        return Err(de::Error::custom("stream_options is too long"));
    }
    let mut options = serde_json::from_str::<Option<Map<_, _>>>(written)?.unwrap_or_default();
    // An escape could hide a second value.
    let is_once = folded(written).matches(NAME).count() == 1 && !written.contains('\\');
    if is_once && options.get(NAME) == Some(&Value::Bool(true)) {
        return Ok(None);
    }
    options.retain(|name, _| folded(name) != NAME);
    options.insert(NAME.to_owned(), true.into());
    serde_json::to_string(&options).map(Some)
}

fn folded(name: &str) -> String {
    String::from_utf8_lossy(&fold_case(name.as_bytes())).into_owned()
}

struct TopLevel;

impl<'de> Visitor<'de> for TopLevel {
    /// With the text of `stream_options`.
    type Value = (Asked, Option<&'de RawValue>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut asked, mut options, mut seen) = (Asked::default(), None, Vec::new());
        while let Some(written) = map.next_key::<String>()? {
            let name = folded(&written);
            match name.as_str() {
                _ if seen.contains(&name) => {
                    return Err(de::Error::custom(format!("it has `{name}` twice")));
                }
                // A server that heeds case would not see these, and use its defaults.
                "model" | "stream_options" if name != written => {
                    return Err(de::Error::custom(format!("write `{name}` in lower case")));
                }
                "model" => asked.model = map.next_value()?,
                "stream" => asked.is_stream = map.next_value::<Option<bool>>()? == Some(true),
                "background" => {
                    // Images have a field of this name, which holds a word such as `transparent`.
                    let value = map.next_value::<&RawValue>()?.get().trim_matches('"');
                    let is_off =
                        ["false", "null", "auto", "opaque", "transparent"].contains(&value);
                    asked.is_background = !is_off;
                }
                "stream_options" => options = Some(map.next_value()?),
                _ => {
                    asked.has_agent |= name == "agent_id";
                    let field = Field::Top.child(&name);
                    map.next_value_seed(Prompt { asked: &mut asked, field })?;
                    continue;
                }
            }
            seen.push(name);
        }
        Ok((asked, options))
    }
}

/// What a value is, by the name that it stands under.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Top,
    Settings,
    OutputCap,
    Text,
    Binary,
    Other,
}

impl Field {
    fn child(self, name: &str) -> Self {
        let is_in = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        match self {
            Self::Top if is_in(SETTINGS) => Self::Settings,
            Self::Top | Self::Settings if is_in(OUTPUT_CAPS) => Self::OutputCap,
            _ if is_in(TEXT_FIELDS) => Self::Text,
            _ if is_in(BINARY_FIELDS) => Self::Binary,
            _ => Self::Other,
        }
    }
}

/// Adds a value, and all that is in it, to the guess at the prompt.
struct Prompt<'a> {
    asked: &'a mut Asked,
    field: Field,
}

impl<'de> DeserializeSeed<'de> for Prompt<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Prompt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            // A model reads the names in a tool's schema and in its arguments.
            self.asked.prompt += tokens_in(name.as_bytes());
            map.next_value_seed(Prompt { asked: self.asked, field: self.field.child(&name) })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Prompt { asked: self.asked, field: self.field })?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let is_data_url = self.field != Field::Text && text.starts_with("data:");
        let is_encoded = (self.field == Field::Binary || is_data_url)
            && text.len() > 1024
            && memchr(b' ', text.as_bytes()).is_none()
            && text.is_ascii();
        self.asked.prompt += if is_encoded { FILE_TOKENS } else { tokens_in(text.as_bytes()) };
        Ok(())
    }

    /// A prompt may be a list of the numbers of its tokens.
    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        match self.field {
            Field::OutputCap => self.asked.max_output = self.asked.max_output.max(Some(number)),
            _ => self.asked.prompt += 1,
        }
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

/// A word is a token, a mark two thirds of one, and three bytes beyond ASCII are one. Long words and
/// text without spaces count by their length.
fn tokens_in(text: &[u8]) -> u64 {
    // Sums that fit a byte let the compiler take many bytes at once.
    let count = |test: fn(u8, u8) -> bool| -> u64 {
        let chunks = text.chunks(128).zip(text.get(1..).unwrap_or_default().chunks(128));
        let in_chunk = |(these, next): (&[u8], &[u8])| {
            these.iter().zip(next).fold(0_u8, |sum, (&a, &b)| sum.wrapping_add(test(a, b).into()))
        };
        chunks.map(in_chunk).map(u64::from).sum()
    };
    let words = count(|a, b| (a <= b' ') & (b > b' ') & b.is_ascii()) + u64::from(!text.is_empty());
    let marks = count(|_, byte| byte.is_ascii_punctuation());
    let foreign = count(|_, byte| !byte.is_ascii());
    (words + marks * 2 / 3).max((text.len() as u64 - foreign) / 6) + foreign / 3
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn asked(body: Value) -> Asked {
        Asked::of_json(body.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn guess_follows_words_marks_and_length() {
        for (piece, tokens) in
            [("word ", 600), ("a\n", 600), ("abcdefghijkl", 1200), ("漢字", 1200), ("[1,2]", 1200)]
        {
            let guess = tokens_in(piece.repeat(600).as_bytes());
            assert!(guess.abs_diff(tokens) <= 1, "{guess} for {piece:?}");
        }
        assert_eq!([tokens_in(b""), tokens_in(b"a")], [0, 1]);
        assert_eq!(asked(json!({"input": [[9906, 1917, 0]]})).prompt, 3);
    }

    #[test]
    fn file_costs_the_same_at_any_size_and_text_cannot_pass_for_one() {
        let file = "QUJD".repeat(30_000);
        let url = format!("data:image/png;base64,{file}");
        for body in [json!({"data": file}), json!({"images": [file]}), json!({"image_url": url})] {
            assert_eq!(asked(body).prompt, FILE_TOKENS);
        }
        for body in [
            json!({"content": url}),
            json!({"result": format!("{file} and then words")}),
            json!({"data": "漢".repeat(20_000)}),
            json!({"tools": {&file: true}}),
        ] {
            assert!(asked(body).prompt >= 20_000);
        }
    }

    #[test]
    fn cap_on_output_counts_only_where_a_server_looks_for_it() {
        for (body, cap) in [
            (json!({"max_tokens": 5, "max_completion_tokens": 9}), Some(9)),
            (json!({"generationConfig": {"maxOutputTokens": 9}}), Some(9)),
            (json!({"inferenceConfig": {"maxTokens": 9}}), Some(9)),
            (json!({"options": {"num_predict": -1}}), None),
            (json!({"metadata": {"max_tokens": 1, "options": {"max_tokens": 1}}}), None),
        ] {
            assert_eq!(asked(body).max_output, cap);
        }
    }

    /// An object of the fields that matter, which may repeat, with a few bytes lost now and then.
    fn body() -> impl Strategy<Value = Vec<u8>> {
        let fields = [
            r#""stream":true"#,
            r#" "stream" : true "#,
            r#""Stream":false"#,
            r#""model":"é""#,
            r#""stream_options":null"#,
            r#""stream\u005foptions": { } "#,
            r#""stream_options":{"include_usage":true}"#,
            r#""stream_options":{"include_usage":true,"include_usage":false,"x":1}"#,
            r#""stream_options":{"include_usage":true,"include\u005fusage":false}"#,
            r#""messages":[{"stream_options":"\"stream\":false"}]"#,
        ];
        let fields = prop::collection::vec(select(fields.to_vec()), 0..4);
        (select(vec!["", " \n", "\u{feff} "]), fields, 0..400_usize).prop_map(
            |(start, fields, lost)| {
                let mut body = format!("{start}{{{}}}", fields.join(",")).into_bytes();
                body.drain(lost.min(body.len())..(lost + 2).min(body.len()));
                body
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn stream_that_passes_asks_for_usage_and_is_otherwise_the_same(mut body in body()) {
            let Ok(asked) = Asked::of_json(&body) else { return Ok(()) };
            let parse = |body: &[u8]| {
                serde_json::from_slice::<Value>(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
            };
            let Ok(mut expected) = parse(&body) else { return Ok(()) };
            prop_assert!(asked.is_stream || expected["stream"] != true);
            if asked.is_stream {
                expected["stream_options"]["include_usage"] = true.into();
            }
            if let Some(edit) = asked.asking_for_usage {
                body.splice(edit.range, edit.text.bytes());
            }
            prop_assert_eq!(parse(&body).unwrap(), expected);
            prop_assert!(Asked::of_json(&body).unwrap().asking_for_usage.is_none());
        }
    }
}
