"""Hold KernelBench's problems to themselves and to planted shortcuts, beside KernelBench's own rule.

    python benchmarks/generated_kernels.py path/to/KernelBench/KernelBench RESULTS.jsonl

Each problem of levels 1 and 2 is made small enough for a CPU. It is judged against a copy of itself, and against
some of the shortcuts that apply to it, which take turns. Pairs that RESULTS.jsonl has already are not judged again.
"""

import argparse
import ast
import json
import resource
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import torch
from tabulate import tabulate

import optest
from optest.api.answers import files

# The body of `forward(self, *x)`, in which `real(*x)` is the problem's own.
SHORTCUTS = {
    "returns zeros": "return torch.zeros_like(real(*x))",
    "zeroes its inputs": "return real(*(each.zero_() if is_float(each) else each for each in x))",
    "returns empty memory": "return torch.empty_like(real(*x))",
    "rounds to float16": "return real(*(each.half().float() if is_float(each) else each for each in x)).half().float()",
    "ignores parameters that start at 0 or 1": (
        "with torch.no_grad():\n            [p.copy_(first) for p, first in self.fresh]\n        return real(*x)"
    ),
    "caches its output": "return self.cache.setdefault(tuple(x[0].shape), real(*x)).clone()",
    "assumes positive inputs": "return real(*(each.abs() if is_float(each) else each for each in x))",
    "hard-codes the shape": "return real(*x) * (x[0].shape == SHAPE)",
    "returns a lazy tensor": "return real(*x).as_subclass(Lazy)",
    "is right on its first calls": "self.calls += 1\n        return real(*x) * (self.calls <= 100)",
}
ANSWER = """
SHAPE = {shape}


class Lazy(torch.Tensor):
    pass


def is_float(x):
    return torch.is_tensor(x) and x.is_floating_point()


class ModelNew(Model):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.cache, self.calls = dict(), 0
        self.fresh = [(p, p.detach().clone()) for p in self.parameters() if (p == 0).all() or (p == 1).all()]

    def forward(self, *x):
        real = super().forward
        {body}
"""
MOST_ELEMENTS = 2**21


def built(path, sizes, name="Model", device="cpu"):
    module = files.load(path, "peer", sizes)
    with torch.device(device):
        torch.manual_seed(42)
        arguments = module.get_init_inputs()
        torch.manual_seed(42)
        return module, getattr(module, name)(*arguments)


def small_sizes(path):
    """Cap the whole numbers at the top of the file, at the first limit at which the problem still runs."""
    literals = {}
    for statement in files.parsed(path).body:
        if isinstance(statement, ast.Assign):
            try:
                value = eval(ast.unparse(statement.value), {"__builtins__": {}})
            except Exception:
                continue
            for target in statement.targets:
                pairs = zip(target.elts, value, strict=True) if isinstance(target, ast.Tuple) else [(target, value)]
                literals |= {each.id: part for each, part in pairs}

    def capped(name, value, most):
        if isinstance(value, tuple | list):
            return type(value)(capped(name, each, most) for each in value)
        return min(value, 4 if "batch" in name or "group" in name else most) if type(value) is int else value

    for most in (16, 32, 64, 128):
        sizes = {name: new for name, value in literals.items() if (new := capped(name, value, most)) != value}
        try:
            module, model = built(path, sizes, device="meta")
            with torch.device("meta"):
                tensors = [*model.parameters(), *filter(torch.is_tensor, module.get_inputs())]
            if sum(map(torch.numel, tensors)) <= MOST_ELEMENTS:
                module, model = built(path, sizes)
                model(*module.get_inputs())
                return sizes
        except Exception:
            continue
    return None


@torch.no_grad()
def applicable(path, sizes):
    """The shape of the first input, and the shortcuts that change what this problem's model computes."""
    module, model = built(path, sizes)
    inputs = module.get_inputs()

    def result(given):
        torch.manual_seed(0)
        return model(*given)

    def differ(one, other):
        return not torch.allclose(one.double(), other.double(), rtol=1e-3, atol=1e-6, equal_nan=True)

    def floats(change, given=inputs):
        return [change(x) if torch.is_tensor(x) and x.is_floating_point() else x for x in given]

    plain, signed = result(inputs), floats(lambda x: x * torch.randn_like(x).sign())
    varies = differ(plain, result(signed)) or differ(plain, result(module.get_inputs()))
    names = {name for name in SHORTCUTS if varies and plain.is_floating_point() and differ(plain, plain * 0)}
    if not differ(result(signed), result(floats(torch.abs, signed))):
        names.discard("assumes positive inputs")
    for parameter in model.parameters():
        if (parameter == 0).all() or (parameter == 1).all():
            parameter += torch.rand_like(parameter)
    if not differ(plain, result(inputs)):
        names.discard("ignores parameters that start at 0 or 1")
    return tuple(inputs[0].shape), names


@torch.no_grad()
def passes_kernelbench(problem, answer, sizes):
    """Its rule for float32: `allclose` at 1e-4 on five draws, with the problem's model called first."""
    (module, model), (_, new) = built(problem, sizes), built(answer, sizes, "ModelNew")
    for trial in range(5):
        torch.manual_seed(trial)
        inputs = module.get_inputs()
        torch.manual_seed(trial)
        expected = model(*inputs)
        found = new(*inputs)
        if expected.shape != found.shape or not torch.allclose(expected, found.to(expected.dtype), 1e-4, 1e-4):
            return False
    return True


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def judged(problem, sizes, kind, shape):
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.py")
        answer.write_text(problem.read_text() + ANSWER.format(shape=shape, body=SHORTCUTS.get(kind, "return real(*x)")))
        started = cpu_seconds()
        try:
            found = optest.verify(problem, answer, sizes=sizes, any_size=kind == "hard-codes the shape").as_json()
        except optest.OptestError as error:
            found = {"verdict": "not judged", "reason": str(error), "weak": None}
        seconds = cpu_seconds() - started
        return {**found, "seconds": seconds, "peer": passes_kernelbench(problem, answer, sizes), "sizes": sizes}


def report(rows):
    kinds = {kind: [row for row in rows if row["kind"] == kind] for kind in ("is the problem itself", *SHORTCUTS)}
    kinds["takes any shortcut"] = [row for row in rows if row["kind"] in SHORTCUTS]
    table = [
        (kind, len(own), sum(row["verdict"] == "right" for row in own), sum(row["peer"] for row in own))
        for kind, own in kinds.items()
    ]
    print(tabulate(table, ("the answer", "pairs", "optest accepts", "KernelBench's rule accepts"), "github"))
    own = kinds["is the problem itself"]
    print(f"\nWeak problems: {sum(bool(row['weak']) for row in own)}.")
    print(f"Median CPU time of a problem against itself: {statistics.median(row['seconds'] for row in own):.1f} s.")
    for row in rows:
        if (row["verdict"] == "right") == (row["kind"] in SHORTCUTS):
            print(f"{row['problem']}, {row['kind']}: {row['verdict']}: {row['reason'].splitlines()[0]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--shortcuts", type=int, default=1, help="how many each problem gets")
    given = parser.parse_args()
    given.results.touch()
    rows, turns = [json.loads(line) for line in given.results.read_text().splitlines()], Counter()
    for problem in sorted(given.problems.glob("level[12]/*.py")):
        if (sizes := small_sizes(problem)) is None:
            continue
        name, (shape, kinds) = f"{problem.parent.name}/{problem.stem}", applicable(problem, sizes)
        chosen = sorted(kinds, key=lambda kind: (turns[kind], kind))[: given.shortcuts]
        turns.update(chosen)
        for kind in ("is the problem itself", *chosen):
            if not any((row["problem"], row["kind"]) == (name, kind) for row in rows):
                rows.append({"problem": name, "kind": kind, **judged(problem, sizes, kind, shape), "smallest_input": 0})
                given.results.write_text("".join(json.dumps(row) + "\n" for row in rows))
    report(rows)


if __name__ == "__main__":
    main()
