use std::path::Path;

use serde::Deserialize;
use serde_saphyr::Spanned;

use fixwin::policy::Document;
use fixwin::policy::InvalidFile;

const MAX_FILES: usize = 1000;

/// Any map in a rule file. envoyproxy/ratelimit checks keys against one list, whatever their level, so a file
/// with a key in the wrong place loads there, and has to load here.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    pub domain: Option<Spanned<String>>,
    pub descriptors: Option<Vec<Spanned<Block>>>,
    pub key: Option<String>,
    pub value: Option<Spanned<String>>,
    pub rate_limit: Option<Box<Spanned<Block>>>,
    pub shadow_mode: Option<bool>,
    pub quota_mode: Option<bool>,
    pub share_threshold: Option<bool>,
    pub detailed_metric: Option<bool>,
    pub value_to_metric: Option<bool>,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
    pub unit: Option<Spanned<String>>,
    pub requests_per_unit: Option<u32>,
    pub unlimited: Option<bool>,
    pub name: Option<String>,
    pub replaces: Option<Vec<Spanned<Block>>>,
}

impl Block {
    pub fn has_descriptor_keys(&self) -> bool {
        let switches = [
            self.shadow_mode,
            self.quota_mode,
            self.share_threshold,
            self.detailed_metric,
            self.value_to_metric,
        ];
        switches.iter().any(Option::is_some) || self.rate_limit.is_some() || self.metadata.is_some()
    }

    pub fn has_limit_keys(&self) -> bool {
        self.unit.is_some()
            || self.requests_per_unit.is_some()
            || self.unlimited.is_some()
            || self.replaces.is_some()
    }
}

/// The file at `path`, or those in that folder by name, without hidden ones and editors' backups.
pub fn read_files(path: &Path) -> Result<Vec<Document>, InvalidFile> {
    if !path.is_dir() {
        return Ok(vec![Document::read(path)?]);
    }
    let invalid = |cause: String| InvalidFile::new(path.display(), cause);
    let mut files = Vec::new();
    for entry in path.read_dir().map_err(|error| invalid(error.to_string()))?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.path().is_file() && !name.starts_with('.') && !name.ends_with('~') {
            files.push(entry.path());
        }
    }
    if !(1..=MAX_FILES).contains(&files.len()) {
        return Err(invalid(format!("the folder must hold 1 to {MAX_FILES} rule files")));
    }
    files.sort();
    files.iter().map(|file| Document::read(file)).collect()
}
