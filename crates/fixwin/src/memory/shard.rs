use super::table::Table;
use crate::window::Period;
use crate::{Timestamp, Window};

/// The tables behind one lock, oldest first.
#[derive(Debug, Default)]
pub(super) struct Shard {
    pub tables: Vec<Table>,
}

impl Shard {
    pub fn table_holding(&mut self, instant: Timestamp) -> Option<&mut Table> {
        self.tables.iter_mut().rfind(|table| table.period.contains(instant))
    }

    pub fn open(&mut self, period: Period, create: impl FnOnce() -> Table) -> &mut Table {
        let found = self.tables.binary_search_by_key(&period.start, |table| table.period.start);
        let (Ok(index) | Err(index)) = found;
        if found.is_err() {
            self.tables.insert(index, create());
        }
        &mut self.tables[index]
    }

    /// Moves the tables that no longer matter to `retired`, to be freed outside the lock. Those more
    /// than a window ahead are left over from a wrong clock.
    pub fn retire(&mut self, now: Timestamp, window: &Window, retired: &mut Vec<Table>) {
        retired.extend(self.tables.extract_if(.., |table| {
            table.expires <= now || table.period.start > now + window.length()
        }));
    }
}
