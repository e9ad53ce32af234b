//! The inputs and outputs of a model, as its file and its user declare them.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{IR_WITHOUT_LISTED_WEIGHTS, Importer, Scope, sparse_name};
use crate::dim::{Dim, identifier};
use crate::error::Result;
use crate::graph::{Import, Selection};
use crate::onnx::scopes::{self, Names};
use crate::onnx::{data, proto};

impl Importer<'_> {
    /// Adds the inputs, and leaves in `source` only those that are not constants.
    pub(super) fn inputs(
        &mut self,
        source: &mut proto::Graph,
        options: &Import,
        ir_version: i64,
    ) -> Result<Scope> {
        let dense = source.initializer.iter();
        let dense: FxHashMap<&str, _> = dense.map(|tensor| (&*tensor.name, tensor)).collect();
        let sparse = source.sparse_initializer.iter();
        let sparse: FxHashMap<&str, _> =
            sparse.map(|tensor| (sparse_name(tensor), tensor)).collect();
        let frozen = options.freeze || ir_version < IR_WITHOUT_LISTED_WEIGHTS;
        source.input.retain(|input| match dense.get(&*input.name) {
            Some(default) => !frozen && data::dtype(default.data_type).is_some(),
            None => !frozen || !sparse.contains_key(&*input.name),
        });
        let mut symbols = Symbols::new(&source.input);
        let mut scope = Scope::default();
        for input in &mut source.input {
            let dtype = input
                .tensor()
                .and_then(|tensor| data::dtype(tensor.elem_type));
            let default = match (dense.get(&*input.name), sparse.get(&*input.name)) {
                (Some(tensor), _) => data::read(tensor, &self.context.maps),
                (None, Some(tensor)) => data::densify(tensor).map(Some),
                (None, None) => Ok(None),
            };
            let default =
                default.map_err(|error| error.at(format!("initializer `{}`", input.name)))?;
            let id = options.input(
                self.builder,
                &input.name,
                dtype,
                symbols.shape(input),
                default,
            )?;
            if let Some(tensor) = input.ty.as_mut().and_then(|ty| ty.tensor.as_mut()) {
                tensor
                    .shape
                    .take_if(|_| options.shapes.contains_key(&input.name));
            }
            scope.insert(input.name.clone(), id);
        }
        Ok(scope)
    }
}

/// Gives each size of the inputs a symbol. A name that looks like an expression, such as
/// `past + 1`, is only a name: exporters write those by hand, and they are often untrue.
struct Symbols {
    taken: Names,
    by_name: FxHashMap<String, Dim>,
}

impl Symbols {
    fn new(inputs: &[proto::ValueInfo]) -> Self {
        let mut symbols = Self {
            taken: Names::default(),
            by_name: FxHashMap::default(),
        };
        let names = inputs
            .iter()
            .filter_map(|input| input.dims())
            .flatten()
            .filter_map(|dim| dim.name());
        for name in names.filter(|&name| identifier(name) == name) {
            symbols.taken.claim(name);
            symbols.by_name.insert(name.into(), Dim::symbol(name));
        }
        symbols
    }

    fn shape(&mut self, input: &proto::ValueInfo) -> Option<Vec<Dim>> {
        let mut fresh = |wish: &str| Dim::symbol(&self.taken.fresh(&identifier(wish)));
        let dim = |(axis, dim): (usize, &proto::Dimension)| match (dim.size(), dim.name()) {
            (Some(size), _) => size.into(),
            (_, Some(name)) => self
                .by_name
                .entry(name.into())
                .or_insert_with(|| fresh(name))
                .clone(),
            _ => fresh(&format!("{}_{axis}", input.name)),
        };
        Some(input.dims()?.iter().enumerate().map(dim).collect())
    }
}

/// Whether some input has a size that is not fixed.
pub fn has_open_size(graph: &proto::Graph) -> bool {
    let mut dims = graph
        .input
        .iter()
        .filter_map(|input| input.dims())
        .flatten();
    dims.any(|dim| dim.value.is_none_or(|size| size < 0))
}

/// Makes outputs of the tensors that `selections` name, and drops the nodes, weights and inputs that
/// they do not need.
pub fn cut(graph: &mut proto::Graph, selections: &[String]) -> Result<()> {
    let mut names = IndexSet::new();
    for text in selections {
        let is_tensor = |name: &str| scopes::defined(graph).any(|own| own == name);
        names.insert(Selection::parse(text, &is_tensor)?.tensor.to_owned());
    }
    let declared = |name: &String| {
        let known = graph
            .output
            .iter()
            .chain(&graph.value_info)
            .find(|info| info.name == *name);
        known.cloned().unwrap_or_else(|| proto::ValueInfo {
            name: name.clone(),
            ..Default::default()
        })
    };
    graph.output = names.iter().map(declared).collect();
    graph.node = scopes::sorted(graph, &|_| false, true)?
        .into_iter()
        .cloned()
        .collect();
    let inputs = std::mem::take(&mut graph.input);
    let weights = std::mem::take(&mut graph.initializer);
    let needed: FxHashSet<String> = scopes::free(graph).into_iter().map(String::from).collect();
    graph.input = inputs
        .into_iter()
        .filter(|input| needed.contains(&input.name))
        .collect();
    graph.initializer = weights
        .into_iter()
        .filter(|weight| needed.contains(&weight.name))
        .collect();
    Ok(())
}
