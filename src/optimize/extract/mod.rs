//! Chooses one way to compute each class, so that the DAG as a whole is cheap.
//!
//! Sharing makes this NP-hard, so it is a local search. It starts from a valid choice, and takes
//! only moves that lower the true total, so it never ends dearer than it began. A move switches one
//! class, or several that gain only together. Each looks at a bounded number of classes, so the
//! time is linear in the size of the e-graph.

mod plan;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use smallvec::SmallVec;

use plan::Plan;

pub type Class = usize;

/// Wide enough that any number of [`ILLEGAL`] nodes add up.
pub type Cost = u128;

/// The price of what the target lacks: more than all else together, so it is the last resort.
pub const ILLEGAL: Cost = 1 << 96;

/// The most classes that a compound move switches.
const MAX_USERS: usize = 128;

const MAX_ROUNDS: usize = 8;

#[derive(Clone, Debug)]
pub struct Choice {
    pub cost: Cost,
    pub children: SmallVec<[Class; 4]>,
    /// The search starts from the choices that have the lowest.
    pub precedence: usize,
}

#[derive(Clone, Copy, Default)]
struct State {
    choice: usize,
    /// How many chosen nodes and roots need the class. It is live if any do.
    uses: usize,
    /// At least that of each chosen child, so a class cannot depend on one of a higher rank.
    /// It is 0 for a class that no choices compute without a cycle.
    rank: usize,
}

/// Whether plans count what a switch would free as something to pay for. That finds moves which gain
/// only far down, and misjudges shared parts.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    /// All that is live is free.
    Near,
    /// They pay for it all, so a scale can end up in a new weight that replaces the old one.
    Far,
    /// They pay for its ops. In a file, a weight that is counted once too often would
    /// hide the gain of a slice that climbs past a product.
    FarOps,
}

pub struct Extraction<'p> {
    choices: &'p [Vec<Choice>],
    roots: &'p [Class],
    /// The classes with some choice that needs each class.
    parents: Vec<Vec<Class>>,
    states: Vec<State>,
    total: Cost,
    sight: Sight,
    /// Whether the prices are those of a file format, where constants cost far more than ops.
    pub is_for_file: bool,
    /// Earlier states, to take moves back with.
    journal: Vec<(Class, State)>,
}

impl<'p> Extraction<'p> {
    /// The choices of lowest precedence that form no cycle, with illegal ones only where nothing else will do.
    pub fn new(choices: &'p [Vec<Choice>], roots: &'p [Class]) -> Self {
        // A topological sort: a choice is ready once all its children have theirs.
        let mut users = vec![Vec::new(); choices.len()];
        let mut waiting = vec![Vec::new(); choices.len()];
        let mut ready = BinaryHeap::new();
        let entry = |class: Class, at: usize| {
            let choice: &Choice = &choices[class][at];
            Reverse((choice.cost >= ILLEGAL, choice.precedence, class, at))
        };
        for (class, own) in choices.iter().enumerate() {
            for (at, choice) in own.iter().enumerate() {
                waiting[class].push(choice.children.len());
                for &child in &choice.children {
                    users[child].push((class, at));
                }
                if choice.children.is_empty() {
                    ready.push(entry(class, at));
                }
            }
        }
        let mut states = vec![State::default(); choices.len()];
        let mut rank = 0;
        while let Some(Reverse((.., class, choice))) = ready.pop() {
            if states[class].rank > 0 {
                continue;
            }
            rank += 1;
            states[class] = State {
                choice,
                uses: 0,
                rank,
            };
            for &(parent, at) in &users[class] {
                waiting[parent][at] -= 1;
                if waiting[parent][at] == 0 {
                    ready.push(entry(parent, at));
                }
            }
        }

        let parents = users.into_iter().map(|users| {
            let mut parents: Vec<Class> = users.into_iter().map(|(user, _)| user).collect();
            parents.dedup();
            parents
        });
        let mut this = Self {
            choices,
            roots,
            parents: parents.collect(),
            states,
            total: 0,
            sight: Sight::Near,
            is_for_file: false,
            journal: Vec::new(),
        };
        for &root in roots {
            this.acquire(root, &Plan::default(), usize::MAX);
        }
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
        enum Visit {
            Enter(Class),
            Leave(Class),
        }
        let mut order = Vec::new();
        let mut seen = vec![false; self.states.len()];
        let mut stack: Vec<Visit> = self.roots.iter().rev().copied().map(Visit::Enter).collect();
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Leave(class) => order.push(class),
                Visit::Enter(class) if seen[class] => {}
                Visit::Enter(class) => {
                    seen[class] = true;
                    stack.push(Visit::Leave(class));
                    stack.extend(self.children(class).iter().rev().copied().map(Visit::Enter));
                }
            }
        }
        order
    }

    /// Takes moves until none lowers the total.
    pub fn improve(&mut self) {
        for round in 0..MAX_ROUNDS {
            let before = self.total;
            for (position, class) in self.order().into_iter().enumerate() {
                self.states[class].rank = position + 1;
            }
            for sight in [Sight::Near, Sight::Far, Sight::FarOps] {
                if sight == Sight::FarOps && !self.is_for_file {
                    continue;
                }
                self.sight = sight;
                self.descend(self.order().into());
            }
            self.sight = Sight::Near;
            // The first round changes so much that compound moves would be tried in vain.
            if round > 0 || self.total == before {
                for class in self.order() {
                    if crate::cancel::requested() {
                        return;
                    }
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

    fn chosen(&self, class: Class) -> &'p Choice {
        &self.choices[class][self.choice(class)]
    }

    fn children(&self, class: Class) -> &'p [Class] {
        &self.chosen(class).children
    }

    /// Whether a live class could take `choice` in place of the one that it has.
    fn is_alternative(&self, class: Class, choice: usize) -> bool {
        self.is_live(class)
            && choice != self.choice(class)
            && self.choices[class][choice].cost < ILLEGAL
    }

    /// Switches single classes while that gains, going on to those that each switch touches.
    fn descend(&mut self, mut queue: VecDeque<Class>) {
        while let Some(class) = queue.pop_front() {
            self.journal.clear();
            if self.switch_if_cheaper(class) {
                let touched = self.journal.iter().map(|&(touched, _)| touched);
                queue.extend(touched.filter(|&touched| touched != class));
            }
        }
    }

    fn switch_if_cheaper(&mut self, class: Class) -> bool {
        match self.best_alternative(class, None) {
            Some((total, choice)) if total < self.total => self.switch(class, choice, None),
            _ => false,
        }
    }

    /// The lowest total that another choice for a class gives, and that choice.
    fn best_alternative(&mut self, class: Class, banned: Option<Class>) -> Option<(Cost, usize)> {
        let mut best = None;
        for choice in 0..self.choices[class].len() {
            if self.is_alternative(class, choice)
                && let Some(total) = self.trial(class, choice, banned)
                && best.is_none_or(|(lowest, _)| total < lowest)
            {
                best = Some((total, choice));
            }
        }
        best
    }

    /// Moves every user of a shared class away from it: only the last one's move gains.
    fn evict(&mut self, class: Class) {
        if self.states[class].uses < 2 || self.parents[class].len() > MAX_USERS {
            return;
        }
        let uses_it = |this: &Self, parent: Class| {
            this.is_live(parent) && this.children(parent).contains(&class)
        };
        let can_leave = |&parent: &Class| {
            let mut choices = self.choices[parent].iter();
            choices.any(|choice| !choice.children.contains(&class))
        };
        let mut users = self.parents[class].clone();
        users.retain(|&user| uses_it(self, user));
        if !users.iter().any(can_leave) {
            return;
        }
        for user in users {
            // An earlier move may have taken this user away too.
            if uses_it(self, user)
                && let Some((_, choice)) = self.best_alternative(user, Some(class))
            {
                self.switch(user, choice, Some(class));
            }
        }
    }

    /// Takes a choice that loses, so that others can share what it brings to life or drop what it leaves.
    fn lead(&mut self, class: Class, choice: usize) {
        let before = self.total;
        let mut next = self.journal.len();
        if !(self.is_alternative(class, choice) && self.switch(class, choice, None)) {
            return;
        }
        let mut tried = vec![class];
        // The journal grows with each switch that follows, until the loss is made up.
        while next < self.journal.len() && self.total >= before {
            let (touched, earlier) = self.journal[next];
            next += 1;
            let uses = self.states[touched].uses;
            let came_to_life = earlier.uses == 0 && uses > 0;
            let has_one_user_left = earlier.uses > 1 && uses == 1;
            if !(came_to_life || has_one_user_left) || self.parents[touched].len() > MAX_USERS {
                continue;
            }
            let mut followers = self.parents[touched].clone();
            if came_to_life {
                followers.push(touched);
            }
            for follower in followers {
                if self.is_live(follower) && !tried.contains(&follower) && tried.len() < MAX_USERS {
                    tried.push(follower);
                    self.switch_if_cheaper(follower);
                }
            }
        }
    }

    fn keep_if_cheaper(&mut self, attempt: impl FnOnce(&mut Self)) {
        self.journal.clear();
        let before = self.total;
        attempt(self);
        if self.total >= before {
            self.undo(0, before);
        }
    }

    fn trial(&mut self, class: Class, choice: usize, banned: Option<Class>) -> Option<Cost> {
        let mark = self.journal.len();
        let before = self.total;
        if !self.switch(class, choice, banned) {
            return None;
        }
        let after = self.total;
        self.undo(mark, before);
        Some(after)
    }

    /// Takes back all that the journal has from `mark` on.
    fn undo(&mut self, mark: usize, total: Cost) {
        for (class, state) in self.journal.drain(mark..).rev() {
            self.states[class] = state;
        }
        self.total = total;
    }

    fn edit(&mut self, class: Class) -> &mut State {
        self.journal.push((class, self.states[class]));
        &mut self.states[class]
    }

    /// Gives a live class another choice, unless that needs the class itself or `banned`.
    fn switch(&mut self, class: Class, choice: usize, banned: Option<Class>) -> bool {
        let old = self.chosen(class);
        let new = &self.choices[class][choice];
        let Some(plan) = self.plan(class, new, banned) else {
            return false;
        };
        self.edit(class).choice = choice;
        self.total = self.total + new.cost - old.cost;
        // The new children come first, so that what both choices need stays live throughout.
        for &child in &new.children {
            self.acquire(child, &plan, self.states[class].rank);
        }
        for &child in &old.children {
            self.release(child);
        }
        true
    }

    /// Adds a use by a class of this rank. An idle class comes to life with the choice that `plan` has for it.
    fn acquire(&mut self, class: Class, plan: &Plan, rank: usize) {
        // Each class comes with how many uses it gains. With none, it only has its rank lowered.
        let mut stack: SmallVec<[(Class, usize); 16]> = smallvec::smallvec![(class, 1)];
        while let Some((class, gained)) = stack.pop() {
            let old = self.states[class];
            if old.uses == 0 {
                let state = self.edit(class);
                state.uses = 1;
                if let Some(choice) = plan.choice(class) {
                    state.choice = choice;
                    state.rank = rank;
                }
                self.total += self.chosen(class).cost;
                stack.extend(self.children(class).iter().map(|&child| (child, 1)));
                continue;
            }
            if gained > 0 || old.rank > rank {
                let state = self.edit(class);
                state.uses += gained;
                state.rank = old.rank.min(rank);
            }
            if old.rank > rank {
                stack.extend(self.children(class).iter().map(|&child| (child, 0)));
            }
        }
    }

    fn release(&mut self, class: Class) {
        let mut stack: SmallVec<[Class; 16]> = smallvec::smallvec![class];
        while let Some(class) = stack.pop() {
            self.edit(class).uses -= 1;
            if !self.is_live(class) {
                self.total -= self.chosen(class).cost;
                stack.extend_from_slice(self.children(class));
            }
        }
    }
}
