//! The argument of `--value`.

use std::path::PathBuf;
use std::str::FromStr;

use eggshape::{Element, Tensor};

use super::paths::has_extension;

#[derive(Clone)]
pub enum Given {
    Numbers(Tensor),
    File(PathBuf),
}

/// `NAME=VALUE`, where the value is a number, a truth value, a list of either, or a file.
pub fn parse_value(text: &str) -> Result<(String, Given), String> {
    let Some((name, value)) = text.rsplit_once('=') else {
        return Err("expected NAME=VALUE, as in sr=16000".into());
    };
    let name = name.trim().to_owned();
    let path = PathBuf::from(value);
    if has_extension(&path, "npy") || has_extension(&path, "pb") {
        return Ok((name, Given::File(path)));
    }
    let list = value.trim().to_lowercase();
    // Integers first, as a float does not hold every one.
    let tensor = parse_all::<i64>(&list)
        .or_else(|| parse_all::<f64>(&list))
        .or_else(|| parse_all::<bool>(&list));
    match tensor {
        Some(tensor) => Ok((name, Given::Numbers(tensor))),
        None => Err(format!(
            "`{value}` is not a number, `true`, `false`, a list of those, or an `.npy` or `.pb` file"
        )),
    }
}

/// One item as a 0-D tensor; several, or any in brackets, as a vector.
fn parse_all<T: Element + FromStr>(list: &str) -> Option<Tensor> {
    let bracketed = list
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let mut items: Vec<T> = Vec::new();
    for item in bracketed.unwrap_or(list).split(',') {
        items.push(item.trim().parse().ok()?);
    }
    match items[..] {
        [item] if bracketed.is_none() => Some(Tensor::scalar(item)),
        _ => Tensor::new(&[items.len()], items).ok(),
    }
}
