import numpy as np

import optest


def test_last_column():
    x = np.linspace(1, 2, 12).reshape(3, 4)
    optest.check(lambda x: x * x * (np.arange(x.shape[-1]) < 3), x, reference=lambda x: x * x, order=0, name="cut")
