//! Checks terms of the text form: which kernels they take, and what those compute.

use super::{kernel_names, plan, refuse, selected};
use crate::graph::Graph;

/// Declarations of tensors, and the sizes to try. A term is not run at those that it rules out.
pub struct Inputs<'a, const SYMBOLS: usize> {
    pub variable: &'a str,
    /// These become constants with random elements.
    pub constant: &'a str,
    pub sizes: &'a [[(&'a str, usize); SYMBOLS]],
}

impl<const SYMBOLS: usize> Inputs<'_, SYMBOLS> {
    /// Asserts that `term` runs on `kernels`, views aside, and gives what its plain evaluation does.
    pub fn check(&self, term: &str, kernels: &str) {
        let graph = self.graph(term);
        let chosen = selected(&graph, &[]).0;
        let plans = [1, 2].map(|threads| plan(&chosen, threads));
        assert_eq!(kernel_names(&plans[0]).join(" "), kernels, "{term}");

        let samples: Vec<_> = self
            .sizes
            .iter()
            .filter_map(|sizes| graph.sample_inputs(sizes, 1).ok())
            .collect();
        assert!(samples.len() > 1, "{term} rules out nearly all sizes");
        for inputs in samples {
            let inputs: Vec<_> = inputs.into_iter().map(|(_, tensor)| tensor).collect();
            let wanted = graph.evaluate_plainly(&inputs, &*refuse()).unwrap();
            for found in plans.iter().map(|plan| plan.run(&inputs).unwrap()) {
                assert_eq!(
                    found[0].difference(&wanted[0]),
                    Ok(None),
                    "{term} at {:?}",
                    inputs[0].shape()
                );
            }
        }
    }

    pub fn graph(&self, term: &str) -> Graph {
        let constants = Graph::parse(&format!(
            "(graph 1) {} (let y (iota 1)) (output y)",
            self.constant
        ))
        .unwrap();
        let spell = |(name, data): (String, crate::Tensor)| {
            let sizes = crate::error::join(data.shape(), " ");
            let bytes =
                crate::error::join(data.bytes().iter().map(|byte| format!("{byte:02x}")), "");
            format!(
                "(let {name} (const {} (list {sizes}) (bytes \"{bytes}\")))",
                data.dtype()
            )
        };
        let constants: String = constants
            .sample_inputs(&[], 2)
            .unwrap()
            .into_iter()
            .map(spell)
            .collect();
        Graph::parse(&format!(
            "(graph 1) {} {constants} (let y {term}) (output y)",
            self.variable
        ))
        .unwrap()
    }
}
