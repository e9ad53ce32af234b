//! The elements of an array as words, and raw bytes as hexadecimal digits, both without loss.

use half::f16;

use crate::tensor::{DType, Tensor};

/// The word for each element, or for each part of a complex one.
/// `None` if that would lose bits, as it does for a NaN with a payload or a sign.
pub fn words(array: &Tensor) -> Option<Vec<String>> {
    let dtype = array.dtype().real();
    let count = array.bytes().len() / dtype.size();
    let parts = Tensor::from_shared(dtype, &[count], array.shared_bytes()).ok()?;
    let word = |offset| match (dtype, parts.show_element(offset).to_lowercase()) {
        (DType::Bool, digit) => (digit == "1").to_string(),
        (_, word) => word,
    };
    let words: Vec<String> = (0..count).map(word).collect();
    let mut read_back = Vec::new();
    for word in &words {
        push_element(dtype, word, &mut read_back)?;
    }
    if read_back != array.bytes() {
        return None;
    }
    Some(words)
}

/// Appends the bytes of the element that `word` spells, unless `dtype` has no such value.
pub fn push_element(dtype: DType, word: &str, bytes: &mut Vec<u8>) -> Option<()> {
    let bits: i128 = match (dtype, word) {
        (DType::Bool, "true" | "false") => (word == "true").into(),
        // Rust leaves the bits of a parsed NaN open.
        (DType::F16, "nan") => 0x7e00,
        (DType::F32, "nan") => 0x7fc0 << 16,
        (DType::F64, "nan") => 0x7ff8 << 48,
        (DType::F16, _) => f16::from_f32(word.parse().ok()?).to_bits().into(),
        (DType::F32, _) => word.parse::<f32>().ok()?.to_bits().into(),
        (DType::F64, _) => word.parse::<f64>().ok()?.to_bits().into(),
        _ => {
            let (least, most) = dtype.range()?;
            word.parse()
                .ok()
                .filter(|value| (least..=most).contains(value))?
        }
    };
    bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    Some(())
}

pub fn to_hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]))
        .collect()
}

pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8);
    text.as_bytes().chunks(2).map(byte).collect()
}
