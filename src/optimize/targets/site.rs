//! One op with its operands, apart from any graph, for the guards and costs of a target to run on.

use indexmap::IndexSet;
use smallvec::SmallVec;

use super::Candidate;
use crate::dim::{Dim, Facts};
use crate::error::Result;
use crate::lang::{self, Host, Node, Op, Rules, Settings};
use crate::op::{Args, Context, Info, NodeId, Value};

#[derive(Clone)]
pub struct Site<'a> {
    pub op: Op,
    /// Its tensors are numbered within the site.
    pub args: Vec<Value>,
    /// The first is of unknown type if the op has none.
    pub results: SmallVec<[NodeId; 2]>,
    tensors: Vec<Info>,
    facts: &'a Facts,
    rules: &'a Rules,
    settings: &'a Settings,
}

impl<'a> Site<'a> {
    pub fn new(node: &Candidate<'a>, rules: &'a Rules, settings: &'a Settings) -> Self {
        let operands: IndexSet<NodeId> = node.args.operands().into_iter().collect();
        let renumber = |id| NodeId::new(operands.get_index_of(&id).expect("it is an operand"));
        let args = node
            .args
            .0
            .iter()
            .map(|arg| arg.map(&renumber, &Clone::clone));
        let mut site = Self {
            op: node.op.clone(),
            args: args.collect(),
            results: SmallVec::new(),
            tensors: operands
                .iter()
                .map(|&id| node.operand(id).clone())
                .collect(),
            facts: node.context.facts(),
            rules,
            settings,
        };
        let mut results: Vec<&Info> = node.results.iter().map(|&id| node.operand(id)).collect();
        if results.is_empty() {
            results.push(node.info);
        }
        for info in results {
            let id = site.add(info.clone());
            site.results.push(id);
        }
        site
    }

    pub fn add(&mut self, info: Info) -> NodeId {
        self.tensors.push(info);
        NodeId::new(self.tensors.len() - 1)
    }

    /// Its operands and its results.
    pub fn tensors(&self) -> Vec<NodeId> {
        [&Args(&self.args).operands()[..], &self.results].concat()
    }

    /// The site with a number for each size in its types.
    pub fn at_sizes(&self, size_of: &impl Fn(&Dim) -> Dim) -> Self {
        let mut site = self.clone();
        for ty in site.tensors.iter_mut().filter_map(|info| info.ty.as_mut()) {
            ty.shape = ty.shape.iter().map(size_of).collect();
        }
        site
    }

    /// The site as a cost function sees it. All else is as in `node`, which it was made from.
    pub fn candidate<'c>(&'c self, node: &Candidate<'c>) -> Candidate<'c> {
        Candidate {
            op: &self.op,
            args: Args(&self.args),
            results: self.results.clone(),
            context: self,
            ..*node
        }
    }
}

impl Context for Site<'_> {
    fn facts(&self) -> &Facts {
        self.facts
    }

    fn info(&self, id: NodeId) -> &Info {
        &self.tensors[id.index()]
    }
}

impl Host for Site<'_> {
    fn rules(&self) -> &Rules {
        self.rules
    }

    fn find(&self, _: &Op, _: &[Value]) -> Option<NodeId> {
        None
    }

    fn push(&mut self, node: Node) -> Result<NodeId> {
        Ok(self.add(node.info))
    }

    fn setting(&self, name: &str) -> Option<Value> {
        lang::setting(self.settings, name)
    }
}
