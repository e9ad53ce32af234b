//! The limits by which users narrow a target.

use std::fmt;

use super::Candidate;
use crate::error::{Result, did_you_mean, ensure, join};
use crate::graph::Graph;
use crate::lang::Rules;
use crate::op::{CONSTANT, INPUT, SIZES};

/// ONNX's names for our ops, where they differ by more than case and hyphens.
const ALIASES: &[(&str, &str)] = &[
    ("layer-norm", "LayerNormalization"),
    ("rms-norm", "RMSNormalization"),
    ("batch-norm", "BatchNormalization"),
    ("gelu-tanh", "Gelu"),
    ("masked-attention", "Attention"),
    ("silu", "Swish"),
    ("mean", "ReduceMean"),
    ("sum", "ReduceSum"),
    ("maximum", "Max"),
    ("minimum", "Min"),
    ("less-equal", "LessOrEqual"),
    ("greater-equal", "GreaterOrEqual"),
    ("bit-and", "And"),
    ("bit-or", "Or"),
    ("bit-xor", "Xor"),
    ("bit-not", "Not"),
    ("rem", "Mod"),
    ("iota", "Range"),
    ("shape-of", "Shape"),
    ("sum-pool", "AveragePool"),
    ("quantize", "QuantizeLinear"),
    ("dequantize", "DequantizeLinear"),
    ("integer-matmul", "MatMulInteger"),
    ("integer-conv", "ConvInteger"),
    ("fft-c2c", "DFT"),
    ("fft-r2c", "DFT"),
    ("fft-c2r", "DFT"),
];

/// The ops that may take or give a 0-D tensor under any limits.
const RESHAPES: [&str; 5] = [
    "reshape",
    "onnx.Reshape",
    "onnx.Squeeze",
    "onnx.Unsqueeze",
    "onnx.Identity",
];

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub without: Vec<String>,
    pub only: Option<Vec<String>>,
    pub no_scalars: bool,
}

/// Whether a user's `word` means the op called `name`.
fn means(word: &str, name: &str) -> bool {
    let [word, name] = [word, name].map(|text| text.strip_prefix("onnx.").unwrap_or(text));
    let is_ours = |text: &str| text.starts_with(char::is_lowercase) && !text.contains('.');
    let twins = |ours: &str, onnx: &str| match ALIASES.iter().find(|alias| alias.0 == ours) {
        Some(alias) => alias.1 == onnx,
        None => is_ours(ours) && !is_ours(onnx) && ours.replace('-', "").eq_ignore_ascii_case(onnx),
    };
    word == name || twins(word, name) || twins(name, word) || name.rsplit('.').next() == Some(word)
}

impl Limits {
    pub fn allow_name(&self, name: &str) -> bool {
        let listed = |words: &[String]| words.iter().any(|word| means(word, name));
        !listed(&self.without) && self.only.as_deref().is_none_or(listed)
    }

    pub fn allow(&self, candidate: &Candidate) -> bool {
        let name = candidate
            .callee
            .map_or(candidate.name(), |callee| &callee.name);
        let has_scalars = || {
            candidate
                .operands()
                .chain([candidate.result()])
                .flatten()
                .any(|ty| ty.rank() == 0)
        };
        let scalars_fit = !self.no_scalars || RESHAPES.contains(&name) || !has_scalars();
        [INPUT, CONSTANT].contains(&name)
            || (scalars_fit && (name == SIZES || self.allow_name(name)))
    }

    /// The names of our ops that are forbidden.
    pub fn excluded(&self, rules: &Rules) -> Vec<String> {
        let limited = self.only.is_some() || !self.without.is_empty();
        let names = limited.then(|| rules.op_names()).into_iter().flatten();
        names
            .filter(|name| !name.contains('.') && !self.allow_name(name))
            .map(Into::into)
            .collect()
    }

    pub fn check_names(&self, graph: &Graph, rules: &Rules) -> Result<()> {
        let standard: Vec<String> = crate::onnx::schema::op_names().collect();
        let present = || graph.nodes.iter().map(|node| node.op.name());
        let known = || {
            rules
                .op_names()
                .chain(standard.iter().map(String::as_str))
                .chain(present())
        };
        for word in self.without.iter().chain(self.only.iter().flatten()) {
            let short = || known().map(|name| name.strip_prefix("onnx.").unwrap_or(name));
            let is_known = known().any(|name| means(word, name));
            ensure!(
                is_known,
                Target,
                "no op is called `{word}`{}",
                did_you_mean(word, short())
            );
        }
        Ok(())
    }
}

/// What follows the name of a target.
impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(only) = &self.only {
            write!(f, " with only {}", join(only, ", "))?;
        }
        let lacking = self
            .without
            .iter()
            .map(String::as_str)
            .chain(self.no_scalars.then_some("scalars"));
        match join(lacking, ", ") {
            none if none.is_empty() => Ok(()),
            some => write!(f, " without {some}"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ops_go_by_both_names() {
        for (word, name, same) in [
            ("Softmax", "softmax", true),
            ("log-softmax", "onnx.LogSoftmax", true),
            ("LayerNormalization", "layer-norm", true),
            ("layer-norm", "onnx.LayerNormalization", true),
            ("Gelu", "gelu-tanh", true),
            ("FastGelu", "com.microsoft.FastGelu", true),
            ("gelu", "gelu-tanh", false),
            ("Sum", "sum", false),
            ("mean", "onnx.Mean", false),
        ] {
            assert_eq!(super::means(word, name), same, "{word}, {name}");
        }
    }
}
