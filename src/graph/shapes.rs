//! The questions about sizes that users can put to a graph. `docs/shapes.md` says what is provable.

use super::Graph;
use crate::dim::{Condition, Dim, Verdict, parse_conditions};
use crate::error::{Result, did_you_mean, error};

impl Graph {
    /// Whether two dims are equal at every size that meets the [constraints](Self::constraints).
    ///
    /// ```
    /// use eggshape::{Graph, Verdict};
    ///
    /// let graph = Graph::parse(
    ///     "(graph 1) (input a f32 M K) (input b f32 L N) (let c (matmul a b)) (output c)",
    /// )?;
    /// assert_eq!(graph.are_equal(&"M*K".parse()?, &"M*L".parse()?), Verdict::Proved);
    /// assert_eq!(graph.are_equal(&"K".parse()?, &"L + 1".parse()?), Verdict::Refuted);
    /// assert_eq!(graph.are_equal(&"M".parse()?, &"N".parse()?), Verdict::Unknown);
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn are_equal(&self, a: &Dim, b: &Dim) -> Verdict {
        self.facts.verdict(a.equals(b))
    }

    /// Whether a condition, written as an assumption is, holds at every size that meets the
    /// constraints. It is an error if it names a size that the graph does not have.
    pub fn holds(&self, condition: &str) -> Result<Verdict> {
        let conditions = parse_conditions(condition)?;
        let mut known = self.input_symbols();
        known.extend(self.binders.keys().cloned());
        if let Some(name) = conditions
            .iter()
            .flat_map(Condition::symbols)
            .find(|name| !known.contains(name))
        {
            return Err(error!(
                Rules,
                "the graph has no size `{name}`{}",
                did_you_mean(&name, &known)
            ));
        }
        let verdicts: Vec<_> = conditions
            .into_iter()
            .map(|condition| self.facts.verdict(condition))
            .collect();
        let worst = [Verdict::Refuted, Verdict::Unknown]
            .into_iter()
            .find(|verdict| verdicts.contains(verdict));
        Ok(worst.unwrap_or(Verdict::Proved))
    }

    /// The simplest dim that is known to equal `dim` under the constraints.
    pub fn simplest(&self, dim: &Dim) -> Dim {
        self.facts.simplify(dim)
    }
}

#[cfg(test)]
mod tests {
    use crate::Verdict::{self, Proved, Refuted, Unknown};
    use crate::{Graph, Loader, Result};

    const ROUND_TRIP: &str = r#"(graph 1) (input x f32 n)
        (let bins (fft-r2c x (list 0) "backward" true))
        (let y (fft-c2r bins (list 0) "backward" false (* 2 (// n 2))))
        (output y)"#;
    const DIAGONAL: &str = "(graph 1) (input x f32 rows columns) (input y f32 k) (let z (fill-diagonal-tensor x y 1 0 1)) (output z)";
    const SUM: &str = "(graph 1) (input x f32 a) (input y f32 b) (let z (add x y)) (output z)";

    fn load(text: &str, assumptions: &[&str]) -> Result<Graph> {
        assumptions
            .iter()
            .fold(Loader::new(), |loader, condition| loader.assume(condition))
            .parse(text)
    }

    #[test]
    fn conditions_are_proved_refuted_or_unknown() {
        let cases: &[(&str, &[&str], &str, Verdict)] = &[
            (DIAGONAL, &[], "k == min(rows, columns - 1)", Proved),
            (DIAGONAL, &[], "k < columns and k <= rows", Proved),
            (DIAGONAL, &[], "k <= rows and columns == 0", Refuted),
            (DIAGONAL, &[], "k == rows", Unknown),
            (DIAGONAL, &["rows < columns"], "k == rows", Proved),
            (SUM, &[], "a == b", Unknown),
            (SUM, &["a > 1 and b > 1"], "a == b", Proved),
            (SUM, &["a % 32 == 0"], "a % 8 == 0", Proved),
            (SUM, &["a % 32 == 0"], "a == 33", Refuted),
        ];
        for &(text, assumptions, question, verdict) in cases {
            let found = load(text, assumptions).unwrap().holds(question);
            assert_eq!(found, Ok(verdict), "{question} under {assumptions:?}");
        }
        let error = load(DIAGONAL, &[]).unwrap().holds("row > 1").unwrap_err();
        assert_eq!(
            error.to_string(),
            "the graph has no size `row`; did you mean `rows`?"
        );
    }

    #[test]
    fn a_real_transform_gives_back_an_even_length() {
        for (assumptions, expected) in [(&[][..], "f32[2*(n // 2)]"), (&["n % 2 == 0"], "f32[n]")] {
            let graph = load(ROUND_TRIP, assumptions).unwrap();
            assert_eq!(
                graph.outputs().next().unwrap().1.unwrap().to_string(),
                expected
            );
            assert_eq!(graph.constraints().len(), assumptions.len());
            let bins = graph
                .tensors()
                .find(|tensor| tensor.0 == "bins")
                .unwrap()
                .1
                .unwrap();
            assert_eq!(bins.to_string(), "c64[n // 2 + 1]");
        }
    }

    #[test]
    fn a_contradiction_names_both_sources() {
        let error = load(DIAGONAL, &["k > rows"]).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Contradiction);
        let message = error.to_string();
        assert!(
            message.contains("fill-diagonal-tensor") && message.contains("assumption `k > rows`"),
            "{message}"
        );
    }
}
