//! A set of rules, and what `check` finds in it.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::work::perform;

#[pyclass(frozen, module = "eggshape._native")]
pub struct Rules {
    pub rules: eggshape::Rules,
    /// What `optimize` is for.
    pub target: eggshape::Target,
}

#[derive(IntoPyObject)]
struct Finding {
    name: String,
    place: String,
    passed: bool,
    failed: bool,
    proved: bool,
    proved_over_reals: bool,
    tested_only: Option<String>,
    instances: usize,
    failures: Vec<String>,
    counterexample: Option<String>,
    unreached: Vec<String>,
    text: String,
}

impl From<eggshape::Finding> for Finding {
    fn from(finding: eggshape::Finding) -> Self {
        Self {
            text: finding.to_string(),
            passed: finding.passed(),
            failed: finding.failed(),
            proved: finding.proved(),
            proved_over_reals: finding.proved_over_reals(),
            tested_only: finding.tested_only().map(String::from),
            name: finding.name,
            place: finding.place,
            instances: finding.instances,
            failures: finding.failures,
            counterexample: finding.counterexample,
            unreached: finding.unreached,
        }
    }
}

#[pymethods]
impl Rules {
    /// The built-in rules, then those of `files`, then those of `texts` and of `target`, less what `skip` names.
    #[new]
    fn new(
        py: Python,
        files: Vec<PathBuf>,
        texts: Vec<String>,
        skip: Vec<String>,
        target: PathBuf,
    ) -> PyResult<Self> {
        perform(py, || {
            let mut rules = eggshape::Rules::builtin().with_files(files)?;
            for (number, text) in (1..).zip(&texts) {
                rules = rules.with_text(&format!("<text {number}>"), text)?;
            }
            let (mut rules, target) = rules.with_target(target)?;
            for name in &skip {
                rules = rules.skip(name)?;
            }
            Ok(Self { rules, target })
        })
    }

    fn target_is_onnx(&self) -> bool {
        self.target.is_onnx()
    }

    fn __len__(&self) -> usize {
        self.rules.list().len()
    }

    fn check(&self, py: Python, only: &str) -> PyResult<Vec<Finding>> {
        collect(py, self.rules.check_only(only).map(Ok))
    }

    fn prove(&self, py: Python, only: &str) -> PyResult<Vec<Finding>> {
        collect(py, perform(py, || self.rules.prove_only(only))?)
    }
}

/// Takes one finding at a time, so that Ctrl-C is heard between them.
fn collect(
    py: Python,
    mut remaining: impl Iterator<Item = eggshape::Result<eggshape::Finding>> + Send,
) -> PyResult<Vec<Finding>> {
    let mut findings = Vec::new();
    while let Some(finding) = perform(py, || remaining.next().transpose())? {
        findings.push(finding.into());
        py.check_signals()?;
    }
    Ok(findings)
}
