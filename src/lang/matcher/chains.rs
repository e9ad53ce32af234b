//! Matches the factors of a product, or the terms of a sum, in any order and association.
//!
//! The tensor is split into leaves in every way that its producers allow, until there are as many
//! leaves as patterns. Each assignment of leaves to patterns is then tried.

use smallvec::SmallVec;

use super::{Matcher, Producer, Then};
use crate::lang::ops::Op;
use crate::lang::tree::Pattern;
use crate::op::{Args, NodeId};

/// A factor or a term.
#[derive(Clone, Copy, PartialEq)]
struct Link {
    tensor: NodeId,
    /// Whether it divides, or is subtracted.
    inverted: bool,
}

type Links = SmallVec<[Link; 6]>;

/// A chain that is being taken apart.
#[derive(Clone, Default)]
struct Split {
    /// The links that are split no further.
    leaves: Links,
    /// Those that may yet be.
    open: Links,
    /// How many ops it has gone through.
    ops: usize,
}

/// The parts of a [`Pattern::Chain`].
#[derive(Clone, Copy)]
struct Chain<'p> {
    /// `mul` or `add`.
    combine: &'p Op,
    /// `div` or `sub`.
    inverse: &'p Op,
    patterns: &'p [(Pattern, bool)],
}

impl<'a> Matcher<'a> {
    pub(super) fn chain(
        &mut self,
        [combine, inverse]: &[Op; 2],
        patterns: &[(Pattern, bool)],
        tensor: NodeId,
        then: Then<'_, 'a>,
    ) {
        let chain = Chain {
            combine,
            inverse,
            patterns,
        };
        let whole = Link {
            tensor,
            inverted: false,
        };
        self.split(chain, &Split::default(), whole, then);
    }

    /// Splits `link` by each of its producers, and goes on with the open links.
    fn split(&mut self, chain: Chain, so_far: &Split, link: Link, then: Then<'_, 'a>) {
        let wanted_leaves = chain.patterns.len();
        let divides = chain.inverse.is("div");
        // A quotient of integers is no product, so it matches only as it stands.
        let ty = &self.host.info(link.tensor).ty;
        let truncates = divides && ty.as_ref().is_none_or(|ty| ty.dtype.is_integer());
        let may_invert = !truncates || (so_far.ops == 0 && wanted_leaves == 2);
        // With no pattern to spare for another leaf, only a reciprocal can still be taken apart.
        let has_room = so_far.leaves.len() + so_far.open.len() + 2 <= wanted_leaves;
        let wanted = |op: &Op| {
            (op == chain.combine && has_room)
                || (op == chain.inverse && may_invert && (has_room || divides))
        };
        self.producers(link.tensor, &wanted, &mut |this, producer| {
            let Producer { op, args, .. } = producer;
            let inverts = op == chain.inverse;
            let mut split = so_far.clone();
            split.ops += 1;
            split.open.push(Link {
                tensor: Args(args).tensor(1),
                inverted: link.inverted != inverts,
            });
            let is_reciprocal =
                divides && inverts && !truncates && this.is_literal(&1.into(), &args[0]);
            if !is_reciprocal {
                split.open.push(Link {
                    tensor: Args(args).tensor(0),
                    inverted: link.inverted,
                });
            }
            let links = split.leaves.len() + split.open.len();
            if links <= wanted_leaves && split.ops <= 2 * wanted_leaves {
                this.settle(chain, split, then);
            }
        });
    }

    /// Tries each open link both split and as a leaf.
    fn settle(&mut self, chain: Chain, mut split: Split, then: Then<'_, 'a>) {
        if !self.spend() {
            return;
        }
        if let Some(link) = split.open.pop() {
            self.split(chain, &split, link, then);
            split.leaves.push(link);
            self.settle(chain, split, then);
        } else if split.leaves.len() == chain.patterns.len() {
            self.assign(chain.patterns, &split.leaves, then);
        }
    }

    /// Gives each pattern one of the leaves.
    fn assign(&mut self, patterns: &[(Pattern, bool)], leaves: &[Link], then: Then<'_, 'a>) {
        let [(pattern, inverted), rest @ ..] = patterns else {
            return then(self);
        };
        for (at, leaf) in leaves.iter().enumerate() {
            let is_repeat = leaves[..at].contains(leaf);
            if leaf.inverted != *inverted || is_repeat {
                continue;
            }
            let mut others = Links::from_slice(leaves);
            others.remove(at);
            self.one(pattern, &leaf.tensor.into(), &mut |this| {
                this.assign(rest, &others, then);
            });
        }
    }
}
