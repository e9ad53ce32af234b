//! Dims as Python expressions.

use std::fmt::{self, Debug, Display};

use super::{Atom, Dim, Operator};
use crate::error::join;

/// A shape as `[N, 3]`.
pub fn show_shape<T: Display>(shape: &[T]) -> String {
    format!("[{}]", join(shape, ", "))
}

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms: Vec<_> = self.all_terms().collect();
        terms.sort_by_key(|term| term.coefficient < 0);
        let mut text = String::from(if terms.is_empty() { "0" } else { "" });
        for term in terms {
            let leading_minus = text.is_empty() && term.coefficient < 0;
            text += match (text.is_empty(), term.coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) if term.coefficient == i64::MIN => " + -",
                (false, true) => " - ",
            };
            let magnitude = term.coefficient.unsigned_abs();
            let mut shown = None;
            if magnitude != 1 || term.atoms.is_empty() {
                shown = Some(magnitude.to_string());
            }
            let alone = shown.is_none() && term.atoms.len() == 1 && !leading_minus;
            let atoms = term.atoms.iter().map(|atom| match atom {
                Atom::Call(Operator::Div | Operator::Mod, _) if !alone => format!("({atom})"),
                _ => atom.to_string(),
            });
            text += &join(shown.into_iter().chain(atoms), "*");
        }
        f.pad(&text)
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grouped = |dim: &Dim| match dim.parts() {
            None | Some((Operator::Min | Operator::Max | Operator::Broadcast, _)) => {
                dim.to_string()
            }
            Some(_) => format!("({dim})"),
        };
        match self {
            Atom::Symbol(name) => f.write_str(name),
            Atom::Overflow => f.write_str("overflow"),
            Atom::Call(operator @ (Operator::Div | Operator::Mod), operands) => {
                write!(
                    f,
                    "{} {} {}",
                    grouped(&operands[0]),
                    operator.name(),
                    grouped(&operands[1])
                )
            }
            Atom::Call(Operator::Broadcast, operands) => {
                write!(
                    f,
                    "{}{}",
                    "broadcast(".repeat(operands.len() - 1),
                    operands[0]
                )?;
                for operand in &operands[1..] {
                    write!(f, ", {operand})")?;
                }
                Ok(())
            }
            Atom::Call(operator, operands) => {
                write!(f, "{}({})", operator.name(), join(operands.iter(), ", "))
            }
        }
    }
}

impl Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
