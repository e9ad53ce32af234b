# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["paddlepaddle==3.3.1", "numpy==2.4.6", "setuptools==84.2.1"]
# ///
"""Write cases for the usual layers and tensor functions, in the format of make_cases.py.

Usage: make_layers.py OUT_DIR
"""

# A nearby folder named "paddle" would be mistaken for the package.
# isort: skip_file
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as f

from make_cases import Case, main


def layers(make: Callable[[], Sequence[nn.Layer]]) -> type[nn.Layer]:
    """A model with one output for each layer, all of which read the same inputs."""

    class Layers(nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.all = nn.LayerList(make())

        def forward(self, x: Tensor, y: Tensor | None = None) -> tuple[Tensor, ...]:
            inputs = [x] if y is None else [x, y]
            return tuple(paddle.utils.flatten([layer(*inputs) for layer in self.all]))

    return Layers


def each(*functions: Callable[..., Any]) -> Callable[..., tuple[Tensor, ...]]:
    return lambda *inputs: tuple(paddle.utils.flatten([call(*inputs) for call in functions]))


class Decoder(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.TransformerDecoderLayer(8, 2, 12, normalize_before=True)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        length = paddle.shape(x)[1]
        mask = paddle.triu(paddle.full([length, length], float("-inf")), 1)
        return self.layer(x, memory, mask)


def resampled_like(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    shape = paddle.shape(y)
    return f.interpolate(x, shape[2:], mode="bilinear"), f.interpolate(x, [shape[2], shape[3]])


def assigned(x: Tensor) -> Tensor:
    y = paddle.static.setitem(x * 2, (slice(None), 1), x[:, 2])
    return paddle.static.setitem(y, (..., slice(1, None, 2)), 7.0)


ROWS = [(2, 5), (1, 3)]
IMAGES = [(2, 8, 7), (1, 6, 9)]

# fmt: off
CASES = [
    Case("activations", layers(lambda: [
        nn.ReLU6(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.CELU(0.7), nn.SELU(), nn.Sigmoid(),
        nn.Hardsigmoid(), nn.Hardswish(), nn.Hardtanh(-0.5, 0.7), nn.Hardshrink(), nn.Softshrink(),
        nn.Tanhshrink(), nn.Softplus(2, 1), nn.Softsign(), nn.Swish(), nn.Silu(), nn.Mish(),
        nn.LogSigmoid(), nn.LogSoftmax(1), nn.GELU(True), nn.ThresholdedReLU(0.3), nn.PReLU(),
        nn.PReLU(4), nn.GLU(1), nn.RReLU(), nn.Dropout(0.3, mode="downscale_in_infer"),
    ]), "f32[a,4,b]", ROWS),
    Case("unary", each(
        paddle.sin, paddle.cos, paddle.tan, paddle.atan, paddle.sinh, paddle.cosh, paddle.asinh,
        paddle.erf, paddle.floor, paddle.ceil, paddle.round, paddle.trunc, paddle.sign, paddle.neg,
        paddle.reciprocal, paddle.expm1, paddle.sqrt, paddle.rsqrt, paddle.log, paddle.log2,
        paddle.log10, paddle.log1p, paddle.asin, paddle.acos, paddle.acosh, paddle.atanh,
        lambda x: x**3, lambda x: x.clip(-0.3, 0.4), lambda x: x.clip(min=0), paddle.clone,
        lambda x: x.log().isnan(), lambda x: (1 / x.floor()).isinf(), lambda x: x.log().isfinite(),
        lambda x: paddle.scale(x, 2.0, 1.0, bias_after_scale=False),
    ), "f32[a,b]", ROWS),
    Case("binary", each(
        paddle.minimum, paddle.remainder, paddle.floor_divide, paddle.atan2, paddle.equal,
        paddle.not_equal, paddle.less_than, paddle.less_equal, paddle.greater_than,
        paddle.greater_equal, lambda x, y: x.abs()**y, lambda x, y: paddle.where(x > y, x, y),
        lambda x, y: (x > 0) & (y > 0) | ~(x > 1) ^ (y > 1), lambda x, y: paddle.add_n([x, y, x]),
        lambda x, y: paddle.logical_xor(x > 0, paddle.logical_or(x > 1, y.logical_not())),
        lambda x, y: paddle.logical_and(x, y), lambda x, y: x.masked_fill(y > 0, 2.0),
        lambda x, y: paddle.complex(x, y).conj().imag(), lambda x, y: paddle.dot(x, y),
        lambda x, y: paddle.as_real(paddle.complex(x, y)), f.cosine_similarity,
        lambda x, y: paddle.bmm(x.unsqueeze(2), y.unsqueeze(1)), f.l1_loss, f.smooth_l1_loss,
    ), "f32[a,b] f32[a,b]", ROWS),
    Case("integers", each(
        lambda x: x // 4, lambda x: x % -4, lambda x: x * 3 + 1, lambda x: x / 2, lambda x: x**2,
        lambda x: (x > 0).sum(1), lambda x: x.astype("int32").sum(), lambda x: x.clip(-2, 3),
        lambda x: f.one_hot(x.abs(), 10), lambda x: x.cumsum(1), lambda x: x.argmax(1),
    ), "i64[a,b]", ROWS),
    Case("reductions", each(
        lambda x: x.min(1), lambda x: x.prod(-1), lambda x: x.amax([0, 2]), lambda x: x.amin(),
        lambda x: (x > 0).all(1), lambda x: (x > 0).any(), lambda x: x.argmax(), lambda x: x.std(1),
        lambda x: x.argmin(1, keepdim=True, dtype="int32"), lambda x: x.cumsum(), paddle.logsumexp,
        lambda x: x.norm(), lambda x: x.norm(1, 1), lambda x: x.norm(float("inf"), 2),
        lambda x: x.norm(3, 0), lambda x: x.topk(2, 1), lambda x: x.sort(1), lambda x: x.argsort(2),
        lambda x: x.topk(1, largest=False), lambda x: x.sum(1, dtype="float64"),
    ), "f32[a,4,b]", ROWS),
    Case("layout", each(
        lambda x: x.unsqueeze([0, -1]), lambda x: x[:, :1].squeeze(1), lambda x: x.squeeze(1),
        lambda x: x.split([1, -1], 1), lambda x: x.unbind(1), lambda x: paddle.unstack(x, 1),
        lambda x: x[:, 1, -2:], lambda x: x[:, ::2, ::-1], lambda x: x[..., None, 1:-1],
        lambda x: x.tile([2, 1, 1, 2]), lambda x: x[:, :1].expand([2, -1, 3, -1]),
        lambda x: x[:, :1].expand_as(x), lambda x: x.flip([0, 1]), lambda x: x.roll(1, 2),
        lambda x: x.roll(-3), lambda x: x.reshape([0, 2, -1]), lambda x: paddle.stack([x, x], -1),
        lambda x: x[:, 3:-1:-1], lambda x: x[:, 2:0:-1], lambda x: x.tril(1), lambda x: x.triu(-1),
        lambda x: x.repeat_interleave(2, 1),
    ), "f32[a,4,b]", ROWS),
    Case("indexing", each(
        lambda x: x.gather(paddle.to_tensor([3, 0]), 1),
        lambda x: x.index_select(paddle.to_tensor([1, 1, 2]), 1),
        lambda x: x.take_along_axis(x.argmax(1, keepdim=True), 1),
        lambda x: x.gather_nd(paddle.to_tensor([[0, 1], [0, 3]])),
        lambda x: x.masked_select(x > 0), lambda x: (x > 0).nonzero(),
    ), "f32[a,4,b]", ROWS),
    Case("creation", each(
        paddle.zeros_like, lambda x: paddle.full_like(x, 3, "int32"), paddle.numel,
        lambda x: paddle.ones(paddle.shape(x)), lambda x: paddle.arange(paddle.shape(x)[1]),
        lambda x: x + paddle.arange(0, 2, 0.5, "float32").unsqueeze(1),
        lambda x: x.transpose([0, 2, 1]) @ paddle.eye(4, 3), lambda x: x[0, 0, 0] * paddle.linspace(0, 1, 5),
    ), "f32[a,4,b]", ROWS),
    Case("convolutions", layers(lambda: [
        nn.Conv2D(4, 6, (3, 2), 2, [1, 0, 2, 1], groups=2), nn.Conv2D(4, 4, 3, groups=4, dilation=2),
        nn.Conv2D(4, 3, 4, 2, "SAME"), nn.Conv2D(4, 3, 3, padding="VALID"),
        nn.Conv2D(4, 3, 3, padding=1, padding_mode="reflect"),
        nn.Conv2DTranspose(4, 6, 3, 2, 1, 1, groups=2), nn.Conv2DTranspose(4, 4, 2, 2, groups=4),
        nn.Conv2DTranspose(4, 2, 3, 2, "SAME"),
    ]), "f32[a,4,b,c]", IMAGES),
    Case("pools", layers(lambda: [
        nn.MaxPool2D(3, 2, 1), nn.MaxPool2D(3, 2, ceil_mode=True), nn.AvgPool2D(3, 2, 1),
        nn.AvgPool2D(3, 2, 1, exclusive=False), nn.AvgPool2D(3, 2, 1, ceil_mode=True),
        nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False), nn.AvgPool2D(2, 2, "SAME"),
        nn.AdaptiveAvgPool2D(1), nn.AdaptiveAvgPool2D((4, 3)), nn.AdaptiveMaxPool2D((4, 3)),
        nn.AdaptiveMaxPool2D(1),
    ]), "f32[a,2,b,c]", IMAGES),
    Case("channels_last", layers(lambda: [
        nn.Conv2D(4, 3, 3, data_format="NHWC"), nn.BatchNorm2D(4, data_format="NHWC"),
        nn.MaxPool2D(2, data_format="NHWC"), nn.GroupNorm(2, 4, data_format="NHWC"),
        nn.Upsample(scale_factor=2, data_format="NHWC"), nn.Pad2D(1, data_format="NHWC"),
        nn.PixelShuffle(2, "NHWC"), nn.ChannelShuffle(2, "NHWC"), nn.PReLU(4, data_format="NHWC"),
    ]), "f32[a,b,c,4]", [(2, 3, 4), (1, 5, 3)]),
    Case("one_axis", layers(lambda: [
        nn.Conv1D(4, 3, 3, 2, 1), nn.Conv1DTranspose(4, 3, 3, 2), nn.MaxPool1D(2), nn.AvgPool1D(2),
        nn.AdaptiveAvgPool1D(2), nn.AdaptiveMaxPool1D(2), nn.BatchNorm1D(4), nn.InstanceNorm1D(4),
        nn.Pad1D([1, 2], "replicate"), nn.Upsample(size=[7], mode="linear", data_format="NCW"),
    ]), "f32[a,4,b]", ROWS),
    Case("three_axes", layers(lambda: [
        nn.Conv3D(2, 3, 2, padding=[1, 0, 1]), nn.Conv3DTranspose(2, 1, 2, 2), nn.MaxPool3D(2),
        nn.AvgPool3D(2), nn.AdaptiveAvgPool3D(2), nn.AdaptiveMaxPool3D(2), nn.BatchNorm3D(2),
        nn.Pad3D([1, 0, 0, 1, 2, 1], "circular"),
        nn.Upsample(size=[3, 4, 2], mode="trilinear", data_format="NCDHW"),
    ]), "f32[a,2,3,b,4]", ROWS),
    Case("norms", layers(lambda: [
        nn.GroupNorm(2, 4), nn.InstanceNorm2D(4), nn.LayerNorm([3, 2]), nn.LocalResponseNorm(3),
        nn.LayerNorm(2, weight_attr=False, bias_attr=False), nn.BatchNorm(4, act="relu"),
        nn.InstanceNorm2D(4, weight_attr=False, bias_attr=False),
    ]), "f32[a,4,3,2]", [(1,), (3,)]),
    Case("resampling", layers(lambda: [
        nn.Upsample(scale_factor=2), nn.Upsample(size=[5, 4]), nn.Upsample(scale_factor=1.5),
        nn.Upsample(scale_factor=2, mode="bilinear"), nn.UpsamplingBilinear2D(size=[5, 9]),
        nn.Upsample(size=[3, 5], mode="bilinear", align_mode=1),
        nn.Upsample(scale_factor=0.7, mode="bilinear"), nn.Upsample(size=[5, 9], mode="bicubic"),
        nn.PixelShuffle(2), nn.ChannelShuffle(2), nn.Pad2D([1, 2, 0, 1], value=0.5),
        nn.Upsample(size=[1, 1], mode="bilinear"), nn.ZeroPad2D(1), nn.Unfold([2, 3], 2, 1),
        nn.Upsample(size=[2, 1], mode="bicubic"),
    ]), "f32[a,4,b,c]", [(1, 4, 6), (2, 3, 5)]),
    Case("resampling_like", resampled_like, "f32[1,2,a,b] f32[1,1,c,d]", [(3, 4, 7, 5), (6, 5, 2, 4)]),
    Case("assignment", assigned, "f32[a,4,b]", ROWS),
    Case("unshuffle", layers(lambda: [nn.PixelUnshuffle(2), nn.Maxout(2)]), "f32[a,4,4,6]", [(2,)]),
    Case("embedding", lambda x, table: f.embedding(x.abs() % 4, table, 2), "i64[a,b] f32[4,3]", ROWS),
    Case("recurrent", layers(lambda: [
        nn.LSTM(3, 4), nn.GRU(3, 2, 2, "bidirect"), nn.SimpleRNN(3, 4, time_major=True),
        nn.LSTM(3, 2, 2, "bidirect"), nn.SimpleRNN(3, 2, activation="relu"),
    ]), "f32[a,b,3]", ROWS),
    Case("bilinear", layers(lambda: [nn.Bilinear(3, 2, 4)]), "f32[a,3] f32[a,2]", [(2,), (1,)]),
    Case("einsum", lambda x, y: paddle.einsum("abk,ak->ba", x, y), "f32[a,b,3] f32[a,3]", ROWS),
    Case("decoder", Decoder, "f32[a,b,8] f32[a,4,8]", ROWS),
]
# fmt: on

if __name__ == "__main__":
    main(CASES)
