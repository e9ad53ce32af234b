//! What an ONNX file says about its model besides the computation.

use indexmap::IndexMap;

use super::import::envelope;
use super::proto;
use crate::graph::Graph;

/// What an ONNX file says about its model. A text that the file lacks is empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote the model.
    pub producer: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The model's own version number.
    pub version: i64,
    /// The model's doc string.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// The doc string of its main graph.
    pub graph_description: String,
    /// The keys and values of `metadata_props`, in order.
    pub properties: Vec<(String, String)>,
    shapes: IndexMap<String, Vec<DeclaredDim>>,
}

/// One axis of an input or an output, in the words of the file. Unlike a [`Dim`](crate::Dim), it is
/// only a label, and need not be true.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeclaredDim {
    /// A number.
    Fixed(usize),
    /// A name, such as `batch` or `past + 1`.
    Named(String),
    /// Neither.
    Unknown,
}

impl Metadata {
    /// The shape that the file declares for an input or an output, if it declares one.
    pub fn declared_shape(&self, name: &str) -> Option<&[DeclaredDim]> {
        self.shapes.get(name).map(Vec::as_slice)
    }
}

impl Graph {
    /// The metadata of the ONNX file that the graph came from. Any other graph has none.
    pub fn metadata(&self) -> Metadata {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let model = envelope(self);
        let graph = model.graph.unwrap_or_default();
        let mut shapes = IndexMap::new();
        for declared in graph.output.iter().chain(&graph.input) {
            if let Some(dims) = declared.dims() {
                shapes.insert(
                    declared.name.clone(),
                    dims.iter().map(declared_dim).collect(),
                );
            }
        }
        let property = |entry: &proto::Entry| (text(entry.key()), text(entry.value()));
        Metadata {
            producer: text(&model.producer_name),
            domain: text(&model.domain),
            version: model.model_version,
            description: text(&model.doc_string),
            graph_name: text(&graph.name),
            graph_description: text(&graph.doc_string),
            properties: model.metadata_props.iter().map(property).collect(),
            shapes,
        }
    }
}

fn declared_dim(dim: &proto::Dimension) -> DeclaredDim {
    match (dim.size(), dim.param.as_deref()) {
        (Some(size), _) => DeclaredDim::Fixed(size),
        (None, None | Some("")) => DeclaredDim::Unknown,
        (None, Some(name)) => DeclaredDim::Named(name.into()),
    }
}
