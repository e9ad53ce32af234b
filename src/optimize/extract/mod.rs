//! Chooses one way to compute each class, so that the DAG as a whole is cheap.
//!
//! Sharing makes this NP-hard, so it is a local search. It starts from a valid choice, and takes
//! only moves that lower the true total, so it never ends dearer than it began. A move switches one
//! class, or several that gain only together. Each looks at a bounded number of classes, so the
//! time is linear in the size of the e-graph.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub type Class = usize;

/// Wide enough that any number of [`ILLEGAL`] nodes add up.
pub type Cost = u128;

/// The price of what the target lacks: more than all else together, so it is the last resort.
pub const ILLEGAL: Cost = 1 << 96;

/// How many classes one switch may look at, to price what it needs and to rule out a cycle.
const LOOKAHEAD: usize = 256;

/// How many of the classes that a switch would free it looks at.
const MAX_FREED: usize = 24;

/// The most classes that a compound move switches.
const MAX_USERS: usize = 128;

const MAX_ROUNDS: usize = 8;

#[derive(Clone, Debug)]
pub struct Choice {
    pub cost: Cost,
    pub children: SmallVec<[Class; 4]>,
    /// The search starts from the choices that have the lowest.
    pub seniority: usize,
}

#[derive(Clone, Copy, Default)]
struct State {
    choice: usize,
    /// How many chosen nodes and roots need the class. It is live if any do.
    uses: usize,
    /// At least that of each chosen child, so a class cannot depend on one of a higher rank.
    rank: usize,
}

/// The choices that would bring idle classes to life, with their price; `None` where there is none.
type Plan = FxHashMap<Class, Option<(Cost, usize)>>;

pub struct Extraction<'p> {
    choices: &'p [Vec<Choice>],
    roots: &'p [Class],
    /// The classes with some choice that needs each class.
    parents: Vec<Vec<Class>>,
    states: Vec<State>,
    total: Cost,
    /// Whether plans count what a switch would free as something to pay for. That finds moves which
    /// gain only far down, as a scale that ends up in a weight does, and misjudges shared parts.
    far_sighted: bool,
    /// Earlier states, to take moves back with.
    journal: Vec<(Class, State)>,
}

impl<'p> Extraction<'p> {
    /// The most senior choices that form no cycle, with illegal ones only where nothing else will do.
    pub fn new(choices: &'p [Vec<Choice>], roots: &'p [Class]) -> Self {
        let mut users = vec![Vec::new(); choices.len()];
        let (mut waiting, mut ready) = (Vec::with_capacity(choices.len()), BinaryHeap::new());
        let entry = |class: Class, at: usize| {
            let choice: &Choice = &choices[class][at];
            Reverse((choice.cost >= ILLEGAL, choice.seniority, class, at))
        };
        for (class, own) in choices.iter().enumerate() {
            waiting.push(
                own.iter()
                    .map(|choice| choice.children.len())
                    .collect::<Vec<_>>(),
            );
            for (at, choice) in own.iter().enumerate() {
                choice
                    .children
                    .iter()
                    .for_each(|&child| users[child].push((class, at)));
                ready.extend(choice.children.is_empty().then(|| entry(class, at)));
            }
        }
        let (mut states, mut settled) = (vec![State::default(); choices.len()], 0);
        while let Some(Reverse((.., class, choice))) = ready.pop() {
            if states[class].rank == 0 {
                settled += 1;
                states[class] = State {
                    choice,
                    uses: 0,
                    rank: settled,
                };
                for &(parent, at) in &users[class] {
                    waiting[parent][at] -= 1;
                    ready.extend((waiting[parent][at] == 0).then(|| entry(parent, at)));
                }
            }
        }
        let parents = users.into_iter().map(|users| {
            let mut parents: Vec<Class> = users.into_iter().map(|user| user.0).collect();
            parents.dedup();
            parents
        });
        let mut this = Self {
            choices,
            roots,
            parents: parents.collect(),
            states,
            total: 0,
            far_sighted: false,
            journal: Vec::new(),
        };
        roots
            .iter()
            .for_each(|&root| this.acquire(root, &Plan::default(), usize::MAX));
        this
    }

    pub fn total(&self) -> Cost {
        self.total
    }

    pub fn choice(&self, class: Class) -> usize {
        self.states[class].choice
    }

    /// Whether some choices compute the class without a cycle.
    pub fn has_choice(&self, class: Class) -> bool {
        self.states[class].rank > 0
    }

    pub fn is_live(&self, class: Class) -> bool {
        self.states[class].uses > 0
    }

    /// The live classes, each after those that it needs, and as near to them as can be.
    pub fn order(&self) -> Vec<Class> {
        let (mut order, mut seen) = (Vec::new(), vec![false; self.states.len()]);
        let mut stack: Vec<(Class, bool)> =
            self.roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((class, done)) = stack.pop() {
            if done {
                order.push(class);
            } else if !std::mem::replace(&mut seen[class], true) {
                stack.push((class, true));
                stack.extend(
                    self.children(class)
                        .iter()
                        .rev()
                        .map(|&child| (child, false)),
                );
            }
        }
        order
    }

    /// Takes moves until none lowers the total.
    pub fn improve(&mut self) {
        for round in 0..MAX_ROUNDS {
            let (before, order) = (self.total, self.order());
            order
                .iter()
                .enumerate()
                .for_each(|(rank, &class)| self.states[class].rank = rank + 1);
            for far_sighted in [false, true] {
                self.far_sighted = far_sighted;
                self.descend(self.order().into());
            }
            self.far_sighted = false;
            // The first round changes so much that compound moves would be tried in vain.
            if round > 0 || self.total == before {
                for class in self.order() {
                    self.keep_if_cheaper(|this| this.evict(class));
                    for choice in 0..self.choices[class].len() {
                        self.keep_if_cheaper(|this| this.lead(class, choice));
                    }
                }
            }
            if self.total == before {
                break;
            }
        }
    }

    /// The total if `class` took `choice` and all else stayed, unless that would form a cycle.
    pub fn total_with(&mut self, class: Class, choice: usize) -> Option<Cost> {
        self.trial(class, choice, None)
    }

    fn children(&self, class: Class) -> &'p [Class] {
        &self.choices[class][self.states[class].choice].children
    }

    /// Switches single classes while that gains, going on to those that each switch touches.
    fn descend(&mut self, mut queue: VecDeque<Class>) {
        while let Some(class) = queue.pop_front() {
            self.journal.clear();
            if self.switch_if_cheaper(class) {
                queue.extend(
                    self.journal
                        .iter()
                        .map(|entry| entry.0)
                        .filter(|&other| other != class),
                );
            }
        }
    }

    fn switch_if_cheaper(&mut self, class: Class) -> bool {
        let best = self
            .best_other(class, None)
            .filter(|best| best.0 < self.total);
        best.is_some_and(|(_, choice)| self.switch(class, choice, None))
    }

    /// The lowest total that another choice for a live class gives, and that choice.
    fn best_other(&mut self, class: Class, banned: Option<Class>) -> Option<(Cost, usize)> {
        let current = Some(self.choice(class)).filter(|_| self.is_live(class))?;
        let choices = &self.choices[class];
        let others = (0..choices.len()).filter(|&at| at != current && choices[at].cost < ILLEGAL);
        others
            .filter_map(|choice| Some((self.trial(class, choice, banned)?, choice)))
            .min()
    }

    /// Moves every user of a shared class away from it: only the last one's move gains.
    fn evict(&mut self, class: Class) {
        if self.states[class].uses < 2 || self.parents[class].len() > MAX_USERS {
            return;
        }
        let uses_it = |this: &Self, parent: Class| {
            this.is_live(parent) && this.children(parent).contains(&class)
        };
        let can_leave = |parent: Class| {
            self.choices[parent]
                .iter()
                .any(|other| !other.children.contains(&class))
        };
        let users: Vec<Class> = self.parents[class]
            .iter()
            .copied()
            .filter(|&user| uses_it(self, user))
            .collect();
        if !users.iter().copied().any(can_leave) {
            return;
        }
        for user in users {
            if uses_it(self, user)
                && let Some((_, choice)) = self.best_other(user, Some(class))
            {
                self.switch(user, choice, Some(class));
            }
        }
    }

    /// Takes a choice that loses, so that others can share what it brings to life or drop what it leaves.
    fn lead(&mut self, class: Class, choice: usize) {
        let (start, before) = (self.journal.len(), self.total);
        let open = choice != self.choice(class) && self.choices[class][choice].cost < ILLEGAL;
        if !(open && self.is_live(class) && self.switch(class, choice, None)) {
            return;
        }
        let (mut next, mut tried) = (start, vec![class]);
        while let Some(&(touched, earlier)) =
            self.journal.get(next).filter(|_| self.total >= before)
        {
            next += 1;
            let now = self.states[touched].uses;
            let (woke, nearly_idle) = (earlier.uses == 0 && now > 0, earlier.uses > 1 && now == 1);
            if !(woke || nearly_idle) || self.parents[touched].len() > MAX_USERS {
                continue;
            }
            for other in self.parents[touched]
                .clone()
                .into_iter()
                .chain(woke.then_some(touched))
            {
                if self.is_live(other) && !tried.contains(&other) && tried.len() < MAX_USERS {
                    tried.push(other);
                    self.switch_if_cheaper(other);
                }
            }
        }
    }

    fn keep_if_cheaper(&mut self, attempt: impl FnOnce(&mut Self)) {
        self.journal.clear();
        let total = self.total;
        attempt(self);
        if self.total >= total {
            self.undo(0, total);
        }
    }

    fn trial(&mut self, class: Class, choice: usize, banned: Option<Class>) -> Option<Cost> {
        let (mark, before) = (self.journal.len(), self.total);
        let after = self.switch(class, choice, banned).then_some(self.total);
        self.undo(mark, before);
        after
    }

    fn undo(&mut self, mark: usize, total: Cost) {
        self.journal
            .drain(mark..)
            .rev()
            .for_each(|(class, state)| self.states[class] = state);
        self.total = total;
    }

    fn edit(&mut self, class: Class) -> &mut State {
        self.journal.push((class, self.states[class]));
        &mut self.states[class]
    }

    /// Gives a live class another choice, unless that needs the class itself or `banned`.
    fn switch(&mut self, class: Class, choice: usize, banned: Option<Class>) -> bool {
        let (old, new) = (
            &self.choices[class][self.choice(class)],
            &self.choices[class][choice],
        );
        let mut plan = Plan::from_iter(
            banned
                .into_iter()
                .chain([class])
                .map(|barred| (barred, None)),
        );
        // What the class needs already cannot need it in turn.
        for &child in old.children.iter().filter(|&&child| Some(child) != banned) {
            plan.insert(child, Some((0, self.choice(child))));
        }
        if self.far_sighted {
            self.charge_for_freed(class, &mut plan);
        }
        if new
            .children
            .iter()
            .any(|&child| self.price(child, class, &mut plan).is_none())
        {
            return false;
        }
        self.edit(class).choice = choice;
        self.total = self.total + new.cost - old.cost;
        // The new children come first, so that what both choices need stays live throughout.
        new.children
            .iter()
            .for_each(|&child| self.acquire(child, &plan, self.states[class].rank));
        old.children.iter().for_each(|&child| self.release(child));
        true
    }

    /// Plans the nearest classes that only `user` needs at what they cost, with those below them.
    fn charge_for_freed(&self, user: Class, plan: &mut Plan) {
        let (mut freed, mut lost) = (vec![user], FxHashMap::<Class, usize>::default());
        for at in 0..MAX_FREED {
            let Some(&class) = freed.get(at) else { break };
            for &child in self.children(class) {
                let lost = lost.entry(child).or_default();
                *lost += 1;
                freed.extend((*lost == self.states[child].uses).then_some(child));
            }
        }
        for &class in freed[1..].iter().rev() {
            let below = self
                .children(class)
                .iter()
                .filter_map(|child| Some(plan.get(child).copied()??.0));
            let cost = below.fold(
                self.choices[class][self.choice(class)].cost,
                Cost::saturating_add,
            );
            plan.insert(class, Some((cost, self.choice(class))));
        }
    }

    /// Roughly what it would add to the total if `user` came to need `class`.
    fn price(&self, class: Class, user: Class, plan: &mut Plan) -> Option<Cost> {
        if let Some(planned) = plan.get(&class) {
            return planned.map(|planned| planned.0);
        }
        if self.is_live(class) && self.states[class].rank < self.states[user].rank {
            return Some(0);
        }
        if plan.len() >= LOOKAHEAD {
            return None;
        }
        plan.insert(class, None);
        let mut best = None;
        if self.is_live(class) {
            let acyclic = self
                .children(class)
                .iter()
                .all(|&child| self.price(child, user, plan).is_some());
            best = acyclic.then_some((0, self.choice(class)));
        } else {
            for (at, choice) in self.choices[class].iter().enumerate() {
                let bound = best.map_or(ILLEGAL, |best: (Cost, usize)| best.0);
                let mut children = choice.children.iter().enumerate();
                let cost = children.try_fold(choice.cost, |cost, (position, &child)| {
                    let repeated = choice.children[..position].contains(&child);
                    let more = (cost < bound).then(|| self.price(child, user, plan))??;
                    Some(if repeated {
                        cost
                    } else {
                        cost.saturating_add(more)
                    })
                });
                best = cost
                    .filter(|&cost| cost < bound)
                    .map(|cost| (cost, at))
                    .or(best);
            }
        }
        plan.insert(class, best);
        best.map(|best| best.0)
    }

    /// Adds a use by a class of this rank.
    fn acquire(&mut self, class: Class, plan: &Plan, rank: usize) {
        let mut stack: SmallVec<[(Class, bool); 16]> = smallvec::smallvec![(class, true)];
        while let Some((class, used)) = stack.pop() {
            let State {
                choice,
                uses,
                rank: own,
            } = self.states[class];
            if uses == 0 {
                let planned = plan.get(&class).copied().flatten();
                let (choice, rank) = planned.map_or((choice, own), |planned| (planned.1, rank));
                *self.edit(class) = State {
                    choice,
                    uses: 1,
                    rank,
                };
                self.total += self.choices[class][choice].cost;
            } else if used || own > rank {
                *self.edit(class) = State {
                    choice,
                    uses: uses + usize::from(used),
                    rank: own.min(rank),
                };
            }
            if uses == 0 || own > rank {
                stack.extend(self.children(class).iter().map(|&child| (child, uses == 0)));
            }
        }
    }

    fn release(&mut self, class: Class) {
        let mut stack: SmallVec<[Class; 16]> = smallvec::smallvec![class];
        while let Some(class) = stack.pop() {
            self.edit(class).uses -= 1;
            if !self.is_live(class) {
                self.total -= self.choices[class][self.choice(class)].cost;
                stack.extend_from_slice(self.children(class));
            }
        }
    }
}

#[cfg(test)]
mod tests;
