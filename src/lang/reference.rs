//! The reference of ops and functions, made from their definitions.

use std::fmt::Write;

use super::{FUNCTIONS, Form, Op, Rules};
use crate::error::join;
use crate::op::{Kind, PRIMITIVES, Sort};

const INTRODUCTION: &str = "\
# Ops and functions

`eggshape rules --reference` writes this page from the definitions. The builder, the text form and
rules all take the same ops. Parameters without a sort are tensors; a number in place of one becomes
a 0-D tensor with the dtype of the other operands. Axes are never negative, and no size is a sentinel.
";

impl Rules {
    /// A page of Markdown that lists every op, with its parameters, and every function of the rule language.
    pub fn reference(&self) -> String {
        let mut page = INTRODUCTION.to_owned();
        let primitives = PRIMITIVES.values().filter(|op| op.kind != Kind::Declared);
        table(
            &mut page,
            "Primitives",
            primitives.map(|&op| (usage(&Op::Primitive(op)), op.doc.into())),
        );
        let composites = self.entries().filter_map(|(entry, _)| match &entry.form {
            Form::Op(op) => Some((&entry.at, Op::Composite(op.clone()))),
            _ => None,
        });
        let composites = composites
            .map(|(at, op)| (usage(&op), format!("{} ({})", at.comment(), at.source.name)));
        table(&mut page, "Composites", composites);
        let functions = FUNCTIONS.values();
        let usage = |name, parameters| format!("{name} {parameters}").trim_end().to_owned();
        table(
            &mut page,
            "Functions",
            functions.map(|one| (usage(one.name, one.usage), one.doc.into())),
        );
        page
    }
}

fn usage(op: &Op) -> String {
    let parameters = op.params().into_iter().map(|(name, sort)| match sort {
        Sort::Tensor => name.into(),
        _ => format!("{name}:{}", sort.name()),
    });
    join(std::iter::once(op.name().to_owned()).chain(parameters), " ")
}

fn table(page: &mut String, title: &str, rows: impl Iterator<Item = (String, String)>) {
    let _ = writeln!(page, "\n## {title}\n\n| Call | Meaning |\n|---|---|");
    for (usage, meaning) in rows {
        let _ = writeln!(
            page,
            "| `({usage})` | {} |",
            meaning.trim().replace('|', "\\|")
        );
    }
}
