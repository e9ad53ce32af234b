//! Holds what proofs take the primitives to be against their plain evaluation.

use rustc_hash::FxHashMap;

use super::arithmetic::Question;
use super::equal::Zeros;
use super::path::{Outcome, Path, Shared, Source, Stop, Symbolic};
use super::primitives;
use super::solver::Answer;
use super::terms::{Head, Scalar, Term};
use crate::lang::{Op, Rules};
use crate::op::{Kind, PRIMITIVES, Primitive, Value};
use crate::optimize::check::data::Data;
use crate::random::Random;
use crate::tensor::{DType, Tensor, for_each_index};
use crate::{Graph, error::join};

/// The inputs of a call, and the call. Each is also tried with every integer changed by 1 either way.
#[rustfmt::skip]
const CALLS: &[(&[&str], &str)] = &[
    (&["x f32 2 1 3", "y f32 4 1"], "sub x y"),
    (&["x i32 2", "y i32"], "less x y"),
    (&["x c64 2"], "abs x"),
    (&["x f32 3"], "cast x i8"),
    (&["c bool 3", "x f32 2 1", "y f32"], "where c x y"),
    (&[], "iota 1"),
    (&["x f32 2 3 4"], "reshape x (list 4 1 6)"),
    (&["x f32 2 3 5 2"], "reshape x (list 3 2 5 1 2)"),
    (&["x f32 2 0"], "reshape x (list 0 5)"),
    (&["x f32 1 1"], "reshape x (list 1)"),
    (&["x f32 2 3 4"], "transpose x (list 1 2 0)"),
    (&["x f32 2 7"], "slice x 1 0 3 2"),
    (&["x f32 5 2"], "slice x 0 4 3 -2"),
    (&["x f32 3"], "slice x 0 3 0 1"),
    (&["x f32 3 1"], "expand x (list 2 3 4)"),
    (&["x f32 2 1", "y f32 2 0", "z f32 2 3"], "concat (list x y z) 1"),
    (&["x f32 2 3", "v f32"], "pad x v (list 1 0) (list 0 2)"),
    (&["x f32 2 7 8", "i i64 2 3"], "gather x i 1"),
    (&["x f32 3 7", "i i32 2 4"], "gather-elements x i 1"),
    (&["x f32 2 3 4"], "sum x (list 2 0)"),
    (&["x f32 2 1 0"], "reduce-prod x (list 1 2)"),
    (&["x i32 3 2"], "reduce-max x (list 0)"),
    (&["x f32 3 2"], "reduce-min x (list)"),
    (&["x f32 2 3"], "top-indices x 1 3 true"),
    (&["x i32 2 3"], "cumulative-sum x 1"),
    (&["x f32 2"], "cumulative-prod x 0"),
    (&["x f32 2 7", "t i32 3 2", "w f32 3 2"], "blend x t w 1"),
    (&["x f32 2 1 2 3", "y f32 3 3 2"], "matmul x y"),
    (&["x f32 1 4 5 4", "w f32 4 2 2 3"], "conv x w (list 2 1) (list 1 0 0 2) (list 2 1) 2"),
    (&["x f32 2 2 5"], "max-pool x (list 2) (list 2) (list 2 0) (list 1)"),
    (&["x i8 1 1 3"], "max-pool x (list 1) (list 1) (list 1 0) (list 1)"),
    (&["x f32 1 2 4 3"], "sum-pool x (list 2 2) (list 1 2) (list 0 1 1 0) (list 2 1)"),
    (&["x c64 2 3 4"], r#"fft-c2c x (list 2 0) "backward" false"#),
    (&["x c128 3"], r#"fft-c2c x (list 0) "forward" true"#),
    (&["x f32 5 2"], r#"fft-r2c x (list 1 0) "ortho" true"#),
    (&["x f64 4"], r#"fft-r2c x (list 0) "forward" false"#),
];

/// A call on arrays of small integers, which every order of addition sums alike.
fn call_on_arrays(inputs: &[&str], call: &str) -> (&'static Primitive, Vec<Value>) {
    let inputs = join(inputs.iter().map(|input| format!("(input {input})")), " ");
    let graph = Graph::parse(&format!(
        "(graph 1) {inputs} (let result ({call})) (output result)"
    ))
    .unwrap();
    let name = call.split(' ').next().unwrap();
    let node = graph.nodes.iter().rfind(|node| node.op.is(name)).unwrap();
    let mut random = Random::new(1);
    let mut with_data = |leaf: &Value| {
        let Some(ty) = leaf.as_tensor().and_then(|id| graph.ty(id)) else {
            return Ok(leaf.clone());
        };
        let integers =
            Data::Ordinary.tensor(DType::I8, &ty.static_shape().unwrap(), &mut random)?;
        integers.cast(ty.dtype).map(Value::from)
    };
    let args = node
        .args
        .iter()
        .map(|arg| arg.try_map(&mut with_data).unwrap());
    (PRIMITIVES[name], args.collect())
}

/// `args`, and each way to change one of its integers, or one size of an array, by 1.
fn neighbours(args: &[Value]) -> Vec<Vec<Value>> {
    let mut all = vec![args.to_vec()];
    for (target, change) in (0..30).flat_map(|target| [(target, -1), (target, 1)]) {
        let mut seen = 0;
        let mut moved = |value: i64| {
            seen += 1;
            if seen == target + 1 {
                value + change
            } else {
                value
            }
        };
        let mut replace = |leaf: &Value| match leaf {
            Value::Dim(dim) => Ok(moved(dim.as_int().unwrap()).into()),
            Value::Array(array) => {
                let shape = array
                    .shape()
                    .iter()
                    .map(|&size| moved(size as i64).max(0) as usize);
                let integers = Data::Ordinary.tensor(
                    DType::I8,
                    &Vec::from_iter(shape),
                    &mut Random::new(2),
                )?;
                integers.cast(array.dtype()).map(Value::from)
            }
            other => Ok(other.clone()),
        };
        let changed = args.iter().map(|arg| arg.try_map(&mut replace).unwrap());
        all.push(changed.collect());
        if seen <= target {
            break;
        }
    }
    all
}

/// Gives the terms of a path their values, once it has no variables but the indices of reductions.
struct Interpreter<'p, 'a> {
    path: &'p mut Path<'a>,
    inputs: FxHashMap<usize, Tensor>,
}

impl Interpreter<'_, '_> {
    fn lift(&mut self, value: &Value) -> Symbolic {
        match value {
            Value::Array(array) => {
                let shape = array
                    .shape()
                    .iter()
                    .map(|&size| self.path.terms.int(size as i64))
                    .collect();
                let id = self
                    .path
                    .add_node(Source::Input, Vec::new(), array.dtype().into(), shape);
                self.inputs.insert(id, Tensor::clone(array));
                Symbolic::Tensor(id)
            }
            Value::List(items) => {
                Symbolic::List(items.iter().map(|item| self.lift(item)).collect())
            }
            other => self.path.lift(other).unwrap(),
        }
    }

    fn integer(&mut self, mut term: Term) -> i128 {
        for part in self.path.terms.within(&[term], |_| true) {
            if self.path.terms.head(part) == Head::ToInt {
                let value = self
                    .element(self.path.terms.operands(part)[0])
                    .widen::<i128>()
                    .unwrap()[0];
                let value = self.path.terms.int(value);
                term = self.path.terms.substitute(term, part, value);
            }
        }
        self.path.terms.as_int(term).unwrap()
    }

    fn element(&mut self, term: Term) -> Tensor {
        let dtype = self
            .path
            .dtype(self.path.terms.element_dtype(term))
            .unwrap();
        let operands = self.path.terms.operands(term);
        match self.path.terms.head(term) {
            Head::Read(input, _) => {
                let offset = self.integer(operands[0]) as usize;
                self.inputs[&input].select(&[], [offset]).unwrap()
            }
            Head::Literal(bits, _) => Tensor::narrow(dtype, &[], &[f64::from_bits(bits)]).unwrap(),
            Head::Apply(Scalar::Lowest, _) => {
                Tensor::narrow(dtype, &[], &[dtype.range().unwrap().0]).unwrap()
            }
            Head::Apply(Scalar::Root, _) => {
                let number = |&operand: &Term| self.element(operand).widen::<f64>().unwrap()[0];
                let numbers = Vec::from_iter(operands.iter().map(number));
                let turns: f64 = numbers[1..].chunks(2).map(|pair| pair[0] / pair[1]).sum();
                let root = num_complex::Complex64::cis(std::f64::consts::TAU * turns) / numbers[0];
                Tensor::narrow(dtype, &[], &[root]).unwrap()
            }
            Head::Apply(Scalar::Op("cast"), _) => self.element(operands[0]).cast(dtype).unwrap(),
            Head::Apply(scalar, _) => {
                let op = if let Scalar::Op(op) = scalar {
                    op
                } else {
                    "mul"
                };
                let args = Vec::from_iter(
                    operands
                        .iter()
                        .map(|&operand| Value::from(self.element(operand))),
                );
                PRIMITIVES[op].run(&args).unwrap()
            }
            Head::Reduce(how, depth, _) => {
                let sizes = Vec::from_iter(
                    operands[1..]
                        .iter()
                        .map(|&size| self.integer(size) as usize),
                );
                let mut bytes = Vec::new();
                for_each_index(&sizes, |index| {
                    let mut body = operands[0];
                    for (axis, &position) in index.iter().enumerate() {
                        let variable = self.path.terms.leaf(Head::Index { depth, axis });
                        let position = self.path.terms.int(position as i64);
                        body = self.path.terms.substitute(body, variable, position);
                    }
                    bytes.extend_from_slice(self.element(body).bytes());
                });
                let terms = Tensor::from_bytes(dtype, &[sizes.iter().product()], bytes).unwrap();
                PRIMITIVES[how]
                    .run(&[terms.into(), [0].into()])
                    .unwrap()
                    .reshaped(&[])
                    .unwrap()
            }
            other => panic!("{other:?} is left in an element"),
        }
    }

    fn run(&mut self, op: &'static Primitive, args: &[Value]) -> Outcome<Tensor> {
        let lifted = args.iter().map(|arg| self.lift(arg)).collect();
        let result = self.path.apply(&Op::Primitive(op), lifted)?;
        // An opaque result is read as an input is, so that only its type is put to the test.
        self.inputs
            .extend(op.run(args).map(|array| (result, array)));
        let shape = Vec::from_iter(
            self.path
                .shape(result)
                .iter()
                .map(|&size| self.integer(size) as usize),
        );
        let mut bytes = Vec::new();
        for_each_index(&shape, |index| {
            let index = Vec::from_iter(
                index
                    .iter()
                    .map(|&position| self.path.terms.int(position as i64)),
            );
            let element = self.path.element(result, &index, 0).unwrap();
            bytes.extend_from_slice(self.element(element).bytes());
        });
        let dtype = self.path.dtype(self.path.nodes[result].dtype)?;
        Ok(Tensor::from_bytes(dtype, &shape, bytes)?)
    }
}

#[test]
fn types_constraints_and_elements_are_those_of_plain_evaluation() {
    let rules = Rules::builtin();
    let mut outcomes = [0, 0];
    for (inputs, call) in CALLS {
        let (op, args) = call_on_arrays(inputs, call);
        for args in neighbours(&args) {
            if !args.iter().zip(op.params).all(|(arg, param)| {
                param.1 != crate::op::Sort::Axis && param.1 != crate::op::Sort::Axes
                    || param.1.admits(arg)
            }) {
                continue;
            }
            let expected = op.run(&args);
            if expected
                .as_ref()
                .is_err_and(|error| error.to_string().contains("out of range for a size"))
            {
                // That depends on the data, and is the business of `failures`.
                continue;
            }
            let mut shared = Shared::new(&rules, None);
            shared.over_reals = op.name.starts_with("fft");
            let path = &mut Path::new(&mut shared);
            let found = Interpreter {
                path,
                inputs: FxHashMap::default(),
            }
            .run(op, &args);
            outcomes[usize::from(expected.is_ok())] += 1;
            match (found, expected) {
                (Ok(found), Ok(expected)) => assert_eq!(
                    found.difference(&expected).unwrap(),
                    None,
                    "{call} on {args:?}"
                ),
                (Err(Stop::Stuck), Err(_)) => {}
                (found, expected) => panic!("{call} on {args:?} gives {found:?}, not {expected:?}"),
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}

#[test]
fn every_primitive_with_a_row_of_its_own_is_among_those_calls() {
    for op in PRIMITIVES
        .values()
        .filter(|op| op.kind != Kind::Elementwise)
    {
        let is_called = CALLS
            .iter()
            .any(|(_, call)| call.split(' ').next() == Some(op.name));
        assert_eq!(
            primitives::semantics_of(op).is_some(),
            is_called,
            "{}",
            op.name
        );
    }
}

/// Whether the solver takes `op` of these numbers to be `result`, and nothing else.
fn is_forced(shared: &mut Shared, op: &'static str, operands: &[Tensor], result: &Tensor) -> bool {
    let path = &mut Path::new(shared);
    let mut literal = |number: &Tensor| {
        path.terms
            .literal(number.widen::<f64>().unwrap()[0], number.dtype().into())
    };
    let operands = Vec::from_iter(operands.iter().map(&mut literal));
    let wanted = literal(result);
    let found = path.terms.make(
        Head::Apply(Scalar::Op(op), result.dtype().into()),
        &operands,
    );
    let question = Question::new(
        path,
        &FxHashMap::default(),
        &[],
        [found, wanted],
        Zeros::Differ,
    );
    question.unwrap().unwrap().ask(path.solver).unwrap() == Answer::Unsatisfiable
}

#[test]
#[ignore = "needs z3"]
fn the_solver_computes_elements_as_plain_evaluation_does() {
    use DType::{Bf16, Bool, F16, F32, F64, I4, I8, I32, U2, U8, U32};
    let rules = Rules::builtin();
    let mut random = Random::new(0);
    let mut draw = |dtype: DType, turn: usize| {
        let data = [Data::AWKWARD, Data::NOT_FINITE, Data::Edges, Data::Large][turn % 4];
        data.tensor(dtype, &[], &mut random).unwrap()
    };
    let ops = "add sub mul div neg abs sign sqrt floor ceil round maximum minimum equal less less-equal \
               is-nan real imag conj bit-and bit-or bit-xor mod rem";
    for dtype in [F16, Bf16, F32, F64, I4, U2, I8, U8, I32, U32, Bool] {
        let mut shared = Shared::new(&rules, None);
        for op in ops.split_whitespace().map(|name| PRIMITIVES[name]) {
            let is_opaque = dtype.is_float() && matches!(op.name, "mod" | "rem");
            for turn in 0..16 {
                let operands = Vec::from_iter(op.params.iter().map(|_| draw(dtype, turn)));
                let args = Vec::from_iter(operands.iter().cloned().map(Value::from));
                if let Ok(result) = op.run(&args) {
                    let holds = is_opaque || is_forced(&mut shared, op.name, &operands, &result);
                    assert!(holds, "{} of {operands:?} is {result}", op.name);
                }
            }
        }
        for (to, turn) in [F16, Bf16, F32, F64, I4, I8, U8, I32, Bool]
            .into_iter()
            .cycle()
            .zip(0..84)
        {
            let x = draw(dtype, turn);
            let is_opaque = to.is_integer()
                && x.widen::<f64>()
                    .is_ok_and(|x| !x[0].is_finite() || x[0].abs() >= 2f64.powi(63));
            let result = x.cast(to).unwrap();
            assert!(
                is_opaque || is_forced(&mut shared, "cast", std::slice::from_ref(&x), &result),
                "{x} as {result}"
            );
        }
    }
}
