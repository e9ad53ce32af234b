//! A set of rules, and what `check` finds in it.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::work::perform;

#[pyclass(frozen, module = "eggshape._native")]
pub struct Rules(pub eggshape::Rules);

#[derive(IntoPyObject)]
struct Finding {
    name: String,
    place: String,
    passed: bool,
    failed: bool,
    instances: usize,
    failures: Vec<String>,
    counterexample: Option<String>,
    text: String,
}

impl From<eggshape::Finding> for Finding {
    fn from(finding: eggshape::Finding) -> Self {
        Self {
            text: finding.to_string(),
            passed: finding.passed(),
            failed: finding.failed(),
            name: finding.name,
            place: finding.place,
            instances: finding.instances,
            failures: finding.failures,
            counterexample: finding.counterexample,
        }
    }
}

#[pymethods]
impl Rules {
    /// The built-in rules, then those of `files`, then those of `texts`, less what `skip` names.
    #[new]
    fn new(
        py: Python,
        files: Vec<PathBuf>,
        texts: Vec<String>,
        skip: Vec<String>,
    ) -> PyResult<Self> {
        perform(py, || {
            let mut rules = eggshape::Rules::builtin().with_files(files)?;
            for (number, text) in (1..).zip(&texts) {
                rules = rules.with_text(&format!("<text {number}>"), text)?;
            }
            for name in &skip {
                rules = rules.skip(name)?;
            }
            Ok(Self(rules))
        })
    }

    fn __len__(&self) -> usize {
        self.0.list().len()
    }

    fn check(&self, py: Python, only: &str) -> PyResult<Vec<Finding>> {
        let mut remaining = self.0.check_only(only);
        let mut findings = Vec::new();
        while let Some(finding) = perform(py, || Ok(remaining.next()))? {
            findings.push(finding.into());
            py.check_signals()?;
        }
        Ok(findings)
    }
}
