//! The keys of an export that have used the most.

use std::cmp::Ordering;

use fixwin::admin::KeyUsage;
use serde::Deserialize;

/// What ranks keys.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    #[default]
    Used,
    /// Of its limit. A key whose limit is 0 or unknown has none.
    Share,
}

impl By {
    fn figure(self, row: &KeyUsage) -> Option<f64> {
        match self {
            Self::Used => Some(row.used as f64),
            Self::Share => {
                Some((row.used - row.from_credit) as f64 / row.limit.filter(|it| *it > 0)? as f64)
            }
        }
    }
}

pub struct Top {
    by: By,
    count: usize,
    /// From the highest down.
    pub rows: Vec<KeyUsage>,
}

impl Top {
    pub fn new(by: By, count: usize) -> Self {
        Self { by, count, rows: Vec::new() }
    }

    pub fn consider(&mut self, row: &KeyUsage) {
        let Some(figure) = self.by.figure(row) else { return };
        let is_ahead = |other: &KeyUsage| match self.by.figure(other).partial_cmp(&Some(figure)) {
            Some(Ordering::Equal) => other.attributes <= row.attributes,
            order => order == Some(Ordering::Greater),
        };
        if !self.rows.get(self.count - 1).is_some_and(is_ahead) {
            self.rows.insert(self.rows.partition_point(is_ahead), row.clone());
            self.rows.truncate(self.count);
        }
    }
}
