//! The SMT-LIB text of a question about elements.
//!
//! Integers and truth values are bit vectors. Floats are IEEE floats or, for a rule that rounds,
//! real numbers. A complex number is a pair. A function that is not spelled out here is left
//! uninterpreted, so that whatever is proved holds for the real one too.

use std::fmt::Write;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::equal::Zeros;
use super::path::{Outcome, Path, Stop};
use super::solver::{Answer, Solver};
use super::terms::{Head, Scalar, Term};
use crate::error::join;
use crate::tensor::{DType, Tensor};

/// The solver's steps for one question. The bits of an `f64` division need many, which are quick.
const BIT_STEPS: u64 = 12_000_000;
const REAL_STEPS: u64 = 300_000;

const BY_BITS: &str = "(then (using-params simplify :som true) propagate-values fpa2bv simplify propagate-values \
                       (if is-qfbv (then bit-blast sat) smt))";
const BY_POLYNOMIALS: &str =
    "(then simplify propagate-values solve-eqs (using-params simplify :som true) smt)";

/// Whether two elements can differ.
pub struct Question {
    script: String,
    steps: u64,
    /// The variables that stand for reads and for unknown floats.
    variables: Vec<(Term, DType, String)>,
}

impl Question {
    /// Each term of `classes` stands for its leader, and one that is its own for any value.
    /// `None` if a constant is not among the reals.
    pub fn new(
        path: &mut Path,
        classes: &FxHashMap<Term, Term>,
        hypotheses: &[Term],
        sides: [Term; 2],
        zeros: Zeros,
    ) -> Outcome<Option<Self>> {
        let over_reals = path.over_reals;
        let mut encoder = Encoder {
            path,
            classes,
            over_reals,
            functions: IndexSet::new(),
            text: String::new(),
            names: 0,
            encoded: FxHashMap::default(),
            flags: FxHashMap::default(),
            variables: Vec::new(),
            leaves_reals: false,
        };
        let a = encoder.element(sides[0])?;
        let b = encoder.element(sides[1])?;
        for &hypothesis in hypotheses {
            let formula = encoder.formula(hypothesis)?;
            encoder.assert(&formula);
        }
        let ignores_sign = zeros == Zeros::Same && !over_reals && a.dtype.range().is_none();
        let same = |(a, b): (&String, &String)| match ignores_sign {
            true => format!("(or (= {a} {b}) (fp.eq {a} {b}))"),
            false => format!("(= {a} {b})"),
        };
        encoder.assert(&format!(
            "(not (and {}))",
            join(a.parts.iter().zip(&b.parts).map(same), " ")
        ));
        if encoder.leaves_reals {
            return Ok(None);
        }
        let has_reals = encoder.text.contains(" Real");
        let (tactic, steps) = if has_reals {
            (BY_POLYNOMIALS, REAL_STEPS)
        } else {
            (BY_BITS, BIT_STEPS)
        };
        Ok(Some(Self {
            script: format!(
                "{}{}(check-sat-using {tactic})",
                join(&encoder.functions, ""),
                encoder.text
            ),
            steps,
            variables: encoder.variables,
        }))
    }

    pub fn ask(&self, solver: &mut Solver) -> Outcome<Answer> {
        let names: Vec<String> = self
            .variables
            .iter()
            .map(|variable| variable.2.clone())
            .collect();
        solver.ask_once(&self.script, self.steps, &names)
    }

    /// The values of a model, each as a 0-D tensor. Of a complex number it has the real part.
    pub fn values(&self, written: &[String]) -> Vec<(Term, Tensor)> {
        let read = |((term, dtype, _), text): (&(Term, DType, String), &String)| {
            Some((*term, read_value(text, dtype.real())?.cast(*dtype).ok()?))
        };
        self.variables
            .iter()
            .zip(written)
            .filter_map(read)
            .collect()
    }
}

/// Reads `#x7f`, `(fp #b0 #x7f #b101)`, `(_ -zero 8 24)` or `(- 1.25?)`.
fn read_value(text: &str, dtype: DType) -> Option<Tensor> {
    let text = text.replace(['(', ')', '?'], " ");
    let words: Vec<&str> = text.split_whitespace().collect();
    let number = match words[..] {
        ["_", "+zero", ..] => 0.0,
        ["_", "-zero", ..] => -0.0,
        ["_", "+oo", ..] => f64::INFINITY,
        ["_", "-oo", ..] => f64::NEG_INFINITY,
        ["_", "NaN", ..] => f64::NAN,
        ["-", magnitude] => -magnitude.parse::<f64>().ok()?,
        [number] if !number.starts_with('#') => number.parse().ok()?,
        _ => {
            let mut bits = 0u128;
            for word in words.iter().filter(|word| word.starts_with('#')) {
                let (prefix, digits) = word.split_at_checked(2)?;
                let digit_bits = if prefix == "#x" { 4 } else { 1 };
                bits = bits << (digit_bits * digits.len())
                    | u128::from_str_radix(digits, 1 << digit_bits).ok()?;
            }
            let mut bytes = bits.to_le_bytes()[..dtype.size()].to_vec();
            if dtype.bits() < 8 {
                bytes[0] = dtype.low_bits(bytes[0]);
            }
            return Tensor::from_bytes(dtype, &[], bytes).ok();
        }
    };
    Tensor::narrow(dtype, &[], &[number]).ok()
}

/// An element in SMT-LIB: one expression, or two for a complex number.
#[derive(Clone)]
struct Encoded {
    dtype: DType,
    parts: Vec<String>,
}

struct Encoder<'p, 'a> {
    path: &'p mut Path<'a>,
    classes: &'p FxHashMap<Term, Term>,
    over_reals: bool,
    functions: IndexSet<String>,
    text: String,
    /// Names are numbered as they are met, so that one question has one text on every path.
    names: usize,
    encoded: FxHashMap<Term, Encoded>,
    flags: FxHashMap<Term, String>,
    variables: Vec<(Term, DType, String)>,
    leaves_reals: bool,
}

fn width(dtype: DType) -> usize {
    if dtype == DType::Bool {
        1
    } else {
        dtype.bits()
    }
}

fn is_signed(dtype: DType) -> bool {
    dtype.range().is_some_and(|(least, _)| least < 0)
}

/// The bits of a float's exponent and of its significand.
fn float_format(dtype: DType) -> Option<&'static str> {
    match dtype.real() {
        DType::F16 => Some("5 11"),
        DType::Bf16 => Some("8 8"),
        DType::F32 => Some("8 24"),
        DType::F64 => Some("11 53"),
        _ => None,
    }
}

fn truth(formula: String) -> String {
    format!("(ite {formula} #b1 #b0)")
}

impl Encoder<'_, '_> {
    fn assert(&mut self, formula: &str) {
        let _ = write!(self.text, "(assert {formula})");
    }

    /// The sort of an element or, for a complex one, of each part.
    fn sort(&self, dtype: DType) -> String {
        match (dtype.range(), float_format(dtype)) {
            (Some(_), _) => format!("(_ BitVec {})", width(dtype)),
            (None, Some(format)) if !self.over_reals => format!("(_ FloatingPoint {format})"),
            (None, Some(_)) => "Real".into(),
            (None, None) => unreachable!("{dtype} is neither an integer nor an IEEE float"),
        }
    }

    fn name(&mut self, sort: &str, definition: Option<&str>) -> String {
        self.names += 1;
        let name = format!("e{}", self.names);
        let _ = match definition {
            Some(definition) => write!(self.text, "(define-fun {name} () {sort} {definition})"),
            None => write!(self.text, "(declare-const {name} {sort})"),
        };
        name
    }

    fn formula(&mut self, term: Term) -> Outcome<String> {
        let operands = self.path.terms.operands(term);
        Ok(match self.path.terms.head(term) {
            Head::Holds => format!("(= {} #b1)", self.element(operands[0])?.parts[0]),
            Head::Not => format!("(not {})", self.formula(operands[0])?),
            Head::And => {
                let parts = operands.iter().map(|&part| self.formula(part));
                format!("(and {})", parts.collect::<Outcome<Vec<_>>>()?.join(" "))
            }
            _ => {
                if !self.flags.contains_key(&term) {
                    let name = self.name("Bool", None);
                    self.flags.insert(term, name);
                }
                self.flags[&term].clone()
            }
        })
    }

    fn element(&mut self, term: Term) -> Outcome<Encoded> {
        if let Some(known) = self.encoded.get(&term) {
            return Ok(known.clone());
        }
        let dtype = self.path.dtype(self.path.terms.element_dtype(term))?;
        if dtype.is_minifloat() {
            return Err(Stop::Unproved(format!("proofs do not cover `{dtype}`")));
        }
        let sort = self.sort(dtype);
        let parts = match (self.classes.get(&term), self.path.terms.head(term)) {
            (Some(&leader), _) if leader != term => self.element(leader)?.parts,
            (_, Head::Literal(bits, _)) => self.literal(f64::from_bits(bits), dtype),
            (None, Head::Apply(scalar, _)) => {
                let operands = self.path.terms.operands(term);
                let operands = operands.iter().map(|&operand| self.element(operand));
                let operands = operands.collect::<Outcome<Vec<_>>>()?;
                let parts = self.apply(scalar, dtype, &operands);
                parts
                    .iter()
                    .map(|part| self.name(&sort, Some(part)))
                    .collect()
            }
            _ => {
                let count = if dtype.is_complex() { 2 } else { 1 };
                let parts: Vec<String> = (0..count).map(|_| self.name(&sort, None)).collect();
                self.variables.push((term, dtype, parts[0].clone()));
                parts
            }
        };
        let encoded = Encoded { dtype, parts };
        self.encoded.insert(term, encoded.clone());
        Ok(encoded)
    }

    fn literal(&mut self, value: f64, dtype: DType) -> Vec<String> {
        let mut parts = vec![self.number(value, dtype.real())];
        if dtype.is_complex() {
            parts.push(self.number(0.0, dtype.real()));
        }
        parts
    }

    fn number(&mut self, value: f64, dtype: DType) -> String {
        if self.over_reals && dtype.is_float() {
            // The shortest decimal that gives this float is the number that the rule's author wrote.
            self.leaves_reals |= !value.is_finite();
            let magnitude = value.abs().to_string();
            let point = if magnitude.contains('.') { "" } else { ".0" };
            let sign = if value < 0.0 { "-" } else { "+" };
            return format!("({sign} 0.0 {magnitude}{point})");
        }
        let stored = Tensor::narrow(dtype, &[], &[value]).expect("one element can be allocated");
        let bits = stored
            .bytes()
            .iter()
            .rev()
            .fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        // An integer of less than a byte is stored with its sign extended.
        let bits = bits % (1 << width(dtype));
        let vector = format!("(_ bv{bits} {})", width(dtype));
        match float_format(dtype) {
            Some(format) => format!("((_ to_fp {format}) {vector})"),
            None => vector,
        }
    }

    /// Each part of the result of a function of which nothing is known.
    fn uninterpreted(&mut self, function: &str, dtype: DType, operands: &[Encoded]) -> Vec<String> {
        // Over the reals a function is the same at every precision, unless it converts.
        let is_alike = self.over_reals && !matches!(function, "cast" | "Convert");
        let spelled = |dtype: DType| match dtype {
            _ if is_alike && dtype.is_float() => DType::F64,
            _ => dtype,
        };
        let dtypes = join(operands.iter().map(|operand| spelled(operand.dtype)), "-");
        let mut sorts = Vec::new();
        let mut arguments = Vec::new();
        for operand in operands {
            sorts.extend(operand.parts.iter().map(|_| self.sort(operand.dtype)));
            arguments.extend_from_slice(&operand.parts);
        }
        let mut parts = Vec::new();
        for part in 0..if dtype.is_complex() { 2 } else { 1 } {
            let name = format!("{function}-{dtypes}-{}-{part}", spelled(dtype));
            let declaration = format!(
                "(declare-fun {name} ({}) {})",
                sorts.join(" "),
                self.sort(dtype)
            );
            self.functions.insert(declaration);
            parts.push(if arguments.is_empty() {
                name
            } else {
                format!("({name} {})", arguments.join(" "))
            });
        }
        parts
    }

    fn apply(&mut self, scalar: Scalar, dtype: DType, operands: &[Encoded]) -> Vec<String> {
        let spelled = match (scalar, operands) {
            (Scalar::Convert, [x]) if self.over_reals && x.dtype.is_float() && dtype.is_float() => {
                Some(x.parts.clone())
            }
            (Scalar::Convert | Scalar::Op("cast"), [x]) => self.cast(x, dtype),
            (Scalar::Lowest | Scalar::Highest, []) => dtype.range().map(|(least, most)| {
                let end = if scalar == Scalar::Lowest {
                    least
                } else {
                    most
                };
                let bits = end.cast_unsigned() % (1 << width(dtype));
                vec![format!("(_ bv{bits} {})", width(dtype))]
            }),
            (Scalar::Near, [a, b]) if self.over_reals => {
                Some(vec![truth(format!("(= {} {})", a.parts[0], b.parts[0]))])
            }
            (Scalar::Op("where"), [condition, a, b]) => {
                let choose = |(a, b): (&String, &String)| {
                    format!("(ite (= {} #b1) {a} {b})", condition.parts[0])
                };
                Some(a.parts.iter().zip(&b.parts).map(choose).collect())
            }
            (Scalar::Op("complex"), [a, b]) => Some(vec![a.parts[0].clone(), b.parts[0].clone()]),
            (Scalar::Op(op), [first, ..]) if first.dtype.is_complex() => {
                self.complex_op(op, operands)
            }
            (Scalar::Op(op), [first, ..]) => {
                let last = &operands[operands.len() - 1];
                let result = self.real_op(op, first.dtype, &first.parts[0], &last.parts[0]);
                result.map(|result| vec![result])
            }
            _ => None,
        };
        match (spelled, scalar) {
            (Some(parts), _) => parts,
            (None, Scalar::Op(op)) => self.uninterpreted(op, dtype, operands),
            (None, other) => self.uninterpreted(&format!("{other:?}"), dtype, operands),
        }
    }

    fn complex_op(&mut self, op: &str, operands: &[Encoded]) -> Option<Vec<String>> {
        let dtype = operands[0].dtype.real();
        let [a, b] = [&operands[0].parts, &operands[operands.len() - 1].parts];
        if op == "abs" {
            let magnitude = self.uninterpreted("magnitude", dtype, operands).remove(0);
            return Some(vec![self.real_op(op, dtype, &magnitude, "")?]);
        }
        let mut real = |op: &str, a: &str, b: &str| self.real_op(op, dtype, a, b);
        Some(match op {
            "real" => vec![a[0].clone()],
            "imag" => vec![a[1].clone()],
            "conj" => vec![a[0].clone(), real("neg", &a[1], "")?],
            "add" | "sub" | "neg" => vec![real(op, &a[0], &b[0])?, real(op, &a[1], &b[1])?],
            "equal" => vec![format!(
                "(bvand {} {})",
                real(op, &a[0], &b[0])?,
                real(op, &a[1], &b[1])?
            )],
            // The parts of a product are not rounded as these steps would be.
            "mul" if self.over_reals => vec![
                format!("(- (* {} {}) (* {} {}))", a[0], b[0], a[1], b[1]),
                format!("(+ (* {} {}) (* {} {}))", a[0], b[1], a[1], b[0]),
            ],
            _ => return None,
        })
    }

    /// An op of one or two elements that are not complex. One of one operand ignores `b`.
    fn real_op(&mut self, op: &str, dtype: DType, a: &str, b: &str) -> Option<String> {
        match op {
            "real" | "conj" if dtype.is_float() => Some(a.into()),
            "imag" if dtype.is_float() => Some(self.number(0.0, dtype)),
            _ if !dtype.is_float() => self.on_integers(op, dtype, a, b),
            _ if self.over_reals => self.on_reals(op, dtype, a, b),
            _ => self.on_floats(op, dtype, a, b),
        }
    }

    fn call(&mut self, function: &str, dtype: DType, arguments: &[&str]) -> String {
        let encoded = |argument: &&str| Encoded {
            dtype,
            parts: vec![argument.to_string()],
        };
        let operands: Vec<Encoded> = arguments.iter().map(encoded).collect();
        self.uninterpreted(function, dtype, &operands).remove(0)
    }

    /// `a` to the power `b`, given what it is for some exponents.
    fn power(&mut self, dtype: DType, a: &str, b: &str, cases: Vec<(f64, String)>) -> String {
        let mut power = self.call("pow", dtype, &[a, b]);
        for (exponent, value) in cases {
            power = format!(
                "(ite (= {b} {}) {value} {power})",
                self.number(exponent, dtype)
            );
        }
        power
    }

    fn on_integers(&mut self, op: &str, dtype: DType, a: &str, b: &str) -> Option<String> {
        let sign = if is_signed(dtype) { "s" } else { "u" };
        let zero = self.number(0.0, dtype);
        let less = |a: &str, b: &str| format!("(bv{sign}lt {a} {b})");
        Some(match op {
            "add" | "sub" | "mul" => format!("(bv{op} {a} {b})"),
            "bit-and" | "bit-or" | "bit-xor" => format!("(bv{} {a} {b})", &op[4..]),
            "mod" if is_signed(dtype) => format!("(bvsmod {a} {b})"),
            "mod" => format!("(bvurem {a} {b})"),
            "div" | "rem" => format!("(bv{sign}{op} {a} {b})"),
            "neg" => format!("(bvneg {a})"),
            "abs" => format!("(ite {} (bvneg {a}) {a})", less(a, &zero)),
            "sign" => {
                let [minus, plus] = [-1.0, 1.0].map(|value| self.number(value, dtype));
                format!(
                    "(ite {} {minus} (ite (= {a} {zero}) {zero} {plus}))",
                    less(a, &zero)
                )
            }
            "maximum" => format!("(ite {} {b} {a})", less(a, b)),
            "minimum" => format!("(ite {} {a} {b})", less(a, b)),
            "equal" => truth(format!("(= {a} {b})")),
            "less" => truth(less(a, b)),
            "less-equal" => truth(format!("(not {})", less(b, a))),
            "pow" => {
                let square = format!("(bvmul {a} {a})");
                let cube = format!("(bvmul {square} {a})");
                self.power(
                    dtype,
                    a,
                    b,
                    vec![(1.0, a.into()), (2.0, square), (3.0, cube)],
                )
            }
            _ => return None,
        })
    }

    /// Plain evaluation works in `f64` and rounds again, which for these ops gives what IEEE does.
    fn on_floats(&mut self, op: &str, dtype: DType, a: &str, b: &str) -> Option<String> {
        let zero = self.number(0.0, dtype);
        Some(match op {
            "add" | "sub" | "mul" | "div" => format!("(fp.{op} RNE {a} {b})"),
            "neg" | "abs" => format!("(fp.{op} {a})"),
            "sqrt" => format!("(fp.sqrt RNE {a})"),
            "floor" => format!("(fp.roundToIntegral RTN {a})"),
            "ceil" => format!("(fp.roundToIntegral RTP {a})"),
            "round" => format!("(fp.roundToIntegral RNE {a})"),
            "sign" => {
                let [minus, plus] = [-1.0, 1.0].map(|value| self.number(value, dtype));
                let of_others = format!("(ite (fp.isZero {a}) {zero} {a})");
                format!(
                    "(ite (fp.lt {a} {zero}) {minus} (ite (fp.gt {a} {zero}) {plus} {of_others}))"
                )
            }
            "maximum" => format!("(ite (or (fp.isNaN {a}) (fp.gt {a} {b})) {a} {b})"),
            "minimum" => format!("(ite (or (fp.isNaN {a}) (fp.lt {a} {b})) {a} {b})"),
            "equal" => truth(format!("(fp.eq {a} {b})")),
            "less" => truth(format!("(fp.lt {a} {b})")),
            "less-equal" => truth(format!("(fp.leq {a} {b})")),
            "is-nan" => truth(format!("(fp.isNaN {a})")),
            "pow" => self.power(
                dtype,
                a,
                b,
                vec![(1.0, a.into()), (2.0, format!("(fp.mul RNE {a} {a})"))],
            ),
            "mod" => {
                let rest = self.call("rem", dtype, &[a, b]);
                let signed_zero = format!("(ite (fp.isNegative {b}) (fp.neg {zero}) {zero})");
                let opposed = format!("(xor (fp.lt {rest} {zero}) (fp.lt {b} {zero}))");
                format!(
                    "(ite (fp.isZero {rest}) {signed_zero} (ite {opposed} (fp.add RNE {rest} {b}) {rest}))"
                )
            }
            _ => return None,
        })
    }

    /// Nothing is known of the reciprocal of 0, so `x / x` is not 1.
    fn reciprocal(&mut self, x: &str) -> String {
        self.functions
            .insert("(declare-fun reciprocal (Real) Real)".into());
        self.assert(&format!(
            "(or (= {x} 0.0) (= (* {x} (reciprocal {x})) 1.0))"
        ));
        format!("(reciprocal {x})")
    }

    fn on_reals(&mut self, op: &str, dtype: DType, a: &str, b: &str) -> Option<String> {
        Some(match op {
            "add" => format!("(+ {a} {b})"),
            "sub" => format!("(- {a} {b})"),
            "mul" => format!("(* {a} {b})"),
            "div" => format!("(* {a} {})", self.reciprocal(b)),
            "neg" => format!("(- {a})"),
            "abs" => format!("(ite (< {a} 0.0) (- {a}) {a})"),
            "maximum" => format!("(ite (> {a} {b}) {a} {b})"),
            "minimum" => format!("(ite (< {a} {b}) {a} {b})"),
            "equal" => truth(format!("(= {a} {b})")),
            "less" => truth(format!("(< {a} {b})")),
            "less-equal" => truth(format!("(<= {a} {b})")),
            "pow" => {
                let root = self.call("sqrt", dtype, &[a]);
                let mut cases = vec![
                    (1.0, a.into()),
                    (-1.0, self.reciprocal(a)),
                    (-0.5, self.reciprocal(&root)),
                    (0.5, root),
                ];
                for exponent in 2..=6 {
                    cases.push((
                        exponent as f64,
                        format!("(* {})", vec![a; exponent].join(" ")),
                    ));
                }
                self.power(dtype, a, b, cases)
            }
            _ => return None,
        })
    }

    fn cast(&mut self, x: &Encoded, to: DType) -> Option<Vec<String>> {
        let from = x.dtype.real();
        if to == DType::Bool {
            let zero = self.number(0.0, from);
            let are_zero = x
                .parts
                .iter()
                .map(|part| self.real_op("equal", from, part, &zero));
            let are_zero = are_zero.collect::<Option<Vec<_>>>()?;
            return Some(vec![format!("(bvnot (bvand #b1 {}))", are_zero.join(" "))]);
        }
        let mut parts = vec![self.cast_part(&x.parts[0], from, to.real())?];
        if to.is_complex() {
            parts.push(match x.parts.get(1) {
                Some(imaginary) => self.cast_part(imaginary, from, to.real())?,
                None => self.number(0.0, to.real()),
            });
        }
        Some(parts)
    }

    fn cast_part(&mut self, x: &str, from: DType, to: DType) -> Option<String> {
        let low_bits = |x: &str| format!("((_ extract {} 0) {x})", width(to) - 1);
        Some(match (float_format(from), float_format(to)) {
            _ if from == to => x.into(),
            (None, None) if width(to) <= width(from) => low_bits(x),
            (None, None) => {
                let how = if is_signed(from) { "sign" } else { "zero" };
                format!("((_ {how}_extend {}) {x})", width(to) - width(from))
            }
            // To drop digits is more than a rule that rounds may do, so only widening is nothing.
            (Some(_), Some(_)) if self.over_reals && width(to) > width(from) => x.into(),
            _ if self.over_reals => return None,
            (None, Some(format)) if !is_signed(from) => {
                format!("((_ to_fp_unsigned {format}) RNE {x})")
            }
            (_, Some(format)) => format!("((_ to_fp {format}) RNE {x})"),
            (Some(_), None) => {
                let wide = Encoded {
                    dtype: DType::F64,
                    parts: vec![self.cast_part(x, from, DType::F64)?],
                };
                let beyond = self
                    .uninterpreted("cast", DType::I64, std::slice::from_ref(&wide))
                    .remove(0);
                let limit = self.number(2f64.powi(63), DType::F64);
                let x = &wide.parts[0];
                low_bits(&format!(
                    "(ite (fp.lt (fp.abs {x}) {limit}) ((_ fp.to_sbv 64) RTZ {x}) {beyond})"
                ))
            }
        })
    }
}
