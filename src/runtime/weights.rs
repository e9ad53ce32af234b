//! Packs each weight once, however many nodes and subgraphs read it.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::lock;
use super::planner::Planner;
use crate::error::Result;
use crate::op::{NodeId, Value};

/// The most nodes in the term of a weight that is looked up. A larger one is packed for each use.
const MAX_TERM_NODES: usize = 256;

/// What has been packed so far, by its type and by what it was made of. Terms name no nodes, so
/// they mean the same in every graph.
#[derive(Default)]
pub struct PackedWeights(Mutex<FxHashMap<(TypeId, Value), Arc<dyn Any + Send + Sync>>>);

impl PackedWeights {
    /// Ends the planning of a model. The terms would keep its unpacked weights alive.
    pub fn clear(&self) {
        *lock(&self.0) = FxHashMap::default();
    }
}

impl Planner<'_> {
    /// What `pack` makes of `sources`: the constants, and the parameters, that it depends on.
    pub fn packed<T: Any + Send + Sync>(
        &mut self,
        sources: impl Into<Value>,
        pack: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Arc<T>> {
        let Some(term) = self.term(&sources.into(), &mut { MAX_TERM_NODES }) else {
            return Ok(Arc::new(pack(self)?));
        };
        let key = (TypeId::of::<T>(), term);
        let weights = &self.machine.weights.0;
        if let Some(packed) = lock(weights).get(&key) {
            return Ok(packed.clone().downcast().expect("the key has the type"));
        }
        let packed = Arc::new(pack(self)?);
        lock(weights).insert(key, packed.clone());
        Ok(packed)
    }

    /// `value` with each constant node replaced by its data, or else by its op and its arguments.
    fn term(&self, value: &Value, room: &mut usize) -> Option<Value> {
        let mut leaf_term = |leaf: &Value| match leaf {
            Value::Tensor(id) => self.node_term(self.resolve(*id), room).ok_or(()),
            other => Ok(other.clone()),
        };
        value.try_map(&mut leaf_term).ok()
    }

    fn node_term(&self, id: NodeId, room: &mut usize) -> Option<Value> {
        *room = room.checked_sub(1)?;
        let node = self.node(id);
        if let Some(data) = &node.info.constant {
            return Some(Value::Array(data.clone()));
        }
        let args = self.term(&node.args[..].into(), room)?;
        Some([node.op.builtin_name()?.into(), args].into())
    }
}
