//! Reading YAML files, with errors that name the file, line and field.

mod limits;
mod mistake;
mod parse_error;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_saphyr::Options;

use self::limits::MAX_FILE_BYTES;
pub use self::mistake::{InvalidFile, Mistake};
use super::number::grouped;

const MAX_WARNINGS: usize = 100;

/// The text of a file, and the name to call it by.
#[derive(Clone, PartialEq, Eq)]
pub struct Document {
    /// What errors and warnings call the file.
    pub name: String,
    /// The file's YAML.
    pub text: String,
}

impl Document {
    /// Reads the file at `path`, which also becomes its name.
    ///
    /// # Errors
    /// If the file cannot be read, is larger than 4 MiB or is not valid UTF-8.
    pub fn read(path: &Path) -> Result<Self, InvalidFile> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| InvalidFile::new(&name, error))?;
        if bytes.len() > MAX_FILE_BYTES {
            let cause = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
            return Err(InvalidFile::new(&name, cause));
        }
        let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let cause = "the file is not valid UTF-8; save it in that encoding";
            return Err(InvalidFile::new(&name, cause));
        }
        Ok(Self { text: text.into_owned(), name })
    }

    /// Deserializes the YAML. Fixed limits on its size and depth replace those in `options`.
    ///
    /// # Errors
    /// If the text is over those limits, or is not a valid `T`.
    pub fn parse<T: DeserializeOwned>(&self, options: Options) -> Result<T, InvalidFile> {
        let text = without_final_separator(&self.text);
        let options = limits::apply(options);
        let mut track = serde_path_to_error::Track::new();
        let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
            T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
        });
        parsed.map_err(|error| self.error(parse_error::describe(&error, &track.path(), text)))
    }

    /// The error for a mistake that stops the file from loading.
    pub fn error(&self, mistake: Mistake) -> InvalidFile {
        mistake.into_error(self)
    }

    /// The warnings for a file that loaded: one for each of `doubts`.
    /// They quote no value, so they may be logged.
    pub fn warnings(&self, mut doubts: Vec<Mistake>) -> Vec<String> {
        doubts.sort_by_key(Mistake::line);
        let listed = doubts.iter().take(MAX_WARNINGS);
        let mut warnings: Vec<_> = listed.map(|doubt| doubt.for_log(&self.name)).collect();
        if doubts.len() > MAX_WARNINGS {
            let more = grouped((doubts.len() - MAX_WARNINGS) as u64);
            warnings.push(format!("{}: and {more} more warnings", self.name));
        }
        warnings
    }
}

/// Templates often end a file with `---`, which YAML takes for the start of a second document.
fn without_final_separator(text: &str) -> &str {
    let mut end = text.len();
    let mut line_start = text.len();
    for line in text.split_inclusive('\n').rev() {
        line_start -= line.len();
        match without_comment(line).trim_end() {
            "---" => end = line_start,
            "" | "..." => {}
            _ => break,
        }
    }
    &text[..end]
}

/// A `#` inside quotes ends the line too, which is close enough for the callers.
fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(before, _comment)| before)
}
