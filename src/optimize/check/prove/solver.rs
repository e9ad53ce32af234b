//! A `z3` process, and the SMT-LIB text of questions about integers.
//!
//! Budgets count the solver's own steps (its `rlimit`), so that an answer never depends on a clock.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::path::{Outcome, Stop};
use super::terms::{Head, Term, Terms};
use crate::error::{Result, bail, error, join};

/// The solver's steps for one question about integers.
const INTEGER_STEPS: u64 = 300_000;

/// The steps, and the questions, for one rule.
const MAX_STEPS: u64 = 30_000_000;
const MAX_QUESTIONS: usize = 8_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Unsatisfiable,
    /// With the values that were asked for, as the solver writes them.
    Satisfiable(Vec<String>),
    Unknown,
}

struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    fn start() -> Result<Self> {
        let started = Command::new("z3")
            .args(["-in", "-smt2", "pp.decimal=true", "pp.decimal_precision=40"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut child = started.map_err(|cause| {
            error!(
                Io,
                "proofs need the program `z3` on the PATH ({cause}); install it with \
                 `pip install z3-solver`, `apt install z3` or `brew install z3`"
            )
        })?;
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        Ok(Self { child, output })
    }

    /// Sends commands, and gives the lines that they print.
    fn exchange(&mut self, commands: &str) -> Result<Vec<String>> {
        let broken = |cause| error!(Io, "`z3` stopped answering: {cause}");
        let input = self.child.stdin.as_mut().expect("it was piped");
        let commands = format!("{commands}(echo \"done\")\n");
        input.write_all(commands.as_bytes()).map_err(broken)?;
        let mut lines = Vec::new();
        for line in (&mut self.output).lines() {
            let line = line.map_err(broken)?;
            match line.trim().trim_matches('"') {
                "done" => return Ok(lines),
                line => lines.push(line.to_owned()),
            }
        }
        bail!(Io, "`z3` ended before it answered")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already, and then there is nothing to do.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The process starts at the first question, since many rules need none.
#[derive(Default)]
pub struct Solver {
    process: Option<Process>,
    questions: usize,
    steps: u64,
    /// By formula, and by whether products were left opaque.
    about_integers: FxHashMap<(Term, bool), Answer>,
    by_script: FxHashMap<String, Answer>,
}

impl Solver {
    /// An error that says how to install `z3`, unless it answers.
    pub fn find() -> Result<()> {
        let answer = Process::start()?.exchange("(check-sat)")?;
        if answer != ["sat"] {
            bail!(Io, "`z3` on the PATH does not answer as the solver does");
        }
        Ok(())
    }

    /// Runs `script`, which ends in a check, and reads the `wanted` values if there is a model.
    fn ask(&mut self, script: &str, steps: u64, wanted: &[String]) -> Outcome<Answer> {
        self.questions += 1;
        if self.questions > MAX_QUESTIONS || self.steps > MAX_STEPS {
            return Err(Stop::Unproved(
                "its cases are more than the solver's budget allows".into(),
            ));
        }
        let process = match &mut self.process {
            Some(process) => process,
            none => none.insert(Process::start()?),
        };
        // The limit is lifted after the check, as it would also cut short the commands that follow.
        let (declarations, check) = script.split_at(script.rfind("(check-sat").unwrap_or(0));
        let leave = if self.questions > 1 { "(pop)" } else { "" };
        let lines = process.exchange(&format!(
            "{leave}(push){declarations}(set-option :rlimit {steps}){check}\
             (set-option :rlimit 0)(get-info :rlimit)"
        ))?;
        let spent = lines.last().and_then(|line| line.strip_prefix("(:rlimit "));
        self.steps = spent
            .and_then(|spent| spent.trim_end_matches(')').parse().ok())
            .unwrap_or(0);
        match lines.first().map(String::as_str) {
            Some("unsat") => Ok(Answer::Unsatisfiable),
            Some("sat") => {
                let mut values = Vec::new();
                for name in wanted {
                    let command = format!("(eval {name} :completion true)");
                    values.push(process.exchange(&command)?.join(" "));
                }
                Ok(Answer::Satisfiable(values))
            }
            Some(line)
                if line == "unknown" || line.contains("resource") || line.contains("canceled") =>
            {
                Ok(Answer::Unknown)
            }
            _ => Err(error!(Io, "`z3` answered: {}", lines.join(" ")).into()),
        }
    }

    /// As `ask`, unless the same script was run before.
    pub fn ask_once(&mut self, script: &str, steps: u64, wanted: &[String]) -> Outcome<Answer> {
        if let Some(known) = self.by_script.get(script) {
            return Ok(known.clone());
        }
        let answer = self.ask(script, steps, wanted)?;
        self.by_script.insert(script.into(), answer.clone());
        Ok(answer)
    }

    fn ask_about_integers(
        &mut self,
        terms: &Terms,
        formula: Term,
        linear: bool,
    ) -> Outcome<Answer> {
        if formula == Term::FALSE {
            return Ok(Answer::Unsatisfiable);
        }
        if formula == Term::TRUE {
            return Ok(Answer::Satisfiable(Vec::new()));
        }
        if let Some(known) = self.about_integers.get(&(formula, linear)) {
            return Ok(known.clone());
        }
        let answer = self.ask_once(&script(terms, formula, linear), INTEGER_STEPS, &[])?;
        self.about_integers
            .insert((formula, linear), answer.clone());
        Ok(answer)
    }

    /// Whether `formula` is false whatever its products are.
    pub fn refutes_linearly(&mut self, terms: &Terms, formula: Term) -> Outcome<bool> {
        Ok(self.ask_about_integers(terms, formula, true)? == Answer::Unsatisfiable)
    }

    pub fn refutes(&mut self, terms: &Terms, formula: Term) -> Outcome<bool> {
        Ok(self.ask_about_integers(terms, formula, false)? == Answer::Unsatisfiable)
    }

    pub fn satisfies(&mut self, terms: &Terms, formula: Term) -> Outcome<bool> {
        let answer = self.ask_about_integers(terms, formula, false)?;
        Ok(matches!(answer, Answer::Satisfiable(_)))
    }

    /// Values that make `formula` true, for its variables, flags and integer elements. True is 1.
    pub fn model(&mut self, terms: &Terms, formula: Term) -> Outcome<Option<Vec<(Term, i128)>>> {
        let parts = terms.within(&[formula], is_about_integers);
        let mut wanted = parts.clone();
        wanted
            .retain(|&term| matches!(terms.head(term), Head::Var(_) | Head::Flag(_) | Head::ToInt));
        let names: Vec<String> = wanted
            .iter()
            .map(|&term| name_among(&parts, term))
            .collect();
        let script = script(terms, formula, false);
        let Answer::Satisfiable(values) = self.ask(&script, INTEGER_STEPS, &names)? else {
            return Ok(None);
        };
        let read = |text: &String| match text.as_str() {
            "true" => 1,
            text => text.replace(['(', ')', ' '], "").parse().unwrap_or(0),
        };
        Ok(Some(
            wanted.into_iter().zip(values.iter().map(read)).collect(),
        ))
    }
}

/// Whether a question about integers looks into terms with this head.
pub fn is_about_integers(head: Head) -> bool {
    !matches!(
        head,
        Head::Holds | Head::Apply(..) | Head::Reduce(..) | Head::FromInt(_)
    )
}

/// Names count from 0, so that questions which differ only in their variables have one text.
fn name_among(parts: &[Term], term: Term) -> String {
    format!("t{}", parts.partition_point(|&part| part < term))
}

fn integer(value: i128) -> String {
    if value < 0 {
        format!("(- {})", -value)
    } else {
        value.to_string()
    }
}

/// Asks whether `formula` can hold. If `linear`, each product is an integer of its own.
fn script(terms: &Terms, formula: Term, linear: bool) -> String {
    let parts = terms.within(&[formula], is_about_integers);
    let wraps = parts
        .iter()
        .any(|&part| matches!(terms.head(part), Head::Wrap(_)));
    let mut functions = IndexSet::new();
    let mut text = String::new();
    let name = |term: Term| name_among(&parts, term);
    for &term in &parts {
        let head = terms.head(term);
        let operands: Vec<String> = terms.operands(term).into_iter().map(name).collect();
        let all = operands.join(" ");
        let mut call = |function: String, arguments: &[String]| {
            let sorts = vec!["Int"; arguments.len()].join(" ");
            functions.insert(format!("(declare-fun {function} ({sorts}) Int)"));
            format!("({function} {})", arguments.join(" "))
        };
        let is_opaque =
            |divisor: usize| linear && terms.as_int(terms.operands(term)[divisor]).is_none();
        let definition = match (head, &operands[..]) {
            (Head::Int(value), _) => Some(integer(value)),
            (Head::Sum, _) => Some(format!("(+ {all})")),
            (Head::Multiple(factor), _) => Some(format!("(* {} {all})", integer(factor))),
            (Head::Product, _) if linear => None,
            (Head::Product, _) => Some(format!("(* {all})")),
            (Head::Quotient | Head::Remainder, _) if is_opaque(1) => None,
            // SMT-LIB's division rounds down only for a positive divisor.
            (Head::Quotient, [a, b]) => Some(format!(
                "(ite (< {b} 0) (div (- {a}) (- {b})) (div {a} {b}))"
            )),
            (Head::Remainder, [a, b]) => Some(format!(
                "(ite (< {b} 0) (- (mod (- {a}) (- {b}))) (mod {a} {b}))"
            )),
            (Head::Broadcast, _) => {
                let unless_unit = |rest, size| format!("(ite (= {size} 1) {rest} {size})");
                Some(operands.iter().fold("1".into(), unless_unit))
            }
            (Head::Digit(axis), _) => {
                Some(call(format!("digit{axis}of{}", operands.len()), &operands))
            }
            (Head::Wrap(dtype), [value]) => {
                let (least, most) = dtype.range().expect("only integers wrap");
                let wrapped = call(format!("wrap-{dtype}"), &operands);
                Some(format!(
                    "(ite (<= {} {value} {most}) {value} {wrapped})",
                    integer(least)
                ))
            }
            (Head::ToInt, _) => {
                let element = terms.operands(term)[0];
                match terms.head(element) {
                    Head::Read(tensor, _) => Some(call(
                        format!("input{tensor}"),
                        &[name(terms.operands(element)[0])],
                    )),
                    _ => None,
                }
            }
            (Head::Truth(truth), _) => Some(truth.to_string()),
            (Head::IsZero, _) => Some(format!("(= {all} 0)")),
            (Head::NonNegative, _) => Some(format!("(>= {all} 0)")),
            (Head::Not, _) => Some(format!("(not {all})")),
            (Head::And, _) => Some(format!("(and {all})")),
            (Head::Select, _) => Some(format!("(ite {all})")),
            (Head::Var(_) | Head::Index { .. } | Head::Flag(_) | Head::Holds, _) => None,
            // An element is seen only through the `ToInt` above it.
            _ => continue,
        };
        let is_formula = matches!(
            head,
            Head::Truth(_)
                | Head::Flag(_)
                | Head::IsZero
                | Head::NonNegative
                | Head::Not
                | Head::And
                | Head::Holds
        );
        let sort = if is_formula { "Bool" } else { "Int" };
        let name = name(term);
        let _ = match definition {
            Some(definition) => write!(text, "(define-fun {name} () {sort} {definition})"),
            None => write!(text, "(declare-const {name} {sort})"),
        };
        // Sizes and parameters are `i64`s, which matters only where something wraps.
        if wraps && matches!(head, Head::Var(_)) {
            let _ = write!(
                text,
                "(assert (<= {} {name} {}))",
                integer(i64::MIN.into()),
                i64::MAX
            );
        }
    }
    format!(
        "{}{text}(assert {})(check-sat)",
        join(&functions, ""),
        name(formula)
    )
}
