//! The limits by which users narrow a target.

use std::fmt;

use super::Candidate;
use crate::error::{Result, did_you_mean, ensure, join};
use crate::graph::Graph;
use crate::lang::Rules;
use crate::op::{CONSTANT, INPUT, RESULT, SIZES};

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

/// Whether a user's `word` means the op called `name`. A word without a domain fits any domain.
pub fn means(word: &str, name: &str) -> bool {
    if name.rsplit('.').next() == Some(word) {
        return true;
    }
    let word = without_standard_domain(word);
    let name = without_standard_domain(name);
    word == name || is_onnx_name_of(word, name) || is_onnx_name_of(name, word)
}

fn without_standard_domain(name: &str) -> &str {
    name.strip_prefix("onnx.").unwrap_or(name)
}

/// Whether `onnx` is what ONNX calls the op that we call `ours`.
fn is_onnx_name_of(ours: &str, onnx: &str) -> bool {
    let is_ours = |name: &str| name.starts_with(char::is_lowercase) && !name.contains('.');
    match ALIASES.iter().find(|(name, _)| *name == ours) {
        Some((_, alias)) => *alias == onnx,
        None => is_ours(ours) && !is_ours(onnx) && ours.replace('-', "").eq_ignore_ascii_case(onnx),
    }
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
        // A condition or a count is no arithmetic, and the results of bodies are judged there.
        let is_exempt = RESHAPES.contains(&name) || candidate.op.as_control().is_some();
        let scalars_fit = !self.no_scalars || is_exempt || !has_scalars();
        [INPUT, CONSTANT, RESULT].contains(&name)
            || (scalars_fit && (name == SIZES || self.allow_name(name)))
    }

    /// The names of our ops that are forbidden.
    pub fn excluded(&self, rules: &Rules) -> Vec<String> {
        if self.only.is_none() && self.without.is_empty() {
            return Vec::new();
        }
        let ours = rules.op_names().filter(|name| !name.contains('.'));
        let forbidden = ours.filter(|name| !self.allow_name(name));
        forbidden.map(String::from).collect()
    }

    /// An error if a limit names an op that nothing knows, which is most likely a slip.
    pub fn check_names(&self, graph: &Graph, rules: &Rules) -> Result<()> {
        let standard: Vec<String> = crate::onnx::schema::op_names().collect();
        let mut known: Vec<&str> = rules.op_names().collect();
        known.extend(standard.iter().map(String::as_str));
        for graph in graph.with_bodies() {
            known.extend(graph.nodes.iter().map(|node| node.op.name()));
        }
        for word in self.without.iter().chain(self.only.iter().flatten()) {
            ensure!(
                known.iter().any(|name| means(word, name)),
                Target,
                "no op is called `{word}`{}",
                did_you_mean(word, known.iter().copied().map(without_standard_domain))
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
        let mut lacking = self.without.clone();
        if self.no_scalars {
            lacking.push("scalars".into());
        }
        if !lacking.is_empty() {
            write!(f, " without {}", lacking.join(", "))?;
        }
        Ok(())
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
            ("onnx.Conv", "conv", true),
            ("onnx.Conv", "npu.Conv", false),
            ("gelu", "gelu-tanh", false),
            ("Sum", "sum", false),
            ("mean", "onnx.Mean", false),
        ] {
            assert_eq!(super::means(word, name), same, "{word}, {name}");
        }
    }
}
