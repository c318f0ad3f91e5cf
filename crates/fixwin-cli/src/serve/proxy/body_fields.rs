//! The `body.NAME` attributes: fields of a JSON or form body.
//!
//! The upstream may read a body otherwise than we do. So a field gets every value that a common server
//! could find, and a body that servers could disagree on has no fields at all.

use std::fmt;
use std::time::Duration;

use fixwin::policy::Attribute;
use fixwin::policy::text::fold_case;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Request};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::request_body::RequestBody;
use crate::serve::reply::Problem;

/// A larger body has no fields.
const MAX_BYTES: usize = 64 << 10;

type Fields = Vec<(Attribute, String)>;

/// The values that the body of `request` has for `attributes`. All of it is still passed on.
pub async fn read(
    attributes: &[Attribute],
    request: &mut Request<RequestBody>,
    timeout: Duration,
) -> Result<Fields, Problem> {
    let Some(declared) = Declared::of(request.headers()) else { return Ok(Fields::new()) };
    let body = request.body_mut().read_ahead(MAX_BYTES, timeout).await?;
    Ok(body.map(|body| find(attributes, declared, &body)).unwrap_or_default())
}

/// What a request's headers say of its body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Declared {
    /// A form, or nothing. Some servers take both for a form.
    Form,
    /// Any other type. Many servers read JSON whatever the type is.
    Other,
}

impl Declared {
    /// `None` if the body is compressed, multipart, in another charset or of more than one type.
    fn of(headers: &HeaderMap) -> Option<Self> {
        let mut codings = headers.get_all(CONTENT_ENCODING).iter();
        let mut types = headers.get_all(CONTENT_TYPE).iter();
        let declared = types.next().map_or(Ok(""), |it| it.to_str()).ok()?.to_ascii_lowercase();
        let mut parts = declared.split(';').map(str::trim);
        let media_type = parts.next()?;
        let mut charsets = parts.filter_map(|part| part.strip_prefix("charset"));
        let is_plain = |charset: &str| {
            matches!(charset.trim_matches(['=', '"', ' ']), "utf-8" | "us-ascii" | "iso-8859-1")
        };
        let is_readable = codings.all(|coding| coding == "identity")
            && types.next().is_none()
            && !declared.contains(',')
            && !media_type.starts_with("multipart/")
            && charsets.all(is_plain);
        let is_form = matches!(media_type, "" | "application/x-www-form-urlencoded");
        is_readable.then_some(if is_form { Self::Form } else { Self::Other })
    }
}

fn find(attributes: &[Attribute], declared: Declared, body: &[u8]) -> Fields {
    let mut search = Search::new(attributes);
    // A form has its braces encoded. With a bare one, a lenient server might find JSON in it.
    if (declared == Declared::Other || body.contains(&b'{')) && search.json(body).is_err() {
        return Fields::new();
    }
    if declared == Declared::Form {
        search.form(body);
    }
    search.found
}

struct Search<'a> {
    /// Each attribute, with the path of its field.
    wanted: Vec<(String, &'a Attribute)>,
    /// Where the search is in the body.
    path: String,
    found: Fields,
}

impl<'a> Search<'a> {
    fn new(attributes: &'a [Attribute]) -> Self {
        let wanted = attributes.iter().filter_map(|attribute| match attribute {
            Attribute::Body(name) => Some((path_of(name), attribute)),
            _ => None,
        });
        Self { wanted: wanted.collect(), path: String::new(), found: Fields::new() }
    }

    fn json(&mut self, body: &[u8]) -> serde_json::Result<()> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut json = serde_json::Deserializer::from_slice(body);
        self.deserialize(&mut json)?;
        json.end()
    }

    fn form(&mut self, body: &[u8]) {
        for (name, value) in form_urlencoded::parse(body) {
            self.path = path_of(&name);
            self.note(value);
        }
    }

    fn note(&mut self, value: impl fmt::Display) {
        for (_, attribute) in self.wanted.iter().filter(|(path, _)| *path == self.path) {
            self.found.push(((*attribute).clone(), trimmed(&value.to_string()).to_owned()));
        }
    }
}

/// `.user.email` for `user[email]` and `User.Email`. Go and ASP.NET ignore the case of a name, and
/// PHP ends it at a NUL.
fn path_of(name: &str) -> String {
    let name = name.split('\0').next().unwrap_or_default();
    let name = String::from_utf8_lossy(&fold_case(name.as_bytes())).into_owned();
    let steps = name.split(['.', '[', ']']).map(trimmed).filter(|step| !step.is_empty());
    steps.flat_map(|step| [".", step]).collect()
}

/// Servers strip more than ASCII's spaces from what a user typed.
fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}')
}

impl<'de> DeserializeSeed<'de> for &mut Search<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if self.wanted.iter().any(|(path, _)| path.starts_with(&self.path)) {
            return json.deserialize_any(self);
        }
        json.deserialize_ignored_any(IgnoredAny).map(drop)
    }
}

/// A `serde_json::Value` would keep only the last value of a repeated name.
impl<'de> Visitor<'de> for &mut Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        while let Some(name) = map.next_key::<String>()? {
            self.path.push_str(&path_of(&name));
            map.next_value_seed(&mut *self)?;
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.note(text);
        Ok(())
    }

    fn visit_bool<E>(self, truth: bool) -> Result<(), E> {
        self.note(truth);
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.note(number);
        Ok(())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.note(number);
        Ok(())
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.note(number);
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
