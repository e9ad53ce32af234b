//! The rule language, without the e-graph: reading, checking and evaluating its forms.
//!
//! `syntax` reads text into trees, `load` and `forms` turn each form into an [`Entry`] of a set of [`Rules`],
//! with `scope`, `special` and `patterns` resolving names and checking sorts, and `abbreviations`
//! expanding each `define`. `matcher` binds a pattern's variables, and `eval` runs a form's clauses
//! and result against a [`Host`], to which `apply` adds typed nodes. `targets` compiles
//! what a `target` form declares. `docs/rules.md` is the reference.

mod abbreviations;
mod apply;
mod diagnostic;
mod dims;
mod eval;
mod forms;
mod functions;
mod load;
mod matcher;
mod ops;
mod patterns;
mod print;
mod reference;
mod rules;
mod scope;
mod special;
mod syntax;
mod targets;
#[cfg(test)]
mod tests;
mod tree;

pub use apply::{
    Host, Node, Settings, apply, array, call_foreign, constant, define, peers, result_meaning,
    setting,
};
pub use diagnostic::{Diagnostics, Source, Span};
pub use dims::{DIM_ROUNDS, collect_parts, conclude, news};
pub use eval::{Frame, describe};
pub use functions::FUNCTIONS;
pub use matcher::{Match, Matcher, Miss, Producer};
pub use ops::{Composite, Foreign, Op, sort_attributes};
pub use rules::{RuleInfo, Rules};
pub use scope::literal;
pub use syntax::{Reader, Shape, Syntax, quote};
pub use targets::{Callee, TargetForm};
pub use tree::*;
