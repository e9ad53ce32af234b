//! Reads the equation of an einsum.

use crate::error::{Result, ensure, error};

const ELLIPSIS: &str = "...";

/// The label of each axis of each operand, and then of the result.
///
/// A letter's label is its code. The axes under an ellipsis are -1, -2 and so on, from the last.
pub fn subscripts(equation: &str, ranks: &[usize]) -> Result<Vec<Vec<i64>>> {
    let compact: String = equation.split_whitespace().collect();
    let (operands, result) = match compact.split_once("->") {
        Some((operands, result)) => (operands, Some(result)),
        None => (compact.as_str(), None),
    };
    let unfit = || {
        error!(
            Model,
            "the equation `{equation}` does not fit operands of ranks {ranks:?}"
        )
    };
    ensure!(
        operands.split(',').count() == ranks.len(),
        Model,
        "{}",
        unfit()
    );
    let read = |(term, &rank): (&str, &usize)| {
        let hidden = rank.checked_sub(term.replace(ELLIPSIS, "").len())?;
        labels(term, hidden).filter(|labels| labels.len() == rank)
    };
    let mut terms = operands
        .split(',')
        .zip(ranks)
        .map(read)
        .collect::<Option<Vec<_>>>()
        .ok_or_else(unfit)?;
    let mut all = terms.concat();
    all.sort_unstable();
    let count = |label: i64, among: &[i64]| among.iter().filter(|&&other| other == label).count();
    let result = match result {
        Some(term) => labels(term, all.first().map_or(0, |&least| -least.min(0) as usize))
            .ok_or_else(unfit)?,
        None => {
            let runs = all.chunk_by(|a, b| a == b);
            runs.filter(|run| run.len() == 1 || run[0] < 0)
                .map(|run| run[0])
                .collect()
        }
    };
    let known = result
        .iter()
        .all(|&label| count(label, &result) == 1 && all.contains(&label));
    ensure!(
        known,
        Model,
        "the result of `{equation}` repeats a label, or has one that no operand has"
    );
    terms.push(result);
    Ok(terms)
}

/// The labels of one term, whose ellipsis, if it has one, stands for `hidden` axes.
fn labels(term: &str, hidden: usize) -> Option<Vec<i64>> {
    let (before, hidden, after) = match term.split_once(ELLIPSIS) {
        Some((before, after)) => (before, hidden as i64, after),
        None => (term, 0, ""),
    };
    let letter = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' => Some(i64::from(byte)),
        _ => None,
    };
    before
        .bytes()
        .map(letter)
        .chain((-hidden..0).map(Some))
        .chain(after.bytes().map(letter))
        .collect()
}
