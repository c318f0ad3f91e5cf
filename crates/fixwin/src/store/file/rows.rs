//! Rows on disk. Memory has no copy of them, so they skip the journal: the writer puts them straight
//! into their tables, and they are read from there.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::Fault;
use super::database::{Database, signed};
use crate::Timestamp;
use crate::rule::RuleId;
use crate::store::rows::{Row, Table};

/// The SQL tables of the feed and of the cells, which have the same columns.
const FEED: &str = "adjustments";
const CELLS: &str = "cells";

impl Database {
    pub fn write_rows(&mut self, rows: &mut [Row], now: Timestamp) -> Result<(), Fault> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        write_rows(&transaction, rows, now)?;
        Ok(transaction.commit()?)
    }

    pub fn value(&self, table: Table, key: &[u8], now: Timestamp) -> Result<Option<String>, Fault> {
        let name = match table {
            Table::Feed => FEED,
            Table::Cells => CELLS,
            Table::Window { .. } => {
                let first = self.rows(table, key, 1)?.pop();
                return Ok(first.filter(|row| *row.key == *key).map(|row| row.value));
            }
        };
        let sql = format!("SELECT json FROM {name} WHERE id = ? AND ifnull(expires > ?, TRUE)");
        let values = params![String::from_utf8_lossy(key), signed(now.0)];
        Ok(self.connection.prepare_cached(&sql)?.query_row(values, |row| row.get(0)).optional()?)
    }

    /// Up to `most` rows of a window's table, in the order of their keys.
    pub fn rows(&self, table: Table, from: &[u8], most: usize) -> Result<Vec<Row>, Fault> {
        let Table::Window { rule, start } = table else { return Ok(Vec::new()) };
        let sql = "SELECT digest, entry FROM kept_keys
            WHERE kept_window = (SELECT id FROM kept_windows WHERE rule = ? AND starts = ?)
            AND digest >= ? ORDER BY digest LIMIT ?";
        let mut select = self.connection.prepare_cached(sql)?;
        let rows = select
            .query_map(params![signed(rule.0), signed(start.0), from, most as i64], |row| {
                Ok(Row::new(table, &row.get::<_, Vec<u8>>(0)?, row.get(1)?, None))
            })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn feed(&self) -> Result<Vec<Row>, Fault> {
        let mut select =
            self.connection.prepare(&format!("SELECT id, expires, json FROM {FEED}"))?;
        let rows = select.query_map([], |row| read_named(Table::Feed, row))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Up to `most` cells, in the order of their keys.
    pub fn cells_after(&self, key: &[u8], most: usize) -> Result<Vec<Row>, Fault> {
        let sql = format!("SELECT id, expires, json FROM {CELLS} WHERE id > ? ORDER BY id LIMIT ?");
        let mut select = self.connection.prepare_cached(&sql)?;
        let values = params![String::from_utf8_lossy(key), most as i64];
        let rows = select.query_map(values, |row| read_named(Table::Cells, row))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Deletes up to `most` rows that have expired. Says whether there may be more.
    pub fn drop_expired_rows(&self, now: Timestamp, most: usize) -> Result<bool, Fault> {
        for name in [FEED, CELLS] {
            let sql = format!(
                "DELETE FROM {name} WHERE id IN (SELECT id FROM {name} WHERE expires <= ? LIMIT ?)"
            );
            if self.connection.execute(&sql, [signed(now.0), most as i64])? == most {
                return Ok(true);
            }
        }
        let sql = "SELECT id FROM kept_windows WHERE expires <= ?";
        let expired = self.connection.query_row(sql, [signed(now.0)], |row| row.get(0));
        let Some::<i64>(id) = expired.optional()? else { return Ok(false) };
        let sql = "DELETE FROM kept_keys WHERE (kept_window, digest) IN
            (SELECT kept_window, digest FROM kept_keys WHERE kept_window = ? LIMIT ?)";
        if self.connection.execute(sql, [id, most as i64])? < most {
            self.connection.execute("DELETE FROM kept_windows WHERE id = ?", [id])?;
        }
        Ok(true)
    }
}

pub(super) fn write_rows(to: &Connection, rows: &mut [Row], now: Timestamp) -> Result<(), Fault> {
    // This order is the fastest. It is stable, so the later of two rows with one key still wins.
    rows.sort_by(|a, b| (a.table, &a.key).cmp(&(b.table, &b.key)));
    for group in rows.chunk_by(|a, b| a.table == b.table) {
        match group[0].table {
            Table::Feed => write_named(to, FEED, group, now)?,
            Table::Cells => write_named(to, CELLS, group, now)?,
            Table::Window { rule, start } => write_window(to, rule, start, group)?,
        }
    }
    Ok(())
}

fn read_named(table: Table, row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let expires = row.get::<_, Option<i64>>(1)?.map(|at| Timestamp(at.cast_unsigned()));
    Ok(Row::new(table, row.get::<_, String>(0)?.as_bytes(), row.get(2)?, expires))
}

fn write_named(to: &Connection, name: &str, rows: &[Row], now: Timestamp) -> Result<(), Fault> {
    let mut insert = to.prepare_cached(&format!(
        "INSERT INTO {name} VALUES (?, ?, ?) ON CONFLICT
        DO UPDATE SET expires = excluded.expires, json = excluded.json WHERE ? OR expires <= ?"
    ))?;
    for Row { key, value, expires, replaces, .. } in rows {
        let (id, expires) = (String::from_utf8_lossy(key), expires.map(|at| signed(at.0)));
        insert.execute(params![id, expires, value, replaces, signed(now.0)])?;
    }
    Ok(())
}

fn write_window(
    to: &Connection,
    rule: RuleId,
    start: Timestamp,
    rows: &[Row],
) -> Result<(), Fault> {
    let sql = "INSERT INTO kept_windows (rule, starts, expires) VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET expires = max(expires, excluded.expires) RETURNING id";
    let expires = rows.iter().filter_map(|row| row.expires).max().unwrap_or_default();
    let values = [rule.0, start.0, expires.0].map(signed);
    let id: i64 = to.prepare_cached(sql)?.query_row(values, |row| row.get(0))?;
    let sql = "INSERT INTO kept_keys VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET entry = excluded.entry WHERE ?";
    let mut insert = to.prepare_cached(sql)?;
    for row in rows {
        insert.execute(params![id, &row.key[..], row.value, row.replaces])?;
    }
    Ok(())
}
