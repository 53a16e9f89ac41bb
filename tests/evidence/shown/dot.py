"""Evidence for cases/known_faults/dot.toml."""

from shown.frameworks import paddle
from shown.routes import STATIC, on_paddle


def paddle_dot_complex_composite():
    return on_paddle(paddle.dot, [1 + 2j], [3 + 4j], order=1, dtype="complex128", variant=STATIC)[0], [3 - 4j]
