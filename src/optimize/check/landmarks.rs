//! The sizes, numbers and dtypes near which a rule is most likely to be wrong: those in its own text.

use indexmap::IndexSet;

use crate::lang::{Body, Expr, Form, Head, Op, Pattern, Rule};
use crate::op::Value;
use crate::random::Random;
use crate::tensor::DType;

const SMALL_SIZES: [i64; 8] = [0, 1, 1, 2, 2, 3, 3, 5];

/// Odd sizes, tried for every rule. A sum of 301 products of bytes is past what an `f32` holds.
const LARGE_SIZES: [i64; 6] = [7, 17, 67, 301, 301, 1031];

#[derive(Clone, Default)]
pub struct Landmarks {
    /// On both sides of each integer and of its multiples, and where a narrow dtype overflows.
    pub sizes: Vec<i64>,
    pub integers: Vec<i64>,
    /// Each number, and numbers around it.
    pub numbers: Vec<f64>,
    pub dtypes: Vec<DType>,
    pub texts: Vec<Value>,
}

impl Landmarks {
    pub fn of(form: &Form) -> Self {
        let mut literals = IndexSet::new();
        match form {
            Form::Rule(rule) => {
                pattern_literals(&rule.pattern, &mut literals);
                body_literals(&rule.body, &mut literals);
            }
            Form::Fact(fact) => {
                for side in &fact.sides {
                    pattern_literals(side, &mut literals);
                }
                body_literals(&fact.body, &mut literals);
            }
            _ => {}
        }
        let mut landmarks = Self::default();
        for literal in literals {
            match literal {
                Value::DType(dtype) => landmarks.add_dtype(dtype),
                Value::Text(_) => landmarks.texts.push(literal),
                _ => landmarks.add_number(&literal),
            }
        }
        landmarks
    }

    fn add_dtype(&mut self, dtype: DType) {
        self.dtypes.push(dtype);
        let last_exact = match (dtype, dtype.range()) {
            (DType::F16, _) => 2048,
            (_, Some((_, most @ 2..=65535))) => most as i64,
            _ => return,
        };
        self.sizes.extend([last_exact + 2, 2 * last_exact + 3]);
    }

    fn add_number(&mut self, literal: &Value) {
        let Some(number) = literal.as_float().filter(|number| !number.is_nan()) else {
            return;
        };
        self.numbers
            .extend([number, number, -number, number - 1.0, number + 1.0]);
        self.numbers
            .extend([0.5, 0.999, 1.001, 2.0].map(|factor| factor * number));
        let Some(integer) = literal.as_int() else {
            return;
        };
        self.integers.push(integer);
        if let size @ 2..=0xffff_ffff = integer.unsigned_abs() {
            let size = size as i64;
            self.sizes
                .extend([size - 1, size, size + 1, size + 1, size + 2]);
            self.sizes
                .extend([2 * size - 1, 2 * size, 2 * size + 1, 3 * size + 1]);
        }
    }

    pub fn small_size(random: &mut Random) -> i64 {
        *random.pick(&SMALL_SIZES)
    }

    /// A size that only some axes of some instances can afford.
    pub fn special_size(&self, random: &mut Random) -> i64 {
        let sizes = if self.sizes.is_empty() || random.below(4) == 0 {
            &LARGE_SIZES[..]
        } else {
            &self.sizes
        };
        *random.pick(sizes)
    }

    /// Whether to give an instance or a run a special size. A rule that names large ones gets many.
    pub fn wants_special_size(&self, random: &mut Random) -> bool {
        let names_large_sizes = self.sizes.iter().any(|&size| size > 16);
        random.below(if names_large_sizes { 3 } else { 8 }) == 0
    }

    /// An integer of the rule, or one next to it.
    pub fn near_integer(&self, random: &mut Random) -> Option<i64> {
        if self.integers.is_empty() {
            return None;
        }
        random
            .pick(&self.integers)
            .checked_add(random.between(-1, 1))
    }
}

/// Calls `visit` on each expression within the guards of a pattern.
fn walk_guards<'a>(pattern: &'a Pattern, visit: &mut impl FnMut(&'a Expr)) {
    pattern.walk(&mut |pattern| {
        if let Pattern::Guarded(_, guard) = pattern {
            guard.expr.walk(visit);
        }
    });
}

/// Calls `visit` on each expression within the clauses and the result.
fn walk_body<'a>(body: &'a Body, visit: &mut impl FnMut(&'a Expr)) {
    for clause in &body.clauses {
        clause.expr.walk(visit);
    }
    body.result.walk(visit);
}

/// Visits the guards of a rule's pattern, and then its body.
pub fn walk_rule<'a>(rule: &'a Rule, visit: &mut impl FnMut(&'a Expr)) {
    walk_guards(&rule.pattern, visit);
    walk_body(&rule.body, visit);
}

fn pattern_literals(pattern: &Pattern, found: &mut IndexSet<Value>) {
    pattern.walk(&mut |pattern| match pattern {
        Pattern::Literal(value) => value.for_each_leaf(&mut |leaf| found.extend([leaf.clone()])),
        Pattern::Op(head, _) => op_literals(head, found),
        _ => {}
    });
    walk_guards(pattern, &mut |expr| expr_literals(expr, found));
}

fn body_literals(body: &Body, found: &mut IndexSet<Value>) {
    walk_body(body, &mut |expr| expr_literals(expr, found));
}

fn expr_literals(expr: &Expr, found: &mut IndexSet<Value>) {
    match expr {
        Expr::Literal(value) => value.for_each_leaf(&mut |leaf| found.extend([leaf.clone()])),
        Expr::Op(head, _) => op_literals(head, found),
        _ => {}
    }
}

/// A user's own op is as much in doubt as the rule that uses it.
fn op_literals(head: &Head, found: &mut IndexSet<Value>) {
    for op in head.ops() {
        // The name marks the op as seen, so that ops which share ops are each read once.
        if let Op::Composite(composite) = op
            && !composite.builtin
            && found.insert(Value::Text(composite.name.clone()))
        {
            body_literals(&composite.body, found);
        }
    }
}
