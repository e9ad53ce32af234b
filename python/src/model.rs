//! A compiled model. Its `run` is written here, not in Python, since small models take microseconds.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList};

use crate::arrays::{self, Output};
use crate::work::{exception, perform_with};

#[pyclass(frozen, module = "eggshape._native")]
pub struct Model {
    model: eggshape::Model,
    /// The position of each output, by its name.
    outputs: HashMap<String, usize>,
}

impl Model {
    pub fn new(model: eggshape::Model) -> Self {
        let outputs = model.output_names().iter().cloned().zip(0..).collect();
        Self { model, outputs }
    }

    /// The positions of the outputs called `names`; of all outputs if there are no names.
    fn positions(&self, py: Python, names: &[PyBackedStr]) -> PyResult<Vec<usize>> {
        if names.is_empty() {
            return Ok((0..self.model.output_names().len()).collect());
        }
        let position = |name: &PyBackedStr| {
            self.outputs.get(&**name).copied().ok_or_else(|| {
                let known = self.model.output_names().join(", ");
                let message = format!("there is no output `{name}` (there are: {known})");
                exception(py, "InputError", message)
            })
        };
        names.iter().map(position).collect()
    }
}

#[pymethods]
impl Model {
    fn run<'py>(
        &self,
        names: Option<Vec<PyBackedStr>>,
        feed: &Bound<'py, PyDict>,
        run_options: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let positions = self.positions(py, &names.unwrap_or_default())?;
        let inputs = arrays::borrow_all(feed, self.model.inputs())?;
        // The run gets clones, so that the arrays are let go of here, where the GIL is held.
        let outputs = perform_with(py, run_options, || {
            let all = self
                .model
                .run(inputs.iter().map(|(name, tensor)| (name, tensor.clone())))?;
            let chosen: Vec<_> = positions.iter().map(|&at| all[at].clone()).collect();
            // An output is handed over without a copy only once nothing else refers to it.
            drop(all);
            chosen
                .into_iter()
                .map(Output::new)
                .collect::<Result<Vec<_>, _>>()
        })?;
        let arrays = outputs.into_iter().map(|output| output.into_array(py));
        PyList::new(py, arrays.collect::<PyResult<Vec<_>>>()?)
    }
}
