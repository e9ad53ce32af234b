//! What a graph asks of its inputs, checked before anything runs.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::control::INHERITED;
use super::{Graph, Shapes};
use crate::dim::{Constraint, Dim, MAX_SIZE, Sizes, Symbol, show_shape};
use crate::error::{Result, bail, did_you_mean, ensure, error, join};
use crate::op::{NodeId, Type};
use crate::tensor::{DType, Tensor};

/// An input of a graph, as it was declared.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) name: Arc<str>,
    pub(crate) node: NodeId,
    pub(crate) dtype: Option<DType>,
    pub(crate) shape: Option<Vec<Dim>>,
    pub(crate) default: Option<Tensor>,
}

impl Input {
    /// The model's name for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its dtype, unless it is of a type that eggshape only passes through.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// Its shape, unless its rank is unknown.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// The value that it has if a run does not give one.
    pub fn default(&self) -> Option<&Tensor> {
        self.default.as_ref()
    }

    /// Whether `symbol` is by itself the size of one of its axes.
    pub(crate) fn binds(&self, symbol: &Symbol) -> bool {
        self.shape
            .iter()
            .flatten()
            .any(|dim| dim.as_symbol() == Some(symbol))
    }

    pub(crate) fn symbols(&self) -> Vec<Symbol> {
        self.shape.iter().flatten().flat_map(Dim::symbols).collect()
    }
}

/// The inputs and constraints of a graph, which outlive its nodes in a compiled model.
#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<Input>,
    /// Those about the inputs alone.
    early: Vec<Constraint>,
    /// Those that mention a size which depends on data.
    late: Vec<Constraint>,
}

impl Graph {
    pub(crate) fn signature(&self) -> Signature {
        let constraints = self.facts.constraints().iter().cloned();
        let constraints = constraints.filter(|constraint| constraint.source() != INHERITED);
        let (late, early) = constraints.partition(|c| c.condition.dims().any(Dim::depends_on_data));
        Signature {
            inputs: self.inputs.clone(),
            early,
            late,
        }
    }
}

impl Signature {
    /// Puts named tensors in the order of the inputs, and fills in defaults.
    pub fn arrange<N: AsRef<str>>(
        &self,
        named: impl IntoIterator<Item = (N, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let names = || self.inputs.iter().map(|input| &input.name);
        let mut given: Vec<Option<Tensor>> = vec![None; self.inputs.len()];
        for (name, tensor) in named {
            let name = name.as_ref();
            let Some(at) = names().position(|own| **own == *name) else {
                bail!(
                    Input,
                    "there is no input `{name}` (there are: {}){}",
                    join(names(), ", "),
                    did_you_mean(name, names())
                )
            };
            ensure!(
                given[at].replace(tensor).is_none(),
                Input,
                "input `{name}` is given twice"
            );
        }
        let fill = |(tensor, input): (Option<Tensor>, &Input)| {
            tensor
                .or_else(|| input.default.clone())
                .ok_or_else(|| error!(Input, "input `{}` is missing", input.name))
        };
        given.into_iter().zip(&self.inputs).map(fill).collect()
    }

    /// Checks one tensor for each input, and returns the sizes that they give the symbols.
    pub fn bind(&self, tensors: &[Tensor]) -> Result<Sizes> {
        let mut sizes = Sizes::default();
        for (input, tensor) in self.inputs.iter().zip(tensors) {
            check_type(input, tensor)?;
            for (dim, &size) in input.shape.iter().flatten().zip(tensor.shape()) {
                let Some(symbol) = dim.as_symbol() else {
                    continue;
                };
                ensure!(
                    size as i64 <= MAX_SIZE,
                    Limit,
                    "input `{}`: {symbol} is {size}; the most is {MAX_SIZE}",
                    input.name
                );
                sizes.entry(symbol.clone()).or_insert(size as i64);
            }
        }
        for (input, tensor) in self.inputs.iter().zip(tensors) {
            let declared = input.shape.as_deref().unwrap_or_default();
            for (dim, &size) in declared.iter().zip(tensor.shape()) {
                ensure!(
                    dim.at(&sizes) == Some(size as i64),
                    Input,
                    "input `{}` has shape {}, but must have {}{}",
                    input.name,
                    show_shape(tensor.shape()),
                    show_shape(declared),
                    self.where_from(dim.symbols(), &sizes)
                );
            }
        }
        self.check(&self.early, &sizes)?;
        Ok(sizes)
    }

    /// New shapes for the inputs in which `tensors` give a symbol another size than an earlier axis
    /// does, if there are any. Each further size of a symbol gets a symbol of its own.
    pub fn shapes_apart(&self, tensors: &[Tensor]) -> Option<Shapes> {
        let taken: Vec<Symbol> = self.inputs.iter().flat_map(Input::symbols).collect();
        let mut sizes: IndexMap<&Symbol, IndexSet<usize>> = IndexMap::new();
        let mut shapes = Shapes::new();
        for (input, tensor) in self.inputs.iter().zip(tensors) {
            let declared = input.shape().unwrap_or_default();
            let mut shape = declared.to_vec();
            for (axis, (dim, &size)) in declared.iter().zip(tensor.shape()).enumerate() {
                let Some(symbol) = dim.as_symbol() else {
                    continue;
                };
                let (number, _) = sizes.entry(symbol).or_default().insert_full(size);
                if number > 0 {
                    let mut name = format!("{symbol}_{number}");
                    while taken.iter().any(|other| **other == name) {
                        name.push('_');
                    }
                    shape[axis] = Dim::symbol(&name);
                }
            }
            if shape != declared {
                shapes.insert(input.name().into(), shape);
            }
        }
        if shapes.is_empty() {
            None
        } else {
            Some(shapes)
        }
    }

    /// Binds the data-dependent sizes of a result that has just been computed, and checks the rest.
    pub fn observe(&self, sizes: &mut Sizes, ty: &Type, found: &Tensor) -> Result<()> {
        let known = sizes.len();
        let mut fits = ty.dtype == found.dtype() && ty.rank() == found.shape().len();
        for (dim, &size) in ty.shape.iter().zip(found.shape()) {
            if let Some(symbol) = dim.as_symbol() {
                sizes.entry(symbol.clone()).or_insert(size as i64);
            }
        }
        for (dim, &size) in ty.shape.iter().zip(found.shape()) {
            fits &= dim.at(sizes) == Some(size as i64);
        }
        ensure!(
            fits,
            Run,
            "the result is {}, where {ty} was expected",
            Type::of(found)
        );
        if sizes.len() == known {
            Ok(())
        } else {
            self.check(&self.late, sizes)
        }
    }

    fn check(&self, constraints: &[Constraint], sizes: &Sizes) -> Result<()> {
        for Constraint { condition, source } in constraints {
            if !condition.holds_at(sizes)
                && condition
                    .symbols()
                    .iter()
                    .all(|symbol| sizes.contains_key(symbol))
            {
                bail!(
                    Input,
                    "{source} needs `{condition}`{}",
                    self.where_from(condition.symbols(), sizes)
                );
            }
        }
        Ok(())
    }

    /// The value of each symbol, and the input that it was read from.
    fn where_from(&self, symbols: impl IntoIterator<Item = Symbol>, sizes: &Sizes) -> String {
        let mut text = String::new();
        for symbol in symbols {
            let Some(size) = sizes.get(&symbol) else {
                continue;
            };
            text += if text.is_empty() { ", and " } else { " and " };
            text += &format!("{symbol} is {size}");
            let origin = self.inputs.iter().find_map(|input| {
                let mut dims = input.shape()?.iter();
                Some((
                    input,
                    dims.position(|dim| dim.as_symbol() == Some(&symbol))?,
                ))
            });
            if let Some((input, axis)) = origin {
                text += &format!(" (axis {axis} of input `{}`)", input.name);
            }
        }
        text
    }
}

fn check_type(input: &Input, tensor: &Tensor) -> Result<()> {
    let name = &input.name;
    let found = tensor.dtype();
    if let Some(wanted) = input.dtype.filter(|&wanted| wanted != found) {
        let numpy = match wanted.name().split_at(1) {
            ("f", bits) => format!("float{bits}"),
            ("c", bits) => format!("complex{bits}"),
            ("i", bits) => format!("int{bits}"),
            ("u", bits) => format!("uint{bits}"),
            _ => "bool".into(),
        };
        bail!(
            Input,
            "input `{name}` is {found}, but must be {wanted}; in NumPy, convert it with `.astype(\"{numpy}\")`"
        );
    }
    if let Some(shape) = input.shape() {
        ensure!(
            shape.len() == tensor.shape().len(),
            Input,
            "input `{name}` has shape {}, but must have rank {}: {}",
            show_shape(tensor.shape()),
            shape.len(),
            show_shape(shape)
        );
    }
    Ok(())
}
