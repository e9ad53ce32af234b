# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["paddlepaddle==3.3.1", "numpy==2.4.6", "setuptools==84.2.1"]
# ///
"""Write cases with `if` and `while`, in the format of make_cases.py.

Usage: make_control.py OUT_DIR
"""

# A nearby folder named "paddle" would be mistaken for the package.
# isort: skip_file
import paddle
from paddle import Tensor, nn

from make_cases import Case, main


class OnASize(nn.Layer):
    """An `if` whose branches give different sizes."""

    def forward(self, x: Tensor) -> Tensor:
        y = x.exp() if paddle.shape(x)[0] > 2 else paddle.concat([x, x])
        return y + 1


class Recurrence(nn.Layer):
    """A `while` with weights, a value that grows, and an `if` on data in its body."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        trip = paddle.zeros([], "int64")
        state = x
        seen = x
        while trip < paddle.shape(x)[0]:
            state = self.linear(state)
            state = state.tanh() if state.sum() > 0 else state - x
            seen = paddle.concat([seen, state])
            trip = trip + 1
        return state, seen


CASES = [
    Case("if_on_a_size", OnASize, "f32[a,3]", [(1,), (4,)]),
    Case("while_with_if", Recurrence, "f32[a,3]", [(1,), (4,)]),
]

if __name__ == "__main__":
    main(CASES)
