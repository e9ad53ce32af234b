//! The types that a file declares for its inputs, its outputs and the tensors between them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::assumptions::users_facts;
use crate::dim::Dim;
use crate::error::Result;
use crate::graph::Graph;
use crate::onnx::{data, proto};
use crate::op::{NodeId, Type};
use crate::tensor::DType;

/// The entry of `value_info` for a tensor. A size that is not fixed is written as its expression.
pub fn value_info(name: &str, ty: &Type) -> proto::ValueInfo {
    with_type(named(name), ty, |_| None)
}

/// The entry of `value_info` for a tensor of which only the dtype is stated.
pub fn without_shape(name: &str, dtype: DType) -> proto::ValueInfo {
    let mut info = named(name);
    info.ty.get_or_insert_default().tensor = Some(proto::TensorType {
        elem_type: data::code(dtype),
        shape: None,
    });
    info
}

/// The inputs as the source declared them. A size is fixed only if the user has fixed it: what the
/// ops need of it may be no more than what the optimizer assumed.
pub fn inputs(graph: &Graph, declared: &[proto::ValueInfo]) -> Result<Vec<proto::ValueInfo>> {
    let facts = users_facts(graph)?;
    let fixed = |dim: &Dim| match facts.simplify(dim).as_int() {
        Some(size) => size.into(),
        None => dim.clone(),
    };
    let declared = by_name(declared);
    let mut infos = Vec::new();
    for input in &graph.inputs {
        let mut info = declared_or_new(&declared, &input.name);
        if let Some((dtype, shape)) = input.dtype.zip(input.shape()) {
            let ty = Type::new(dtype, shape.iter().map(fixed).collect());
            let own = dims_at_rank(&info, ty.rank());
            info = with_type(info, &ty, |axis| own.get(axis).cloned());
        }
        infos.push(info);
    }
    Ok(infos)
}

/// The outputs as the source declared them, but for what is now known better. One that is
/// `misinferred` states no size.
pub fn outputs(
    graph: &Graph,
    source: &proto::Graph,
    misinferred: &FxHashSet<NodeId>,
) -> Vec<proto::ValueInfo> {
    let input_dims = source.input.iter().filter_map(|info| info.dims()).flatten();
    let input_sizes: FxHashSet<&str> = input_dims.filter_map(|dim| dim.name()).collect();
    // An output may not claim to have an input's size, or a fixed one, unless inference agrees.
    let is_own_name =
        |dim: &&proto::Dimension| dim.name().is_some_and(|name| !input_sizes.contains(name));
    let declared = by_name(&source.output);
    let mut infos = Vec::new();
    for (name, id) in &graph.outputs {
        let mut info = declared_or_new(&declared, name);
        match graph.ty(*id) {
            Some(ty) if !misinferred.contains(id) => {
                let own = dims_at_rank(&info, ty.rank());
                info = with_type(info, ty, |axis| own.get(axis).filter(is_own_name).cloned());
            }
            Some(ty) => {
                // An output must state a rank. The source's sizes may be those of another opset.
                let rank = info.dims().map_or(ty.rank(), <[_]>::len);
                let own = dims_at_rank(&info, rank);
                let open = Type::new(ty.dtype, vec![Dim::symbol("open"); rank]);
                info = with_type(info, &open, |axis| {
                    Some(
                        own.get(axis)
                            .filter(is_own_name)
                            .cloned()
                            .unwrap_or_default(),
                    )
                });
            }
            None => {}
        }
        infos.push(info);
    }
    infos
}

fn named(name: &str) -> proto::ValueInfo {
    proto::ValueInfo {
        name: name.into(),
        ..Default::default()
    }
}

fn by_name(infos: &[proto::ValueInfo]) -> FxHashMap<&str, &proto::ValueInfo> {
    infos.iter().map(|info| (&*info.name, info)).collect()
}

fn declared_or_new(declared: &FxHashMap<&str, &proto::ValueInfo>, name: &str) -> proto::ValueInfo {
    match declared.get(name) {
        Some(&info) => info.clone(),
        None => named(name),
    }
}

/// The dims that `info` declares, or none if they are not `rank` many.
fn dims_at_rank(info: &proto::ValueInfo, rank: usize) -> Vec<proto::Dimension> {
    match info.dims() {
        Some(dims) if dims.len() == rank => dims.to_vec(),
        _ => Vec::new(),
    }
}

/// `info` with the type `ty`. `kept` may give an axis whose size is not fixed its earlier entry.
fn with_type(
    mut info: proto::ValueInfo,
    ty: &Type,
    kept: impl Fn(usize) -> Option<proto::Dimension>,
) -> proto::ValueInfo {
    let mut dims = Vec::new();
    for (axis, size) in ty.shape.iter().enumerate() {
        let mut dim = proto::Dimension::default();
        match (size.as_int(), kept(axis)) {
            (Some(size), _) => dim.value = Some(size),
            (None, Some(earlier)) => dim = earlier,
            (None, None) => dim.param = Some(size.to_string()),
        }
        dims.push(dim);
    }
    info.ty.get_or_insert_default().tensor = Some(proto::TensorType {
        elem_type: data::code(ty.dtype),
        shape: Some(proto::Shape { dim: dims }),
    });
    info
}
