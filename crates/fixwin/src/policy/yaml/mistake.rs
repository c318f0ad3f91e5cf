//! What is wrong with a file, in two forms: one for logs, and one for the file's author.

use std::fmt::{self, Display};

use serde_saphyr::Spanned;

use super::Document;

/// A policy or rule file that cannot be used.
///
/// `Display` and `Debug` name the file, line, field and cause. They repeat none of the file's values,
/// because a condition may hold an API key.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{for_log}")]
pub struct InvalidFile {
    for_log: String,
    quoting: String,
}

impl InvalidFile {
    /// An error about a file as a whole.
    pub fn new(file_name: impl Display, cause: impl Display) -> Self {
        let message = format!("{file_name}: {cause}");
        Self { for_log: message.clone(), quoting: message }
    }

    /// The message with the bad value and its line. Show it to the file's author, and do not log it.
    pub fn quoting_the_file(&self) -> &str {
        &self.quoting
    }
}

impl fmt::Debug for InvalidFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InvalidFile").field(&self.for_log).finish()
    }
}

/// An error or a warning about one line of a document.
///
/// Put text from the file into a message only with `{:?}`. The form for logs has the word "this" in
/// place of whatever stands in double quotes.
pub struct Mistake {
    /// Counted from 1, and 0 if it is unknown.
    line: usize,
    message: String,
    message_for_log: String,
}

impl Mistake {
    /// A mistake in `field`, on the line where the value `written` is defined.
    pub fn new<T>(written: &Spanned<T>, field: &str, cause: impl Display) -> Self {
        Self::on_line(written.defined.line() as usize, format!("{field}: {cause}"))
    }

    pub(crate) fn on_line(line: usize, message: String) -> Self {
        Self { line, message_for_log: without_quoted_text(&message), message }
    }

    /// Gives logs another message, for one that has text from the file outside of double quotes.
    #[must_use]
    pub fn logged_as(self, message: &str) -> Self {
        Self { message_for_log: without_quoted_text(message), ..self }
    }

    pub(super) fn line(&self) -> usize {
        self.line
    }

    pub(super) fn for_log(&self, file_name: &str) -> String {
        format!("{}: {}", self.location(file_name), self.message_for_log)
    }

    pub(super) fn into_error(self, document: &Document) -> InvalidFile {
        let mut quoting = format!("{}: {:.1000}", self.location(&document.name), self.message);
        if let Some(text) = self.line.checked_sub(1).and_then(|at| document.text.lines().nth(at)) {
            quoting += &format!("\n{:>5} | {text:.200}", self.line);
        }
        InvalidFile { for_log: self.for_log(&document.name), quoting }
    }

    fn location(&self, file_name: &str) -> String {
        match self.line {
            0 => file_name.to_owned(),
            line => format!("{file_name}:{line}"),
        }
    }
}

/// `cost: "x" is not a number` as `cost: this is not a number`.
fn without_quoted_text(message: &str) -> String {
    let mut kept = String::new();
    let mut is_in_quotes = false;
    let mut characters = message.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_in_quotes => {
                is_in_quotes = false;
                kept.push_str("this");
            }
            '"' => is_in_quotes = true,
            '\\' if is_in_quotes => {
                let _escaped = characters.next();
            }
            _ if is_in_quotes => {}
            _ => kept.push(character),
        }
    }
    kept
}
