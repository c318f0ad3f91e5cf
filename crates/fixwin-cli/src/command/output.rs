//! Results go to standard output, and all else to standard error.

use std::io::{Write, stderr, stdout};

use serde::Serialize;

pub fn text(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(stdout(), "{}", text.trim_end())?)
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    text(&serde_json::to_string_pretty(value)?)
}

pub fn warning(message: &str) {
    let _ = writeln!(stderr(), "warning: {message}");
}

/// Lines up `rows`. `alignments` has a `<` or a `>` for each column.
pub fn table(alignments: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widest =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<_> =
        alignments.chars().enumerate().map(|(column, side)| (side, widest(column))).collect();
    let pad = |(cell, &(side, width)): (&String, &(char, usize))| match side {
        '>' => format!("{cell:>width$}"),
        _ => format!("{cell:<width$}"),
    };
    let line = |row: &Vec<String>| row.iter().zip(&columns).map(pad).collect::<Vec<_>>().join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

pub fn headed_table(
    alignments: &str,
    heads: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    table(alignments, std::iter::once(heads.iter().map(ToString::to_string).collect()).chain(rows))
}
