//! Applies the rules on dims and the facts, and merges the dims that they prove equal.

use std::sync::Arc;

use super::EGraph;
use super::language::{self, Data};
use super::stage::Stage;
use crate::error::Result;
use crate::lang;
use crate::op::{Context, Value};

impl EGraph {
    /// Returns the name of the form behind each conclusion.
    pub fn reason_about_dims(&mut self) -> Result<Vec<Arc<str>>> {
        let mut used = Vec::new();
        for _ in 0..lang::DIM_ROUNDS {
            let dims = self.egg.classes().filter_map(|class| match &class.data {
                Data::Parameter(Value::Dim(dim)) if dim.parts().is_some() => Some(dim.clone()),
                _ => None,
            });
            let news = lang::news(&mut Stage::new(self), &dims.collect());
            if news.is_empty() {
                break;
            }
            used.extend(lang::conclude(&mut self.egg.analysis.facts, news)?);
            self.renormalize();
        }
        Ok(used)
    }

    /// Puts every dim in its simplest form under the facts, which merges those that become equal.
    fn renormalize(&mut self) {
        let facts = self.facts().clone();
        let mut simpler = Vec::new();
        for class in self.egg.classes_mut() {
            match &mut class.data {
                Data::Tensor { info, .. } => info.simplify(&facts),
                Data::Parameter(Value::Dim(dim)) => simpler.push((class.id, facts.simplify(dim))),
                _ => {}
            }
        }
        for (id, dim) in simpler {
            let same = language::add_value(&mut self.egg, &dim.into());
            self.egg.union(id, same);
        }
        self.rebuild();
    }
}
