//! The YAML parser's errors, reworded for the person who wrote the file.

use serde_path_to_error::{Path, Segment};
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, MessageFormatter, UserMessageFormatter};

use super::{Mistake, limits, without_comment};

/// The fields whose maps have names that the author chooses. A slip can make a secret such a name,
/// as the missing brackets do in `when: { header.x-api-key: key1, key2 }`.
const FREE_FORM_FIELDS: [&str; 4] = ["when", "unless", "exempt", "metadata"];
const NO_BREAK_SPACE: char = '\u{a0}';

pub fn describe(error: &Error, path: &Path, text: &str) -> Mistake {
    let line = error.location().map_or(0, |location| location.line() as usize);
    let error = innermost(error);
    if let Some(limit) = limits::describe(error) {
        return Mistake::on_line(line, limit);
    }
    if let Some(line) = line_with_stray_no_break_space(text, line) {
        let cause = "this line has a no-break space (U+00A0), which YAML does not take for a \
                     space; replace it with an ordinary one";
        return Mistake::on_line(line, cause.to_owned());
    }

    // `Spanned` adds a step named `value`, which is not in the file.
    let mut steps: Vec<_> = path.iter().filter(|step| field_name(step) != Some("value")).collect();
    if let Error::SerdeUnknownField { field, expected, .. } = error {
        steps.pop_if(|last| field_name(last) == Some(field));
        return unknown_field(line, &steps, field, expected);
    }
    let cause = cause(error);
    let is_free_form =
        |step: &&Segment| FREE_FORM_FIELDS.iter().any(|it| field_name(step) == Some(it));
    let safe_steps = steps.iter().position(is_free_form).map_or(steps.len(), |index| index + 1);
    Mistake::on_line(line, message(&steps, &cause))
        .logged_as(&message(&steps[..safe_steps], &cause))
}

fn innermost(error: &Error) -> &Error {
    match error.without_snippet() {
        Error::AliasError { error, .. } => innermost(error),
        error => error,
    }
}

/// Repeats nothing from the file, although some of the parser's own messages do.
fn cause(error: &Error) -> String {
    match error {
        Error::Eof { .. } => "the file is empty, or ends too early".to_owned(),
        Error::MultipleDocuments { .. } => {
            "a second YAML document starts here, and a file may have only one".to_owned()
        }
        Error::DuplicateMappingKey { .. } => "duplicate name; the same map has it above".to_owned(),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Error::SerdeUnknownVariant { expected, .. } => {
            format!("expected one of {}", expected.join(", "))
        }
        Error::Unexpected { expected, .. } => format!("expected {expected}"),
        Error::TaggedEnumMismatch { .. } => "YAML reads a leading ! as a tag; remove it".to_owned(),
        Error::NonFiniteFloat { .. } | Error::FloatUnderflow { .. } => {
            "YAML reads this as a number; put it in quotes".to_owned()
        }
        _ => {
            let message = UserMessageFormatter.format_message(error);
            hint(error).map_or_else(|| message.to_string(), |hint| format!("{message} ({hint})"))
        }
    }
}

fn hint(error: &Error) -> Option<&'static str> {
    const QUOTE_THE_STAR: &str = "a pattern that starts with * needs quotes";
    match error {
        Error::UnknownAnchor { .. } => Some(QUOTE_THE_STAR),
        Error::ExternalMessage { source, .. }
            if let ExternalMessageSource::Parser(error) = source.as_ref() =>
        {
            match error.kind() {
                ErrorKind::MissingAnchorOrAliasName => Some(QUOTE_THE_STAR),
                ErrorKind::TabNotAllowed
                | ErrorKind::TabInIndentation
                | ErrorKind::TabInBlockIndentation
                | ErrorKind::TabAtBlockScalarStart
                | ErrorKind::TabInPlainScalar => {
                    Some("indent with spaces, here and on the lines below")
                }
                _ => None,
            }
        }
        _ => None,
    }
}

fn unknown_field(line: usize, parent: &[&Segment], field: &str, valid: &[&str]) -> Mistake {
    const MAX_TYPO_DISTANCE: usize = 3;
    const MAX_COMPARED_CHARACTERS: usize = 64;
    let spelling: String = field.to_lowercase().chars().take(MAX_COMPARED_CHARACTERS).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&spelling, name);
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
    let cause = if field == "domain" {
        "unknown field; a rule file of envoyproxy/ratelimit goes to --envoy-config".to_owned()
    } else {
        format!("unknown field; the nearest valid name is `{nearest}` (all: {})", valid.join(", "))
    };
    let last_step = Segment::Map { key: field.escape_debug().to_string() };
    let mistake = Mistake::on_line(line, message(&[parent, &[&last_step]].concat(), &cause));
    // A name that is far from every valid one may be a secret on the wrong line.
    if strsim::levenshtein(&spelling, nearest) > MAX_TYPO_DISTANCE {
        return mistake.logged_as(&message(parent, &cause));
    }
    mistake
}

/// Text pasted from a web page often has these. The parser may stumble only some lines later, so
/// this also looks wherever YAML needs a real space: in the indentation, and beside a colon.
fn line_with_stray_no_break_space(text: &str, error_line: usize) -> Option<usize> {
    let is_stray = |number: usize, line: &str| {
        let Some((before, after)) = line.split_once(NO_BREAK_SPACE) else { return false };
        let is_indentation = before.trim_start_matches([' ', '-']).is_empty();
        let is_beside_colon = before.ends_with(':') || after.starts_with(':');
        number == error_line || is_indentation || is_beside_colon
    };
    let mut lines = (1..).zip(text.lines().map(without_comment));
    lines.find(|&(number, line)| is_stray(number, line)).map(|(number, _)| number)
}

fn field_name(step: &Segment) -> Option<&str> {
    match step {
        Segment::Map { key } => Some(key),
        _ => None,
    }
}

/// `rules[0].limit: CAUSE`.
fn message(steps: &[&Segment], cause: &str) -> String {
    let written = steps.iter().map(|step| match step {
        Segment::Map { key } => format!(".{key}"),
        Segment::Seq { index } => format!("[{index}]"),
        _ => String::new(),
    });
    match written.collect::<String>().trim_start_matches('.') {
        "" => cause.to_owned(),
        path => format!("{path}: {cause}"),
    }
}
