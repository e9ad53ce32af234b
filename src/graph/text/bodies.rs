//! Reads `if`, `loop` and `scan`. Each body is a graph of its own, with its own names and sizes.

use super::BODIES_VERSION;
use super::read::{Clauses, Parser, Read, at};
use super::values::{expected, integer};
use crate::error::error;
use crate::graph::control::{Along, Control, Flow, Stack};
use crate::graph::{Graph, Import};
use crate::lang::Syntax;
use crate::op::{NodeId, Value};

impl Parser<'_> {
    pub fn control(
        &mut self,
        call: &Syntax,
        op: &str,
        operands: &[Syntax],
        clauses: &mut Clauses,
    ) -> Read<NodeId> {
        if self.version < BODIES_VERSION {
            let error = error!(Model, "`{op}` needs `(graph {BODIES_VERSION})`");
            return Err(at(call)(error));
        }
        let mut args = Vec::new();
        for operand in operands {
            args.push(match operand.word() {
                Some("none") => Value::None,
                _ => self.tensor(operand)?.into(),
            });
        }
        let mut control = Control::new(Flow::If);
        if op != "if" {
            control.flow = Flow::Loop;
            control.carried = clauses.single("carried")?.map_or(Ok(0), integer::<u32>)? as usize;
            while let Some((clause, items)) = clauses.take("stacked") {
                control
                    .stacked
                    .push(self.stack(clause, items, op == "scan")?);
            }
        }
        if op == "scan" {
            let mut scanned = Vec::new();
            while let Some((clause, items)) = clauses.take("scanned") {
                scanned.push(along(clause, items)?);
            }
            control.flow = Flow::Scan(scanned);
        }
        while let Some((clause, statements)) = clauses.take("body") {
            control.bodies.push(self.body(clause, statements)?);
        }
        if let (Flow::Loop, [body]) = (&control.flow, &control.bodies[..]) {
            for (rank, input) in control.counter_ranks.iter_mut().zip(&body.inputs) {
                *rank = input.shape().map_or(0, <[_]>::len);
            }
        }
        self.builder
            .add_control_call(control, args)
            .map_err(at(call))
    }

    fn stack(&self, clause: &Syntax, items: &[Syntax], is_scan: bool) -> Read<Stack> {
        let mut stack = Stack::new(along(clause, &items[..items.len().min(2)])?);
        if !is_scan && stack.along != Along::default() {
            return Err(expected(clause, "`(stacked 0 forward)` in a `loop`"));
        }
        match &items[2..] {
            [] => {}
            [empty] => {
                let array = self.array(empty)?;
                if array.shape().get(stack.along.axis) != Some(&0) {
                    return Err(expected(empty, "a constant whose stacked axis is empty"));
                }
                stack.empty = Some(array);
            }
            [_, extra, ..] => return Err(expected(extra, "the end of the clause")),
        }
        Ok(stack)
    }

    fn body(&self, clause: &Syntax, statements: &[Syntax]) -> Read<Graph> {
        // What the user asks of the model's inputs is not about those of a body.
        let options = Import {
            rules: self.builder.graph().rules.clone(),
            ..Import::default()
        };
        let mut parser = Parser::new(self.builder.for_body(), &options, None);
        parser.version = self.version;
        parser.side_file.clone_from(&self.side_file);
        let is_output = |statement: &Syntax| matches!(statement.call(), Some(("output", _)));
        if statements.iter().position(is_output).map(|at| at + 1) != Some(statements.len()) {
            let error = error!(Model, "a body ends with its one `(output ...)`");
            return Err(at(clause)(error));
        }
        for statement in statements {
            parser.statement(statement)?;
        }
        parser.builder.finish_body().map_err(at(clause))
    }
}

fn along(clause: &Syntax, items: &[Syntax]) -> Read<Along> {
    let [axis, direction] = items else {
        return Err(expected(clause, "an axis and a direction"));
    };
    let backward = match direction.word() {
        Some("forward") => false,
        Some("backward") => true,
        _ => return Err(expected(direction, "`forward` or `backward`")),
    };
    Ok(Along {
        axis: integer(axis)?,
        backward,
    })
}
