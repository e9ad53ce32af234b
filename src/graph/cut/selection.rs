//! A tensor by its name, or a part of it in NumPy's notation: `logits[:, -1]`, `x[..., ::2]`.

use crate::dim::Dim;
use crate::error::{Result, bail, ensure, error};
use crate::graph::Builder;
use crate::op::NodeId;

pub struct Selection<'a> {
    /// As the user wrote it.
    pub text: &'a str,
    pub tensor: &'a str,
    indices: Vec<Index>,
}

#[derive(Clone, Copy, PartialEq)]
enum Index {
    /// One entry, whose axis goes.
    At(i64),
    /// `start:stop:step`. An end that is left out lies beyond any size.
    Range { start: i64, stop: i64, step: i64 },
    /// `...`: the whole of as many axes as no other index takes.
    Ellipsis,
    /// `None`: a new axis of size 1.
    NewAxis,
}

const WHOLE_AXIS: Index = Index::Range {
    start: 0,
    stop: i64::MAX,
    step: 1,
};

impl<'a> Selection<'a> {
    /// Names may hold brackets too, so a text that `is_tensor` is taken for a name.
    pub fn parse(text: &'a str, is_tensor: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut selection = Self {
            text,
            tensor: text,
            indices: Vec::new(),
        };
        let inside = text.trim_end().strip_suffix(']');
        if let Some((tensor, indices)) = inside.and_then(|text| text.rsplit_once('['))
            && !is_tensor(text)
        {
            selection.tensor = tensor.trim();
            // Python allows a comma after the last index.
            for index in indices.trim_end().split_terminator(',') {
                let index = Index::parse(index.trim());
                let index = index.map_err(|error| error.at(format!("the output `{text}`")))?;
                selection.indices.push(index);
            }
        }
        Ok(selection)
    }

    pub fn is_whole(&self) -> bool {
        self.indices.is_empty()
    }

    /// Adds the nodes that take this part of `tensor`.
    pub fn apply(&self, builder: &mut Builder, mut tensor: NodeId) -> Result<NodeId> {
        if self.is_whole() {
            return Ok(tensor);
        }
        let Some(ty) = builder.type_of(tensor).cloned() else {
            bail!(Unsupported, "the rank of `{}` is unknown", self.tensor);
        };
        let mut shape: Vec<Dim> = Vec::new();
        let mut axis = 0;
        for index in self.for_each_axis(ty.rank())? {
            match index {
                Index::NewAxis => {
                    shape.push(1.into());
                    continue;
                }
                Index::At(entry) => {
                    let size = &ty.shape[axis];
                    ensure!(
                        size.as_int()
                            .is_none_or(|size| (-size..size).contains(&entry)),
                        Input,
                        "index {entry} is out of range for axis {axis} of {ty}"
                    );
                    tensor = builder.call("entry-at", (tensor, axis, entry))?;
                }
                WHOLE_AXIS | Index::Ellipsis => shape.push(ty.shape[axis].clone()),
                Index::Range { start, stop, step } => {
                    tensor = builder.call("entries-between", (tensor, axis, start, stop, step))?;
                    let part = builder.type_of(tensor).expect("a slice has a type");
                    shape.push(part.shape[axis].clone());
                }
            }
            axis += 1;
        }
        builder.call("reshape", (tensor, &shape[..]))
    }

    /// The indices, with an ellipsis for each axis that they leave whole.
    fn for_each_axis(&self, rank: usize) -> Result<Vec<Index>> {
        let takes_axis = |index: &&Index| matches!(index, Index::At(_) | Index::Range { .. });
        let taken = self.indices.iter().filter(takes_axis).count();
        ensure!(
            taken <= rank,
            Input,
            "it has {taken} indices, but `{}` has {rank} axes",
            self.tensor
        );
        let mut parts = self.indices.split(|index| *index == Index::Ellipsis);
        let before = parts.next().unwrap_or_default();
        let after = parts.next().unwrap_or_default();
        ensure!(parts.next().is_none(), Input, "it has more than one `...`");
        Ok([before, &vec![Index::Ellipsis; rank - taken], after].concat())
    }
}

impl Index {
    fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            error!(
                Input,
                "`{text}` is no index; expected an integer, `start:stop:step`, `...` or `None`"
            )
        };
        let number = |text: &str, default: i64| match text.trim() {
            "" => Ok(default),
            digits => digits.parse().map_err(|_| malformed()),
        };
        let (start, stop, step) = match text.split(':').collect::<Vec<_>>()[..] {
            ["..."] => return Ok(Self::Ellipsis),
            ["None"] => return Ok(Self::NewAxis),
            [entry] => return entry.parse().map(Self::At).map_err(|_| malformed()),
            [start, stop] => (start, stop, 1),
            [start, stop, step] => (start, stop, number(step, 1)?),
            _ => return Err(malformed()),
        };
        ensure!(step != 0, Input, "the step of `{text}` is 0");
        let is_forward = step > 0;
        Ok(Self::Range {
            start: number(start, if is_forward { 0 } else { i64::MAX })?,
            stop: number(stop, if is_forward { i64::MAX } else { -i64::MAX })?,
            step,
        })
    }
}
