# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["paddlepaddle==3.3.1", "numpy==2.4.6", "setuptools==84.2.1"]
# ///
"""Write cases for whole networks with random weights. They are too large to keep here.

Usage: make_models.py OUT_DIR
Then:  EGGSHAPE_PADDLE_CASES=OUT_DIR cargo test --release --lib paddle
"""

# A nearby folder named "paddle" would be mistaken for the package.
# isort: skip_file
from collections.abc import Callable

from paddle import Tensor, nn
from paddle.vision import models

from make_cases import Case, main


def network(make: Callable[[], nn.Layer]) -> type[nn.Layer]:
    class Network(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.body = make()

        def forward(self, x: Tensor) -> Tensor:
            result = self.body(x)
            return result[0] if isinstance(result, list | tuple) else result

    return Network


def encoder() -> nn.Layer:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024), 4)


ANY_SIZE = [
    "resnet18", "resnet50", "resnext50_32x4d", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small",
    "squeezenet1_1", "densenet121", "inception_v3",
]  # fmt: skip
ONE_SIZE = ["shufflenet_v2_x0_5", "shufflenet_v2_swish", "googlenet", "alexnet"]
CASES = [
    *(Case(n, network(getattr(models, n)), "f32[a,3,b,c]", [(1, 96, 96), (2, 80, 107)]) for n in ANY_SIZE),
    *(Case(n, network(getattr(models, n)), "f32[a,3,224,224]", [(1,)]) for n in ONE_SIZE),
    Case("encoder", network(encoder), "f32[a,b,256]", [(1, 7), (3, 40)]),
]

if __name__ == "__main__":
    main(CASES)
