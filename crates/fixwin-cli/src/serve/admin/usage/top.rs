//! The keys of an export that have used the most.

use std::cmp::Ordering;

use fixwin::admin::{Export, ExportError, KeyUsage};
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

    /// Keeps the first `count` of `rows`, in order.
    pub fn keep_top(self, rows: &mut Vec<KeyUsage>, count: usize) {
        rows.retain(|row| self.figure(row).is_some());
        rows.sort_by(|a, b| {
            let by_figure = self.figure(b).partial_cmp(&self.figure(a)).unwrap_or(Ordering::Equal);
            by_figure.then_with(|| a.attributes.cmp(&b.attributes))
        });
        rows.truncate(count);
    }
}

pub async fn of(mut export: Export, count: usize, by: By) -> Result<Vec<KeyUsage>, ExportError> {
    let mut top = Vec::new();
    while let Some(rows) = export.next_page().await? {
        let least = top.get(count - 1).and_then(|last| by.figure(last));
        top.extend(rows.into_iter().filter(|row| by.figure(row) >= least));
        by.keep_top(&mut top, count);
    }
    Ok(top)
}
