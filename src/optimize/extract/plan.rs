//! Finds how to compute what a switch needs, cheaply and with no cycle.

use rustc_hash::FxHashMap;

use super::{Choice, Class, Cost, Extraction, ILLEGAL, Sight};

/// How many classes one plan may look at. In a file, each op is a call and a result and has more
/// forms, and its gain may lie behind many that save nothing.
const LOOKAHEAD: usize = 256;
const LOOKAHEAD_IN_FILES: usize = 4000;

/// How many of the classes that a switch would free it looks at.
const MAX_FREED: usize = 24;

#[derive(Clone, Copy)]
enum Planned {
    /// It must not be used: it would close a cycle, is too far away, or has no legal choice.
    Barred,
    /// By this choice, it adds about this much to the total.
    Possible { choice: usize, cost: Cost },
}

impl Planned {
    fn cost(self) -> Option<Cost> {
        match self {
            Self::Barred => None,
            Self::Possible { cost, .. } => Some(cost),
        }
    }
}

/// The choices that would bring idle classes to life.
#[derive(Default)]
pub(super) struct Plan(FxHashMap<Class, Planned>);

impl Plan {
    pub fn choice(&self, class: Class) -> Option<usize> {
        match self.0.get(&class) {
            Some(&Planned::Possible { choice, .. }) => Some(choice),
            _ => None,
        }
    }
}

impl Extraction<'_> {
    /// A plan for all that `user` would need with the choice `new`, unless that includes itself or `banned`.
    pub(super) fn plan(&self, user: Class, new: &Choice, banned: Option<Class>) -> Option<Plan> {
        let mut plan = Plan::default();
        // What the class needs already cannot need it in turn.
        for &child in self.children(user) {
            plan.0.insert(child, self.as_chosen(child, 0));
        }
        for barred in banned.into_iter().chain([user]) {
            plan.0.insert(barred, Planned::Barred);
        }
        if self.sight != Sight::Near {
            self.charge_for_freed(user, &mut plan);
        }
        for &child in &new.children {
            self.price(child, user, &mut plan)?;
        }
        Some(plan)
    }

    fn as_chosen(&self, class: Class, cost: Cost) -> Planned {
        let choice = self.choice(class);
        Planned::Possible { choice, cost }
    }

    /// Plans the nearest classes that only `user` needs at what they cost, with those below them.
    fn charge_for_freed(&self, user: Class, plan: &mut Plan) {
        let mut freed = vec![user];
        let mut lost_uses = FxHashMap::<Class, usize>::default();
        for at in 0..MAX_FREED {
            let Some(&class) = freed.get(at) else { break };
            for &child in self.children(class) {
                let lost = lost_uses.entry(child).or_default();
                *lost += 1;
                let is_charged = self.sight == Sight::Far || !self.children(child).is_empty();
                if is_charged && *lost == self.states[child].uses {
                    freed.push(child);
                }
            }
        }
        // A class is freed after its users, so in this order its children have been charged.
        for &class in freed[1..].iter().rev() {
            let mut total = self.chosen(class).cost;
            for child in self.children(class) {
                if let Some(Planned::Possible { cost, .. }) = plan.0.get(child) {
                    total = total.saturating_add(*cost);
                }
            }
            plan.0.insert(class, self.as_chosen(class, total));
        }
    }

    /// Roughly what it would add to the total if `user` came to need `class`.
    fn price(&self, class: Class, user: Class, plan: &mut Plan) -> Option<Cost> {
        if let Some(planned) = plan.0.get(&class) {
            return planned.cost();
        }
        if self.is_live(class) && self.states[class].rank < self.states[user].rank {
            return Some(0);
        }
        let lookahead = if self.is_for_file {
            LOOKAHEAD_IN_FILES
        } else {
            LOOKAHEAD
        };
        if plan.0.len() >= lookahead {
            return None;
        }
        // Barred while its own children are priced, so that none of them can need it.
        plan.0.insert(class, Planned::Barred);
        let mut best = Planned::Barred;
        if self.is_live(class) {
            // It is paid for, but may need `user`.
            for &child in self.children(class) {
                self.price(child, user, plan)?;
            }
            best = self.as_chosen(class, 0);
        } else {
            for (at, choice) in self.choices[class].iter().enumerate() {
                let bound = best.cost().unwrap_or(ILLEGAL);
                if let Some(cost) = self.price_below(bound, choice, user, plan) {
                    best = Planned::Possible { choice: at, cost };
                }
            }
        }
        plan.0.insert(class, best);
        best.cost()
    }

    /// The price of a choice with its children, if that is less than `bound`.
    fn price_below(
        &self,
        bound: Cost,
        choice: &Choice,
        user: Class,
        plan: &mut Plan,
    ) -> Option<Cost> {
        let mut cost = choice.cost;
        for (position, &child) in choice.children.iter().enumerate() {
            if cost >= bound {
                return None;
            }
            if !choice.children[..position].contains(&child) {
                cost = cost.saturating_add(self.price(child, user, plan)?);
            }
        }
        if cost < bound { Some(cost) } else { None }
    }
}
