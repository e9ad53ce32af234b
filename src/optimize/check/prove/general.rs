//! Proves a rule by way of a more general one, which has far fewer cases.
//!
//! Many rules name a layer only to say where they pay off, and hold for any tensor in its place.
//! So a first attempt hides what a rule never looks into: a named pattern whose variables nothing
//! else reads, and the operands of a fused op that are only handed on to that op again.

use rustc_hash::FxHashSet;

use super::eval::Frame;
use super::path::{Outcome, Path, Question, Symbolic, TensorId, reads_step};
use crate::lang::{Composite, Effect, Expr, Head, Op, Pattern, Rule, Slot};
use crate::op::Sort;

/// The parts of a rule's pattern that stand for anything at all.
#[derive(Default)]
pub struct Hidden {
    /// The addresses of `as` patterns.
    patterns: FxHashSet<usize>,
    /// The variables that stand for all the operands of a fused op.
    operands: FxHashSet<Slot>,
}

impl Hidden {
    pub fn of(rule: &Rule) -> Self {
        let mut hidden = Self::default();
        let mut named = Vec::new();
        rule.pattern.walk(&mut |pattern| match pattern {
            Pattern::Named(_, inner) if !matches!(**inner, Pattern::Variable(_)) => {
                named.push((pattern, slots_of(inner, &Self::default())));
            }
            Pattern::Op(head, args) => {
                if let [Pattern::Splice(slot), _] = args[..]
                    && head.ops().iter().all(|op| epilogue_of(op).is_some())
                {
                    hidden.operands.insert(slot);
                }
            }
            _ => {}
        });
        // A pattern that has to be shown may read the variables of another.
        loop {
            hidden.patterns = named.iter().map(|(pattern, _)| address(pattern)).collect();
            let mut used = slots_of(&rule.pattern, &hidden);
            for clause in &rule.body.clauses {
                if !matches!(clause.effect, Effect::Steer) {
                    add_slots(&clause.expr, &mut used);
                }
            }
            add_slots(&rule.body.result, &mut used);
            let before = named.len();
            named.retain(|(_, own)| own.is_disjoint(&used));
            if named.len() == before {
                return hidden;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty() && self.operands.is_empty()
    }

    pub fn hides(&self, pattern: &Pattern) -> bool {
        self.patterns.contains(&address(pattern))
    }

    pub fn hides_operands(&self, slot: Slot) -> bool {
        self.operands.contains(&slot)
    }
}

fn address(pattern: &Pattern) -> usize {
    std::ptr::from_ref(pattern).addr()
}

/// The variables that the parts of `pattern` which are not `hidden` bind or read.
fn slots_of(pattern: &Pattern, hidden: &Hidden) -> FxHashSet<Slot> {
    let mut within = FxHashSet::default();
    let mut slots = FxHashSet::default();
    pattern.walk(&mut |part| {
        if within.contains(&address(part)) {
            return;
        }
        match part {
            Pattern::Named(slot, inner) => {
                slots.insert(*slot);
                if hidden.hides(part) {
                    inner.walk(&mut |inside| _ = within.insert(address(inside)));
                }
            }
            Pattern::Variable(slot)
            | Pattern::Splice(slot)
            | Pattern::Op(Head::Chosen(slot, _), _) => {
                slots.insert(*slot);
            }
            Pattern::Guarded(_, guard) => add_slots(&guard.expr, &mut slots),
            Pattern::Repeat(repeat) => slots.extend(repeat.collected.iter().map(|pair| pair.0)),
            _ => {}
        }
    });
    slots
}

fn add_slots(expr: &Expr, slots: &mut FxHashSet<Slot>) {
    expr.walk(&mut |expr| {
        if let Expr::Variable(slot) | Expr::Splice(slot) | Expr::Op(Head::Chosen(slot, _), _) = expr
        {
            slots.insert(*slot);
        }
    });
}

/// The fold of a built-in op that gives its result by applying its last parameter, an epilogue, to a
/// tensor which the other parameters alone decide.
pub fn epilogue_of(op: &Op) -> Option<(&Composite, [Slot; 2], &Expr)> {
    let Op::Composite(composite) = op else {
        return None;
    };
    let last = op.params().len().checked_sub(1)?;
    if !composite.builtin || op.params()[last] != ("epilogue", Sort::List) {
        return None;
    }
    let reads = |expr: &Expr| {
        let mut slots = FxHashSet::default();
        add_slots(expr, &mut slots);
        slots
    };
    let body = &composite.body;
    let mut clauses = body.clauses.iter();
    let first_use = clauses.find(|clause| reads(&clause.expr).contains(&last))?;
    match (&first_use.effect, &first_use.expr, &body.result) {
        (Effect::Where(name), Expr::Fold(slots, parts), Expr::Variable(result))
            if name == result
                && matches!(parts[1], Expr::Variable(list) if list == last)
                && !reads(&parts[0]).contains(&last) =>
        {
            Some((composite, *slots, &parts[2]))
        }
        _ => None,
    }
}

impl Path<'_> {
    /// What a fused op gives whose operands are hidden: its epilogue, on a tensor that may be any.
    pub fn apply_to_hidden(&mut self, op: &Op, args: &[Symbolic]) -> Outcome<TensorId> {
        let (Some((composite, [total, item], step)), [Symbolic::Step(operands), epilogue]) =
            (epilogue_of(op), args)
        else {
            return Err(reads_step());
        };
        let question = Question::Sums(std::ptr::from_ref(composite).addr(), *operands);
        let mut result = self.remember(question, |path| {
            path.arbitrary(Sort::Tensor.into()).map(Some)
        })?;
        let mut frame: Frame = vec![None; composite.body.variables.len()];
        for each in epilogue.list()? {
            frame[total] = Some(result);
            frame[item] = Some(each.clone());
            result = self.eval(&mut frame, step)?;
        }
        result.tensor()
    }
}
