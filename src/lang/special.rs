//! Compiles the expressions that the language itself interprets, such as `if` and `map`.

use super::functions::FUNCTIONS;
use super::scope::{PLACEHOLDER, Scope, Typed};
use super::syntax::Syntax;
use super::tree::{Each, Expr, Outputs};
use crate::op::{Sort, Value};

/// The most branches of a `cond`, each of which nests one deeper when it runs.
const MAX_BRANCHES: usize = 64;

/// The most results that a foreign call in a rule may have.
const MAX_OUTPUTS: usize = 1024;

impl Scope<'_> {
    /// The call of a special form, or `None` if there is none called `name`.
    pub(super) fn special(&mut self, call: &Syntax, name: &str, wanted: Sort) -> Option<Typed> {
        let arguments = &call.list().unwrap_or_default()[1..];
        let params: &[&str] = match name {
            "if" => &["guard", "then", "else"],
            "proved" => &["guard"],
            "map" | "filter" | "all" => &["variable", "list", "body"],
            "fold" => &["total", "start", "item", "list", "body"],
            "op-name" => &["variable"],
            "output" => &["index", "call"],
            "outputs" => &["count", "call"],
            _ => &[],
        };
        if !params.is_empty() && !self.check_arity(call, params) {
            return Some(PLACEHOLDER);
        }
        // The variable of a `map` or a `fold` is visible only within it.
        let visible = self.visible.len();
        let compiled = match name {
            "list" => {
                let items = self.items(arguments, wanted.item().unwrap_or(Sort::Any));
                (Expr::List(items), Sort::List)
            }
            "and" | "or" => {
                let guards = arguments.iter().map(|guard| self.expr(guard, Sort::Bool));
                (Expr::DecidedBy(name == "or", guards.collect()), Sort::Bool)
            }
            "proved" => {
                let guard = self.expr(&arguments[0], Sort::Bool);
                (Expr::Proved(guard.into()), Sort::Bool)
            }
            "if" => {
                let guard = self.expr(&arguments[0], Sort::Bool);
                let then = self.expr(&arguments[1], wanted);
                let otherwise = self.expr(&arguments[2], wanted);
                (Expr::If([guard, then, otherwise].into()), Sort::Any)
            }
            "cond" => self.cond(call, arguments, wanted),
            "map" => (self.each(Each::Map, arguments, Sort::Any), Sort::List),
            "filter" => (self.each(Each::Filter, arguments, Sort::Bool), Sort::List),
            "all" => (self.each(Each::All, arguments, Sort::Bool), Sort::Bool),
            "fold" => (self.fold(arguments), Sort::Any),
            "op-name" => self.op_name(&arguments[0]),
            "output" => self.results(arguments, Outputs::One),
            "outputs" => self.results(arguments, Outputs::All),
            "either" | "as" | "each" => {
                self.report(call, format!("`{name}` can stand only in a pattern"));
                PLACEHOLDER
            }
            "opaque" => {
                let message = "`opaque` can only be the whole body of an op whose name has no dot";
                self.report(call, message);
                PLACEHOLDER
            }
            _ => return None,
        };
        self.visible.truncate(visible);
        Some(compiled)
    }

    /// `(cond (guard value)... (else value))`, as a nest of `if`s.
    fn cond(&mut self, call: &Syntax, branches: &[Syntax], wanted: Sort) -> Typed {
        let last = branches.last().and_then(Syntax::call);
        let Some(("else", [otherwise])) = last else {
            self.report(call, "a `cond` ends with `(else value)`");
            return PLACEHOLDER;
        };
        if branches.len() > MAX_BRANCHES {
            self.report(
                call,
                format!("a `cond` has at most {MAX_BRANCHES} branches"),
            );
            return PLACEHOLDER;
        }
        let mut guarded = Vec::new();
        for branch in &branches[..branches.len() - 1] {
            let Some([guard, value]) = branch.list() else {
                self.report(branch, "expected `(guard value)`");
                continue;
            };
            guarded.push((self.expr(guard, Sort::Bool), self.expr(value, wanted)));
        }
        let mut nest = self.expr(otherwise, wanted);
        for (guard, value) in guarded.into_iter().rev() {
            nest = Expr::If([guard, value, nest].into());
        }
        (nest, Sort::Any)
    }

    /// `(map ?item list body)`, and the like.
    fn each(&mut self, each: Each, arguments: &[Syntax], body_sort: Sort) -> Expr {
        let list = self.expr(&arguments[1], Sort::List);
        let item = self.bind_variable(&arguments[0], Sort::Any);
        let body = self.expr(&arguments[2], body_sort);
        Expr::Each(each, item, [list, body].into())
    }

    /// `(fold ?total start ?item list body)`.
    fn fold(&mut self, arguments: &[Syntax]) -> Expr {
        let start = self.expr(&arguments[1], Sort::Any);
        let list = self.expr(&arguments[3], Sort::List);
        let total = self.bind_variable(&arguments[0], Sort::Any);
        let item = self.bind_variable(&arguments[2], Sort::Any);
        let body = self.expr(&arguments[4], Sort::Any);
        Expr::Fold([total, item], [start, list, body].into())
    }

    /// `(op-name ?op)`. The variable of a `for` clause holds an index among its ops.
    fn op_name(&mut self, variable: &Syntax) -> Typed {
        let Some((slot, ops)) = variable.word().and_then(|name| self.choice(name)) else {
            self.report(variable, "expected the variable of a `for` clause");
            return PLACEHOLDER;
        };
        let names = Value::list(ops.iter().map(|op| op.name()));
        let arguments = vec![Expr::Literal(names), Expr::Variable(slot)];
        (Expr::Function(FUNCTIONS["at"], arguments), Sort::Text)
    }

    /// `(output index call)` or `(outputs count call)`.
    fn results(&mut self, arguments: &[Syntax], pick: fn(usize) -> Outputs) -> Typed {
        let picked = pick(self.output_number(&arguments[0]));
        let mut call = self.expr(&arguments[1], Sort::Any);
        let Expr::Foreign { outputs, .. } = &mut call else {
            self.report(&arguments[1], "expected the call of a foreign op");
            return PLACEHOLDER;
        };
        *outputs = picked;
        match picked {
            Outputs::One(_) => (call, Sort::Tensor),
            Outputs::All(_) => (call, Sort::Tensors),
        }
    }

    /// The index of a foreign op's result, or their count.
    pub(super) fn output_number(&mut self, syntax: &Syntax) -> usize {
        match syntax.word().map(str::parse) {
            Some(Ok(number)) if number <= MAX_OUTPUTS => number,
            _ => {
                self.report(syntax, format!("expected a number from 0 to {MAX_OUTPUTS}"));
                0
            }
        }
    }
}
