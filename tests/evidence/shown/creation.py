"""Evidence for cases/known_faults/creation.toml."""

from shown.frameworks import paddle, torch
from shown.routes import FORWARD, on_paddle, on_torch, paddle_ops


def paddle_full_like_long_integer():
    """Both are counted from 2^53, since a float64 cannot tell them apart."""
    return on_paddle(lambda x: paddle.full_like(x, 2**53 + 1), [1], dtype="int64")[0] - 2**53, [1]


def paddle_full_like_float32():
    return on_paddle(lambda x: paddle.full_like(x, 0.1), [1], variant=FORWARD)[0], [0.1]


def paddle_eye_unknown_sizes():
    return "eye" in paddle_ops(lambda x: paddle.eye(paddle.shape(x)[0]), [1], variant=FORWARD, shapes="unknown"), False


def torch_eye_decomposed_past_255():
    on_torch(lambda x: torch.eye(*x.shape), [[1]] * 257, variant="forward")
