//! The dtype and rank of results whose sizes depend on data, so that what follows them keeps its meaning.

use super::Importer;
use crate::dim::Dim;
use crate::lang::Foreign;
use crate::onnx::data;
use crate::op::{Context, Info, Type, Value};
use crate::tensor::{DType, MAX_RANK};

/// A dtype, and the size of each axis unless it is known only during a run.
pub type Outline = (DType, Vec<Option<Dim>>);

pub fn exact(ty: &Type) -> Outline {
    (ty.dtype, ty.shape.iter().cloned().map(Some).collect())
}

fn of_rank(dtype: DType, rank: usize) -> Option<Outline> {
    (rank <= MAX_RANK).then(|| (dtype, vec![None; rank]))
}

impl Importer<'_> {
    /// What is known of each output of a call that has no meaning.
    pub(super) fn outlines(&self, foreign: &Foreign, inputs: &[Value]) -> Vec<Option<Outline>> {
        let operands = inputs
            .iter()
            .map(|input| input.as_tensor().map(|id| self.builder.info(id)))
            .collect();
        let call = Call { foreign, operands };
        match foreign.name.strip_prefix("onnx.") {
            Some("If" | "Loop" | "Scan") => self
                .control_outlines(foreign, &call.operands)
                .unwrap_or_default(),
            Some(op) => call
                .outlines(op)
                .unwrap_or_default()
                .into_iter()
                .map(Some)
                .collect(),
            None => Vec::new(),
        }
    }
}

struct Call<'a> {
    foreign: &'a Foreign,
    operands: Vec<Option<&'a Info>>,
}

impl Call<'_> {
    fn outlines(&self, op: &str) -> Option<Vec<Outline>> {
        let dtype = || Some(self.ty(0)?.dtype);
        let rank = || Some(self.ty(0)?.rank());
        let one = match op {
            "Reshape" => of_rank(dtype()?, self.length(1)?)?,
            "Expand" => of_rank(dtype()?, self.length(1)?.max(rank()?))?,
            "Unsqueeze" => of_rank(dtype()?, rank()? + self.length(1)?)?,
            "Squeeze" => of_rank(
                dtype()?,
                rank()?.checked_sub(self.length(1).filter(|&count| count > 0)?)?,
            )?,
            "Range" => of_rank(dtype()?, 1)?,
            "Tile" | "Pad" | "Resize" | "Upsample" => of_rank(dtype()?, rank()?)?,
            "ConstantOfShape" => match self.foreign.attribute("value") {
                Some(Value::Array(value)) => of_rank(value.dtype(), self.length(0)?)?,
                Some(_) => return None,
                None => of_rank(DType::F32, self.length(0)?)?,
            },
            "Slice" => self
                .along(self.ints(3))
                .or_else(|| of_rank(dtype()?, rank()?))?,
            "Split" => {
                return Some(vec![
                    self.along(Some(vec![self.int("axis", 0)]))?;
                    self.foreign.outputs
                ]);
            }
            "RandomUniform" | "RandomNormal" => {
                let sizes = self.foreign.attribute("shape")?.as_list()?.iter();
                let sizes = sizes.map(|size| Some(Some(size.as_dim()?.as_size()?.into())));
                (
                    data::dtype(self.int("dtype", 1))?,
                    sizes.collect::<Option<_>>()?,
                )
            }
            "RandomUniformLike" | "RandomNormalLike" | "Bernoulli" => (
                data::dtype(self.int("dtype", data::code(dtype()?).into()))?,
                exact(self.ty(0)?).1,
            ),
            _ if op.starts_with("Reduce") && self.int("keepdims", 1) != 0 => {
                of_rank(dtype()?, rank()?)?
            }
            _ => return None,
        };
        Some(vec![one])
    }

    fn ty(&self, at: usize) -> Option<&Type> {
        (*self.operands.get(at)?)?.ty.as_ref()
    }

    /// The length of an operand that is a vector.
    fn length(&self, at: usize) -> Option<usize> {
        if let [length] = &self.ty(at)?.shape[..] {
            length.as_size()
        } else {
            None
        }
    }

    fn ints(&self, at: usize) -> Option<Vec<i64>> {
        (*self.operands.get(at)?)?
            .contents
            .as_ref()?
            .iter()
            .map(Dim::as_int)
            .collect()
    }

    fn int(&self, attribute: &str, default: i64) -> i64 {
        self.foreign
            .attribute(attribute)
            .and_then(Value::as_int)
            .unwrap_or(default)
    }

    /// The first operand, with other sizes along `axes`.
    fn along(&self, axes: Option<Vec<i64>>) -> Option<Outline> {
        let (dtype, mut sizes) = exact(self.ty(0)?);
        for axis in axes? {
            let axis = if axis < 0 {
                axis + sizes.len() as i64
            } else {
                axis
            };
            *sizes.get_mut(usize::try_from(axis).ok()?)? = None;
        }
        Some((dtype, sizes))
    }
}
