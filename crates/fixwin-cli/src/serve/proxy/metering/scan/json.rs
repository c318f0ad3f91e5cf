use std::sync::Arc;

use memchr::memchr2;

use super::paths::{FieldId, Paths};

/// No name in a path is longer, and no amount or model's name needs to be.
const MAX_TOKEN_BYTES: usize = 128;

/// What stands at the end of a path.
#[derive(Debug, Clone, Copy)]
pub enum Found<'a> {
    /// The start of an object or an array.
    Container,
    /// A number, `null`, `true` or `false`.
    Literal(&'a [u8]),
    /// The start of a string, as it is written.
    Text(&'a [u8]),
}

/// Is told of each value at the end of a path, with that path's tag.
pub trait Sink {
    type Tag: Copy;

    fn note(&mut self, tag: Self::Tag, found: Found<'_>);
}

/// Follows paths through JSON documents, one after another.
///
/// It does not validate. It tracks only strings and nesting, which is enough to know where each
/// value stands.
pub struct JsonScanner<S: Sink> {
    pub sink: S,
    paths: Arc<Paths<S::Tag>>,
    /// For each open object or array that lies on a path, what follows a comma in it. Outermost first.
    followed: Vec<Expected>,
    /// How many objects and arrays are open inside those. No path leads into them.
    skipped: u64,
    expected: Expected,
    inside: Inside,
    /// The name or value that is being read, cut off one byte past the longest that matters.
    token: Vec<u8>,
}

/// What the next token means to the paths.
#[derive(Clone, Copy)]
enum Expected {
    NameIn(FieldId),
    ValueOf(FieldId),
    Nothing,
}

#[derive(Clone, Copy)]
enum Inside {
    Structure,
    String,
    /// In a string, just after a backslash.
    Escape,
    Literal,
    NotJson,
}

impl<S: Sink> JsonScanner<S> {
    pub fn new(paths: Arc<Paths<S::Tag>>, sink: S) -> Self {
        Self {
            sink,
            paths,
            followed: Vec::new(),
            skipped: 0,
            expected: Expected::Nothing,
            inside: Inside::Structure,
            token: Vec::new(),
        }
    }

    /// Begins a new document, whatever state the last one was left in.
    pub fn restart(&mut self) {
        self.followed.clear();
        self.skipped = 0;
        self.expected = Expected::Nothing;
        self.inside = Inside::Structure;
    }

    pub fn scan(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let length = match self.inside {
                Inside::Structure => self.read_structure(bytes),
                Inside::String => self.read_string(bytes),
                Inside::Escape => {
                    self.inside = Inside::String;
                    1
                }
                Inside::Literal => self.read_literal(bytes),
                Inside::NotJson => return,
            };
            bytes = &bytes[length..];
        }
    }

    /// Each `read_` function says how many of `bytes` it has read.
    fn read_structure(&mut self, bytes: &[u8]) -> usize {
        for (position, &byte) in bytes.iter().enumerate() {
            match byte {
                b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
                b'{' | b'[' => self.open(byte == b'{'),
                _ if self.is_between_documents() => {
                    self.inside = Inside::NotJson;
                    break;
                }
                b'"' => {
                    self.begin_token(Inside::String);
                    return position + 1;
                }
                b'}' | b']' => self.close(),
                b',' if self.skipped == 0 => {
                    self.expected = self.followed.last().copied().unwrap_or(Expected::Nothing);
                }
                _ if self.tag().is_some() => {
                    self.begin_token(Inside::Literal);
                    return position;
                }
                _ => {}
            }
        }
        bytes.len()
    }

    fn read_string(&mut self, bytes: &[u8]) -> usize {
        let Some(position) = memchr2(b'"', b'\\', bytes) else {
            self.keep(bytes);
            return bytes.len();
        };
        if bytes[position] == b'\\' {
            // The backslash stays in a name, so that what is left of it matches no other name.
            self.keep(&bytes[..=position]);
            self.inside = Inside::Escape;
        } else {
            self.keep(&bytes[..position]);
            self.end_string();
        }
        position + 1
    }

    fn read_literal(&mut self, bytes: &[u8]) -> usize {
        let end = bytes.iter().position(|byte| b",}] \t\r\n".contains(byte));
        let length = end.unwrap_or(bytes.len());
        self.keep(&bytes[..length]);
        if end.is_some() {
            if let Some(tag) = self.tag().filter(|_| self.token.len() <= MAX_TOKEN_BYTES) {
                self.sink.note(tag, Found::Literal(&self.token));
            }
            self.expected = Expected::Nothing;
            self.inside = Inside::Structure;
        }
        length
    }

    fn end_string(&mut self) {
        if let Some(tag) = self.tag() {
            self.sink.note(tag, Found::Text(&self.token));
        }
        let field = match self.expected {
            Expected::NameIn(parent) => self.paths.child(parent, &self.token),
            _ => None,
        };
        self.expected = field.map_or(Expected::Nothing, Expected::ValueOf);
        self.inside = Inside::Structure;
    }

    fn open(&mut self, is_object: bool) {
        if let Some(tag) = self.tag() {
            self.sink.note(tag, Found::Container);
        }
        let field = match self.expected {
            Expected::ValueOf(field) => Some(field),
            _ => self.is_between_documents().then_some(FieldId::ROOT),
        };
        let first = match field {
            Some(object) if is_object => Some(Expected::NameIn(object)),
            array => array.and_then(|array| self.paths.element(array)).map(Expected::ValueOf),
        };
        self.followed.extend(first);
        self.skipped += u64::from(first.is_none());
        self.expected = first.unwrap_or(Expected::Nothing);
    }

    fn close(&mut self) {
        if self.skipped > 0 {
            self.skipped -= 1;
        } else {
            self.followed.pop();
        }
        self.expected = Expected::Nothing;
    }

    /// That of the path which ends at the next value.
    fn tag(&self) -> Option<S::Tag> {
        if let Expected::ValueOf(field) = self.expected { self.paths.tag(field) } else { None }
    }

    fn is_between_documents(&self) -> bool {
        self.followed.is_empty() && self.skipped == 0
    }

    fn begin_token(&mut self, inside: Inside) {
        self.token.clear();
        self.inside = inside;
    }

    fn keep(&mut self, bytes: &[u8]) {
        if matches!(self.expected, Expected::NameIn(_)) || self.tag().is_some() {
            let room = MAX_TOKEN_BYTES + 1 - self.token.len();
            self.token.extend_from_slice(&bytes[..room.min(bytes.len())]);
        }
    }
}
