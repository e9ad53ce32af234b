//! Text in columns.

use std::io::{self, Write};

/// A cell that is longer than this does not widen its column.
const MAX_WIDTH: usize = 64;

/// Writes rows under a header. A column whose title starts with `>` is aligned to the right.
pub fn write_table<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let titles = header.map(|title| title.trim_start_matches('>').to_owned());
    let rows: Vec<_> = std::iter::once(titles)
        .chain(rows)
        .map(|row| row.map(|cell| printable(&cell)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths
            .filter(|&width| width <= MAX_WIDTH)
            .max()
            .unwrap_or(0)
    });
    for row in &rows {
        let mut line = String::new();
        for ((cell, title), width) in row.iter().zip(header).zip(widths) {
            line += &if title.starts_with('>') {
                format!("{cell:>width$}  ")
            } else {
                format!("{cell:width$}  ")
            };
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Text from a model, with the characters that would act on a terminal spelled out.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
