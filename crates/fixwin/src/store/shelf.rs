//! What a node writes down for its next process: its outbox, its copy of the feed, and a few notes.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value to write under a name, or `None` to delete the name.
pub(crate) type Edit = (String, Option<String>);

/// Text by name, in sections. What was written outlives `kill -9`.
pub(crate) trait Medium: Debug + Send + Sync {
    fn read(&self, section: &str) -> Result<Vec<(String, String)>, String>;

    /// Makes all the edits or none.
    fn write(&self, section: &str, edits: &[Edit]) -> Result<(), String>;
}

/// JSON on a [`Medium`]. The default has none, and holds nothing. Clones share everything.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shelf {
    medium: Option<Arc<dyn Medium>>,
    has_failed: Arc<AtomicBool>,
}

impl Shelf {
    pub fn on(medium: Arc<dyn Medium>) -> Self {
        Self { medium: Some(medium), ..Self::default() }
    }

    /// Whether the next process will find all that this one wrote.
    pub fn is_whole(&self) -> bool {
        self.medium.is_some() && !self.has_failed.load(Relaxed)
    }

    pub fn read<T: DeserializeOwned>(&self, section: &str) -> Vec<(String, T)> {
        let read = self.medium.as_ref().map_or(Ok(Vec::new()), |medium| medium.read(section));
        let parse = |(name, json): (String, String)| {
            Some((name, serde_json::from_str(&json).map_err(|error| self.fail(error)).ok()?))
        };
        read.map_err(|cause| self.fail(cause)).into_iter().flatten().filter_map(parse).collect()
    }

    /// `edits` is not run if there is no medium.
    pub fn write<T: Serialize>(
        &self,
        section: &str,
        edits: impl IntoIterator<Item = (impl ToString, Option<T>)>,
    ) {
        let Some(medium) = &self.medium else { return };
        let json = |value: T| serde_json::to_string(&value).map_err(|it| self.fail(it)).ok();
        let edits = edits.into_iter().map(|(name, value)| (name.to_string(), value.and_then(json)));
        let edits: Vec<_> = edits.collect();
        if !edits.is_empty() {
            medium.write(section, &edits).unwrap_or_else(|cause| self.fail(cause));
        }
    }

    /// Requests go on without the shelf, so this only logs.
    fn fail(&self, cause: impl std::fmt::Display) {
        if !self.has_failed.swap(true, Relaxed) {
            tracing::error!("the state folder fails, so unsent changes may be lost: {cause}");
        }
    }
}
