//! A graph as a list of calls, which can be built again at fixed sizes, with noise, or smaller.

use eggshape::{Arguments, Builder, DType, Dim, Graph, NodeId, Result, Rules, Tensor};

use crate::support::Random;

/// The sizes that inputs are declared with.
pub const SYMBOLS: [&str; 3] = ["N", "M", "K"];

/// A value for each of [`SYMBOLS`].
pub type Sizes = [i64; 3];

pub fn size_at(dim: &Dim, sizes: Sizes) -> Option<i64> {
    dim.evaluate(&|name| {
        SYMBOLS
            .iter()
            .position(|symbol| *symbol == name)
            .map(|at| sizes[at])
    })
}

#[derive(Clone, Debug)]
pub enum Arg {
    /// The result of an earlier step.
    Step(usize),
    Steps(Vec<usize>),
    Dim(Dim),
    Dims(Vec<Dim>),
    Float(f64),
    Truth(bool),
    DType(DType),
    Text(String),
    /// The activations of a recurrent cell, by name.
    Activations(Vec<String>),
}

#[derive(Clone, Debug)]
pub enum Call {
    Input,
    Constant(Tensor),
    Op(String, Vec<Arg>),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub call: Call,
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl Step {
    pub fn operands(&self) -> Vec<usize> {
        let Call::Op(_, args) = &self.call else {
            return Vec::new();
        };
        let steps = args.iter().flat_map(|arg| match arg {
            Arg::Step(step) => std::slice::from_ref(step),
            Arg::Steps(steps) => steps,
            _ => &[],
        });
        steps.copied().collect()
    }

    /// Adds the step to `builder`, after those that became `ids`, with each size passed through `size`.
    pub fn add(
        &self,
        builder: &mut Builder,
        ids: &[Option<NodeId>],
        size: &dyn Fn(&Dim) -> Dim,
    ) -> Result<NodeId> {
        let id = |step: &usize| ids[*step].unwrap();
        let sizes = |dims: &[Dim]| dims.iter().map(size).collect::<Vec<_>>();
        match &self.call {
            Call::Input => {
                builder.input(&format!("x{}", ids.len()), self.dtype, &sizes(&self.shape))
            }
            Call::Constant(data) => builder.constant(data.clone()),
            Call::Op(name, args) => {
                let arguments = args
                    .iter()
                    .fold(Arguments::default(), |so_far, arg| match arg {
                        Arg::Step(step) => so_far.and(id(step)),
                        Arg::Steps(steps) => so_far.and(steps.iter().map(id).collect::<Vec<_>>()),
                        Arg::Dim(dim) => so_far.and(size(dim)),
                        Arg::Dims(dims) => so_far.and(sizes(dims)),
                        Arg::Float(number) => so_far.and(*number),
                        Arg::Truth(truth) => so_far.and(*truth),
                        Arg::DType(dtype) => so_far.and(*dtype),
                        Arg::Text(text) => so_far.and(&**text),
                        Arg::Activations(names) => {
                            let unclipped = |name: &String| {
                                vec![
                                    (&**name).into(),
                                    1.0.into(),
                                    0.0.into(),
                                    f64::INFINITY.into(),
                                ]
                            };
                            let lists: Vec<Vec<_>> = names.iter().map(unclipped).collect();
                            // `Arguments` settles the type of the items, which has no public name.
                            let _ = Arguments::from(unclipped(&names[0]));
                            so_far.and(lists)
                        }
                    });
                builder.op(name, arguments)
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub steps: Vec<Step>,
    pub outputs: Vec<usize>,
}

impl Program {
    /// The graph with symbolic sizes.
    pub fn graph(&self, rules: &Rules) -> Result<Graph> {
        self.build(Builder::with_rules(rules), &Dim::clone, None)
    }

    /// The graph with numbers for sizes, which takes no reasoning about symbols. With `noise`, each
    /// computed float is off by a few roundings.
    pub fn fixed(&self, sizes: Sizes, noise: Option<&mut Random>) -> Result<Graph> {
        let size = |dim: &Dim| {
            size_at(dim, sizes).map(Dim::from).unwrap_or_else(|| {
                let put = |text: String, (name, size): (&&str, i64)| {
                    text.replace(name, &size.to_string())
                };
                SYMBOLS
                    .iter()
                    .zip(sizes)
                    .fold(dim.to_string(), put)
                    .parse()
                    .unwrap_or(Dim::from(-1))
            })
        };
        self.build(Builder::new(), &size, noise)
    }

    fn build(
        &self,
        mut builder: Builder,
        size: &dyn Fn(&Dim) -> Dim,
        mut noise: Option<&mut Random>,
    ) -> Result<Graph> {
        let (mut ids, live) = (Vec::new(), self.live());
        for (step, live) in self.steps.iter().zip(live) {
            let mut id = live
                .then(|| step.add(&mut builder, &ids, size))
                .transpose()?;
            if let (Some(exact), Some(random), Some(unit), Call::Op(..)) =
                (id, &mut noise, rounding(step.dtype), &step.call)
            {
                let scaled = builder.op("mul", (exact, 1.0 + 4.0 * unit * random.signed()))?;
                let shift = [(); 2]
                    .map(|()| (4.0 * unit * random.signed()).to_le_bytes())
                    .concat();
                let shift = Tensor::from_bytes(DType::C128, &[], shift)?.cast(step.dtype)?;
                id = Some(builder.op("add", (scaled, shift))?);
            }
            ids.push(id);
        }
        for &output in &self.outputs {
            builder.output(&format!("y{output}"), ids[output].unwrap())?;
        }
        builder.finish()
    }

    /// Which steps the outputs need. The first one binds the symbols, and so always counts.
    pub fn live(&self) -> Vec<bool> {
        let mut live: Vec<_> = (0..self.steps.len())
            .map(|at| at == 0 || self.outputs.contains(&at))
            .collect();
        for (at, step) in self.steps.iter().enumerate().rev() {
            if live[at] {
                step.operands()
                    .into_iter()
                    .for_each(|operand| live[operand] = true);
            }
        }
        live
    }

    /// Data for each input, unless a size is negative.
    pub fn inputs(&self, sizes: Sizes) -> Option<Vec<(String, Tensor)>> {
        let live = self.live();
        let inputs = self
            .steps
            .iter()
            .enumerate()
            .filter(|(at, step)| live[*at] && matches!(step.call, Call::Input));
        let data = inputs.map(|(at, step)| {
            let shape = step
                .shape
                .iter()
                .map(|dim| usize::try_from(size_at(dim, sizes)?).ok());
            let random = &mut Random(at as u64);
            let data = data(step.dtype, &shape.collect::<Option<Vec<_>>>()?, random);
            let is_odd = sizes.iter().sum::<i64>() % 4 == 0
                && matches!(step.dtype, DType::F16 | DType::F32 | DType::F64);
            Some((
                format!("x{at}"),
                if is_odd {
                    with_odd_values(&data, random)
                } else {
                    data
                },
            ))
        });
        data.collect()
    }

    /// The programs that are one move smaller: an earlier output, or an input or an operand in place of an op.
    pub fn smaller(&self) -> Vec<Self> {
        let live = self.live();
        let ops: Vec<_> = (0..live.len())
            .filter(|&at| live[at] && matches!(self.steps[at].call, Call::Op(..)))
            .collect();
        let earlier = ops
            .iter()
            .filter(|&&at| self.outputs != [at])
            .map(|&at| Self {
                outputs: vec![at],
                ..self.clone()
            });
        let cut = ops
            .iter()
            .rev()
            .filter(|at| !self.outputs.contains(at))
            .map(|&at| {
                let mut cut = self.clone();
                cut.steps[at].call = Call::Input;
                cut
            });
        earlier.chain(cut).collect()
    }
}

/// The distance from 1 to the next number of a float or complex dtype.
pub fn rounding(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F16 => Some(1e-3),
        DType::F32 | DType::C64 => Some(f32::EPSILON.into()),
        DType::F64 | DType::C128 => Some(f64::EPSILON),
        _ => None,
    }
}

/// Small numbers of both signs. Narrow integers fill their range, so that they wrap.
pub fn data(dtype: DType, shape: &[usize], random: &mut Random) -> Tensor {
    let count: usize = shape.iter().product();
    let mut floats = |count: usize| {
        (0..count)
            .map(|_| 2.0 * random.signed())
            .collect::<Vec<_>>()
    };
    let wide = match dtype {
        DType::C64 | DType::C128 => Tensor::from_bytes(
            DType::C128,
            shape,
            floats(2 * count)
                .into_iter()
                .flat_map(f64::to_le_bytes)
                .collect(),
        ),
        DType::F16 | DType::F32 | DType::F64 => Tensor::new(shape, floats(count)),
        DType::Bool => Tensor::new(shape, floats(count).into_iter().map(|x| x > 0.0).collect()),
        DType::I8 | DType::U8 => Tensor::new(
            shape,
            floats(count)
                .into_iter()
                .map(|x| (64.0 * x) as i64)
                .collect(),
        ),
        _ => Tensor::new(
            shape,
            floats(count)
                .into_iter()
                .map(|x| (3.0 * x).ceil() as i64)
                .collect(),
        ),
    };
    wide.unwrap().cast(dtype).unwrap()
}

/// The same floats, with a few zeros, ties, NaNs and infinities among them.
fn with_odd_values(data: &Tensor, random: &mut Random) -> Tensor {
    let mut values = data.cast(DType::F64).unwrap().to_vec::<f64>().unwrap();
    for _ in 0..values.len().div_ceil(8).min(4) {
        let at = random.below(values.len());
        values[at] = random.pick(&[0.0, 1.0, 1.0, f64::NAN, f64::INFINITY]);
    }
    Tensor::new(data.shape(), values)
        .unwrap()
        .cast(data.dtype())
        .unwrap()
}
