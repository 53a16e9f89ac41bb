"""Losses, before any reduction."""

import numpy as np

from optest import Float, Int, prim

from .common import Case, Variant, paddle, torch


class Loss(Case, abstract=True):
    inputs = {"x": Float((3, 5)), "label": Float((3, 5), low=0.0, high=1.0)}
    # Paddle's losses take labels as constants. `LabelGradient` covers the backends that do not.
    no_grad_set = {"label"}
    dynamic_shapes = [{"x": (None, None), "label": (None, None)}]


class LabelGradient(Variant):
    no_grad_set = set()


def without_paddle(case):
    return {backend: api for backend, api in case.python_api.items() if backend != "paddle"}


class TestBceLoss(Loss):
    op_type = "bce_loss"
    python_api = {
        "numpy": prim.bce_loss,
        "paddle": lambda x, label: paddle.nn.functional.binary_cross_entropy(x, label, reduction="none"),
        "torch": lambda x, label: torch.nn.functional.binary_cross_entropy(x, label, reduction="none"),
    }
    # At 0 and 1 the loss is infinite, and each framework caps it in its own way.
    inputs = {**Loss.inputs, "x": Float((3, 5), low=0.001, high=0.999)}

    def reference(self, x, label):
        return -label * np.log(x) - (1 - label) * np.log(1 - x)


class TestBceLossLabelGradient(LabelGradient, TestBceLoss):
    python_api = without_paddle(TestBceLoss)


class TestLogLoss(Loss):
    op_type = "log_loss"
    python_api = {
        "numpy": prim.log_loss,
        "paddle": lambda x, label, epsilon: paddle.nn.functional.log_loss(x, label, epsilon),
    }
    inputs = {"x": Float((12, 1), low=0.0, high=1.0), "label": Float((12, 1), low=0.0, high=1.0)}
    attrs = {"epsilon": 1e-4}
    dynamic_shapes = [{"x": (None, 1), "label": (None, 1)}]

    def reference(self, x, label, epsilon):
        return -label * np.log(x + epsilon) - (1 - label) * np.log(1 - x + epsilon)


class TestLogLossLabelGradient(LabelGradient, TestLogLoss):
    python_api = without_paddle(TestLogLoss)
    attrs = {"epsilon": 0.1}


class TestHuberLoss(Loss):
    op_type = "huber_loss"
    python_api = {
        "numpy": prim.huber_loss,
        "paddle": lambda x, label, delta: paddle.nn.functional.smooth_l1_loss(x, label, "none", delta),
        "torch": lambda x, label, delta: torch.nn.functional.huber_loss(x, label, "none", delta),
    }
    inputs = {"x": Float((3, 5)), "label": Float((3, 5))}
    attrs = {"delta": 1.5}
    no_grad_set = set()

    def reference(self, x, label, delta):
        distance = np.abs(x - label)
        return np.where(distance < delta, distance**2 / 2, delta * distance - delta**2 / 2)


class TestHuberLossNarrow(Variant, TestHuberLoss):
    attrs = {"delta": 0.3}


class TestKldivLoss(Loss):
    op_type = "kldiv_loss"
    python_api = {
        "numpy": prim.kldiv_loss,
        "paddle": lambda x, label, reduction, log_target: paddle.nn.functional.kl_div(x, label, reduction, log_target),
        "torch": lambda x, label, reduction, log_target: torch.nn.functional.kl_div(
            x, label, reduction=reduction, log_target=log_target
        ),
    }
    attrs = {"reduction": "none", "log_target": False}

    def reference(self, x, label, reduction, log_target):
        if log_target:
            terms = np.exp(label) * (label - x)
        else:
            terms = np.where(label <= 0, 0, label * (np.log(np.where(label > 0, label, 1)) - x))
        return (
            terms if reduction == "none" else terms.sum() / {"sum": 1, "mean": x.size, "batchmean": len(x)}[reduction]
        )


class TestKldivLossBatchMean(Variant, TestKldivLoss):
    attrs = {"reduction": "batchmean", "log_target": False}
    dynamic_shapes = Loss.dynamic_shapes


class TestKldivLossLogTargetMean(Variant, TestKldivLoss):
    inputs = {"x": Float((3, 5)), "label": Float((3, 5), high=0.0)}
    attrs = {"reduction": "mean", "log_target": True}


class TestKldivLossSumLabelGradient(LabelGradient, TestKldivLoss):
    python_api = without_paddle(TestKldivLoss)
    attrs = {"reduction": "sum", "log_target": False}


class TestSigmoidCrossEntropy(Loss):
    op_type = "sigmoid_cross_entropy_with_logits"
    python_api = {
        "numpy": prim.sigmoid_cross_entropy_with_logits,
        "paddle": lambda x, label, **weights: paddle.nn.functional.binary_cross_entropy_with_logits(
            x, label, reduction="none", **weights
        ),
        "torch": lambda x, label, **weights: torch.nn.functional.binary_cross_entropy_with_logits(
            x, label, reduction="none", **weights
        ),
    }

    def reference(self, x, label, pos_weight=1):
        return pos_weight * label * np.logaddexp(0, -x) + (1 - label) * np.logaddexp(0, x)


class TestSigmoidCrossEntropyWeighted(Variant, TestSigmoidCrossEntropy):
    inputs = {**Loss.inputs, "pos_weight": Float((3, 5), low=0.0)}
    no_grad_set = {"label", "pos_weight"}


class TestSigmoidCrossEntropyLabelGradient(LabelGradient, TestSigmoidCrossEntropyWeighted):
    python_api = without_paddle(TestSigmoidCrossEntropy)
    inputs = {**Loss.inputs, "pos_weight": Float((5,), low=0.0)}
    no_grad_set = {"pos_weight"}


class TestSigmoidCrossEntropyIgnoring(Variant, TestSigmoidCrossEntropy):
    python_api = {
        "numpy": lambda x, label: prim.sigmoid_cross_entropy_with_logits(x, label, None, True, -1),
        "paddle": lambda x, label: paddle._C_ops.sigmoid_cross_entropy_with_logits(x, label, None, True, -1),
    }
    inputs = {"x": Float((3, 5)), "label": Int((3, 5), -1, 1, dtype="float64")}

    def reference(self, x, label):
        counted = label != -1
        return counted * super().reference(x, label) / max(counted.sum(), 1)
