//! Matches a pattern at many items of a list, and the patterns of a rule at several roots.
//!
//! A repeated pattern takes all that it can, at once, so that the work is linear in their number.
//! Only its first item is matched in every way, as that binds the variables which all items share.
//! Each later item is matched in the first way that agrees with those.

use indexmap::IndexSet;

use super::{Matcher, Then, Trail};
use crate::lang::tree::{Bindings, Pattern, Repeat, Slot};
use crate::op::{NodeId, Value};

/// The most tensors that are tried as the next root of a match.
const MAX_CANDIDATES: usize = 256;

/// The match of a repeated pattern at one item.
struct Item {
    /// The value of each of the [collected](Repeat::collected) variables, or `none`.
    values: Vec<Value>,
    trail: Trail,
}

impl<'a> Matcher<'a> {
    /// Matches `repeat` at the longest run of `values` that it can, and `rest` at those after.
    pub(super) fn items(
        &mut self,
        repeat: &Repeat,
        rest: &[Pattern],
        values: &[Value],
        then: Then<'_, 'a>,
    ) {
        let Some((first, later)) = values.split_first() else {
            return;
        };
        self.first_item(repeat, first, &mut |this, first| {
            let mut items = vec![first];
            items.extend(later.iter().map_while(|value| this.item(repeat, value)));
            let left = &values[items.len()..];
            this.collect(repeat, &items, &mut |this| this.all(rest, left, then));
        });
    }

    /// Matches each of `patterns` at a tensor that is not yet a root. The first root is `anchor`.
    pub(super) fn next_root(&mut self, patterns: &[Pattern], anchor: NodeId, then: Then<'_, 'a>) {
        let [pattern, rest @ ..] = patterns else {
            // A repeated pattern that stands alone may have found no sibling.
            if self.roots.len() > 1 {
                then(self);
            }
            return;
        };
        let candidates = if self.roots.is_empty() {
            vec![anchor]
        } else {
            self.neighbours(pattern)
        };
        let mut go_on = |this: &mut Self| this.next_root(rest, anchor, then);
        for candidate in candidates {
            if let Pattern::Repeat(repeat) = pattern {
                self.siblings(repeat, candidate, &mut go_on);
            } else {
                self.roots.push(candidate);
                self.one(pattern, &candidate.into(), &mut go_on);
                self.roots.pop();
            }
        }
    }

    /// Matches `repeat` at `first` and at all its siblings, unless one of those comes before it.
    /// So a set of siblings is found once, whichever of them a search starts from.
    fn siblings(&mut self, repeat: &Repeat, first: NodeId, then: Then<'_, 'a>) {
        self.first_item(repeat, &first.into(), &mut |this, _| {
            let mut found = Vec::new();
            for candidate in this.neighbours(&repeat.item) {
                if let Some(item) = this.item(repeat, &candidate.into()) {
                    found.push((candidate, item));
                }
            }
            // With `(either (add product bias) product)`, a product that has a bias counts once.
            let inner = found.iter().flat_map(|(_, item)| item.trail.iter().skip(1));
            let inner: IndexSet<NodeId> = inner.map(|(tensor, _)| *tensor).collect();
            found.retain(|(root, _)| !inner.contains(root));
            let (roots, items): (Vec<NodeId>, Vec<Item>) = found.into_iter().unzip();
            if roots.first() != Some(&first) {
                return;
            }
            let earlier = this.roots.len();
            this.roots.extend(roots);
            this.collect(repeat, &items, then);
            this.roots.truncate(earlier);
        });
    }

    /// The tensors at which `pattern` could match, in order, but for those that are roots already.
    /// They are found among the users of a tensor that one of its variables is bound to.
    fn neighbours(&self, pattern: &Pattern) -> Vec<NodeId> {
        let bound = |slot: Slot| self.bindings[slot].as_ref()?.as_tensor();
        let shared = pattern.variables().into_iter().filter_map(bound);
        // A constant may have users all over the graph.
        let Some(start) = shared.min_by_key(|&tensor| self.host.info(tensor).foldable) else {
            return Vec::new();
        };
        let mut reached = IndexSet::from([start]);
        let mut level = 0..1;
        for _ in 0..pattern.depth() {
            for at in level.clone() {
                let room = MAX_CANDIDATES.saturating_sub(reached.len());
                reached.extend(self.host.users(reached[at]).into_iter().take(room));
            }
            level = level.end..reached.len();
        }
        reached.retain(|tensor| !self.roots.contains(tensor));
        reached.sort_unstable();
        Vec::from_iter(reached)
    }

    /// Calls `visit` for each way in which `value` matches as the first item. Only the shared
    /// variables are bound during the call, and what it binds besides is undone.
    fn first_item(
        &mut self,
        repeat: &Repeat,
        value: &Value,
        visit: &mut dyn FnMut(&mut Self, Item),
    ) {
        let start = self.trail.len();
        self.one(&repeat.item, value, &mut |this| {
            let (item, shared) = this.take_item(repeat, start);
            let bindings = std::mem::replace(&mut this.bindings, shared);
            let trail = this.trail.clone();
            this.trail.truncate(start);
            visit(this, item);
            this.bindings = bindings;
            this.trail = trail;
        });
    }

    /// The first way in which `value` matches as a later item. A shared variable that it is the
    /// first to bind stays bound.
    fn item(&mut self, repeat: &Repeat, value: &Value) -> Option<Item> {
        let start = self.trail.len();
        let mut found = None;
        self.one(&repeat.item, value, &mut |this| {
            found.get_or_insert_with(|| this.take_item(repeat, start));
        });
        let (item, shared) = found?;
        self.bindings = shared;
        Some(item)
    }

    /// The item that has just matched, whose trail begins at `start`, and the bindings without its own.
    fn take_item(&self, repeat: &Repeat, start: usize) -> (Item, Bindings) {
        let value = |&(own, _): &(Slot, Slot)| self.bindings[own].clone().unwrap_or_default();
        let item = Item {
            values: repeat.collected.iter().map(value).collect(),
            trail: self.trail[start..].into(),
        };
        let mut shared = self.bindings.clone();
        for &slot in &repeat.own {
            shared[slot] = None;
        }
        (item, shared)
    }

    /// Binds each collected variable to the list of its values in `items`. The bindings stay, for
    /// [`Self::first_item`] to undo.
    fn collect(&mut self, repeat: &Repeat, items: &[Item], then: Then<'_, 'a>) {
        for (at, &(_, slot)) in repeat.collected.iter().enumerate() {
            let list = Value::list(items.iter().map(|item| &item.values[at]));
            if *self.bindings[slot].get_or_insert_with(|| list.clone()) != list {
                return;
            }
        }
        for item in items {
            self.trail.extend_from_slice(&item.trail);
        }
        then(self);
    }
}
