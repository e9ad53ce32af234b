//! What a user asks of a model as it is read, whatever its format.

use indexmap::IndexMap;
use num_complex::Complex64;

use super::{Builder, Graph};
use crate::dim::{Dim, show_shape};
use crate::error::{Result, did_you_mean, ensure, join};
use crate::lang::Rules;
use crate::op::NodeId;
use crate::tensor::{DType, Tensor, element_count};

/// Shapes that replace the declared ones, by the name of the input.
pub type Shapes = IndexMap<String, Vec<Dim>>;

/// Reads a model again, as it was read before but for some shapes.
pub type Reread = dyn Fn(&Shapes) -> Result<Graph> + Send + Sync;

/// An importer takes its builder from here, adds each input with [`Self::input`], and calls
/// [`Self::assume`] before the first op, so that every op is typed under the user's assumptions.
#[derive(Clone, Debug, Default)]
pub struct Import {
    pub rules: Rules,
    pub assumptions: Vec<String>,
    pub shapes: Shapes,
    /// Constants that take the place of inputs, by their names.
    pub values: IndexMap<String, Tensor>,
    /// Whether an input with a default value becomes that constant.
    pub freeze: bool,
}

impl Import {
    pub fn builder(&self) -> Builder {
        Builder::with_rules(&self.rules)
    }

    /// Adds an input as the file declares it, with the user's changes.
    pub fn input(
        &self,
        builder: &mut Builder,
        name: &str,
        dtype: Option<DType>,
        declared: Option<Vec<Dim>>,
        default: Option<Tensor>,
    ) -> Result<NodeId> {
        let mut fixed = None;
        if let Some(value) = self.values.get(name) {
            let fitted = fit(value, dtype, declared.as_deref());
            fixed = Some(fitted.map_err(|error| error.at(format!("the value of `{name}`")))?);
        } else if self.freeze {
            fixed.clone_from(&default);
        }
        if let Some(data) = fixed {
            let constant = builder.constant(data)?;
            builder.name(constant, name);
            return Ok(constant);
        }
        let wanted = self.shapes.get(name);
        if let Some((rank, wanted)) = declared.as_ref().map(Vec::len).zip(wanted.map(Vec::len)) {
            ensure!(
                rank == wanted,
                Input,
                "input `{name}` has {rank} axes, but its new shape has {wanted}"
            );
        }
        builder.add_input(name, dtype, wanted.cloned().or(declared), default)
    }

    /// Applies the assumptions, once all the inputs are there.
    pub fn assume(&self, builder: &mut Builder) -> Result<()> {
        let inputs = &builder.graph().inputs;
        for name in self.shapes.keys() {
            check_listed(name, inputs.iter().map(|input| input.name()))?;
        }
        // So far only the inputs have names, those that became constants included.
        for name in self.values.keys() {
            check_listed(name, builder.graph().names.keys().map(|name| &**name))?;
        }
        for condition in &self.assumptions {
            builder.assume(condition)?;
        }
        Ok(())
    }
}

fn check_listed<'a>(name: &str, inputs: impl Iterator<Item = &'a str>) -> Result<()> {
    let inputs: Vec<&str> = inputs.collect();
    ensure!(
        inputs.contains(&name),
        Input,
        "there is no input `{name}` (there are: {}){}",
        join(&inputs, ", "),
        did_you_mean(name, &inputs)
    );
    Ok(())
}

/// `value` with the dtype and the shape of an input. One number fills the sizes that are fixed.
fn fit(value: &Tensor, dtype: Option<DType>, declared: Option<&[Dim]>) -> Result<Tensor> {
    let converted = value.cast(dtype.unwrap_or(value.dtype()))?;
    let dtype = converted.dtype();
    let wanted = value.widen::<Complex64>()?;
    for (at, found) in converted.widen::<Complex64>()?.into_iter().enumerate() {
        let is_rounded = dtype.real().is_float() && found.is_finite() == wanted[at].is_finite();
        ensure!(
            found == wanted[at] || is_rounded,
            Input,
            "{} is no `{dtype}`",
            value.show_element(at)
        );
    }

    let Some(declared) = declared else {
        return Ok(converted);
    };
    let mut given = vec![1; declared.len().saturating_sub(value.shape().len())];
    given.extend(value.shape());
    let mut shape = Vec::new();
    for (size, &own) in declared.iter().zip(&given) {
        shape.push(size.as_int().map_or(own, |size| size as usize));
    }
    ensure!(
        shape == given || value.len() == 1,
        Input,
        "it has the shape {:?}, but the input has {}",
        value.shape(),
        show_shape(declared)
    );
    let count = element_count(&shape)?;
    converted.select(&shape, (0..count).map(|at| at % value.len()))
}
