"""Read the arguments of an example call: which are tensors, of what framework, and which want a gradient."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from optest import backends, dtypes
from optest.api import declaration
from optest.backends import modules
from optest.backends.base import Given
from optest.backends.calling import parameter_names
from optest.errors import CaseError, suggest
from optest.samples.case import COTANGENTS
from optest.samples.signature import Signature
from optest.samples.specs import Built, Exact, Example, Float, Spec
from optest.samples.template import Hole, Template, mapped

_DEFAULT_DTYPES = ("float64", "float32")


class Arguments:
    def __init__(
        self, function: Any, args: Any, kwargs: Any, backend: Any, reference: Any, needs_tensor: bool = True
    ) -> None:
        if kwargs is not None and not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
            raise CaseError(
                f"kwargs must be a dict with names as keys, not {kwargs!r:.80}; put tensors in the tuple args"
            )
        self._args = tuple(args) if isinstance(args, tuple | list) else (args,)
        self._kwargs = dict(kwargs or {})
        names = max(map(parameter_names, (function, reference)), key=lambda x: len(x) >= len(self._args))
        self._function = function
        self._names = [*names, *(f"arg{at}" for at in range(len(names), len(self._args)))][: len(self._args)]
        self.require_taken(function, "function")
        self._sources: dict[str, Any] = {}
        self._given: dict[str, Given] = {}
        self._frameworks: dict[str, str] = {}
        self._holes: dict[int, Hole] = {}
        self.template = Template(
            tuple(mapped(self._read, value, name) for name, value in zip(self._names, self._args, strict=True)),
            {name: mapped(self._read, value, name) for name, value in self._kwargs.items()},
        )
        if not self._sources and needs_tensor:
            raise CaseError("args holds no tensor; pass the inputs as tensors or as specs, such as (Float((3, 4)),)")
        self.signature = Signature(self._sources)
        self.backend = self._backend(backend)
        self.tensors = frozenset(self._given)

    def _read(self, leaf: Any, name: str) -> Any:
        if isinstance(leaf, Spec):
            self._sources[name] = leaf
            return Hole(len(self._sources) - 1)
        framework = backends.framework_of(leaf)
        if framework is None or str(leaf.dtype).startswith("key<"):
            # A random key of JAX's is passed on as it is.
            if "sparse" in type(leaf).__module__:
                raise CaseError(f"argument {name}: it is sparse; pass a dense one, and convert it inside the function")
            return leaf
        # One tensor that is passed twice stays one tensor.
        if id(leaf) not in self._holes:
            try:
                given = self._given[name] = backends.given(leaf)
                if dtypes.name_of(given.array) not in dtypes.ALL:
                    raise CaseError(
                        f"its dtype {given.array.dtype} cannot be checked; pass another, and cast it inside"
                    )
            except CaseError as error:
                raise CaseError(f"argument {name}: {error}") from None
            array = given.array
            varies = dtypes.is_floating(array) and array.size and np.isfinite(array).all()
            self._sources[name] = Example.of(array) if varies else Exact(array.shape, array)
            self._frameworks.setdefault(framework, name)
            self._holes[id(leaf)] = Hole(len(self._sources) - 1)
        return self._holes[id(leaf)]

    def _backend(self, named: Any) -> str:
        found = dict(self._frameworks)
        if "jax" in found:
            # JAX takes numpy arrays as its own.
            found.pop("numpy", None)
        if home := modules.framework_of_module(self._function):
            found.setdefault(home, "function")
        if len(found) > 1:
            (one, first), (other, second) = list(found.items())[:2]
            raise CaseError(f"{first} belongs to {one} and {second} to {other}; convert them all to one framework")
        if named is None:
            if not found:
                raise CaseError('args holds only specs, which belong to no framework; say which, as in backend="torch"')
            return next(iter(found))
        declaration.require_backend(named, "backend")
        if found.keys() - {named, "numpy"}:
            ((framework, name),) = found.items()
            raise CaseError(f"backend is {named!r}, but {name} belongs to {framework}; leave backend out")
        return named

    @property
    def device(self) -> str | None:
        """A tensor on the CPU beside others on a device is moved there."""
        devices = {given.device: name for name, given in self._given.items()}
        if len(others := devices.keys() - {"cpu"}) > 1:
            one, other = sorted(others)[:2]
            raise CaseError(f"{devices[one]} is on {one} and {devices[other]} on {other}; move them to one device")
        return min(others or devices, default=None)

    @property
    def dtypes(self) -> tuple[str, ...]:
        """What the records call the dtype: the coarsest among the tensors. Specs alone are tried in the usual two."""
        names = [dtypes.name_of(given.array) for given in self._given.values()]
        names += [dtypes.name_of(backends.given(x).array) for x in modules.parameters(self._function).values()]
        specs = [spec for spec in self._sources.values() if type(spec) in (Float, Built)]
        names += [dtypes.canonical(x.dtype) for x in specs if isinstance(x, Float) and x.dtype not in (None, "real")]
        if floating := [name for name in names if name in dtypes.FLOATING]:
            return (max(floating, key=lambda name: (dtypes.limits(name).eps, name in dtypes.COMPLEX)),)
        return _DEFAULT_DTYPES if specs else (names[0] if names else "int64",)

    def no_grad(self, order: int) -> frozenset[str]:
        wanted = {
            name for name, given in self._given.items() if given.wants_gradient and dtypes.is_floating(given.array)
        }
        wanted |= {name for name, spec in self._sources.items() if type(spec) in (Float, Built)}
        trained = any(backends.given(x).wants_gradient for x in modules.parameters(self._function).values())
        if order and not wanted and not trained:
            how = {"torch": "set requires_grad=True on one", "paddle": "set stop_gradient=False on one"}
            fix = how.get(self.backend, "pass a floating one")
            raise CaseError(f"order is {order}, but no tensor in args requires a gradient; {fix}, or pass order=0")
        return frozenset(self._sources.keys() - wanted)

    def positions(self, mutates: Any) -> tuple[int, ...]:
        """The inputs that some arguments hold. Each is given by its name or its position."""
        arguments = {**dict(zip(self._names, self.template.args, strict=True)), **self.template.kwargs}
        holes: list[Any] = []
        for given in declaration.several(mutates):
            name = self._names[given] if type(given) is int and 0 <= given < len(self._names) else given
            before = len(holes)
            if name in self._sources:
                holes.append(Hole(self.signature.position(name)))
            elif isinstance(name, str) and name in arguments:
                mapped(lambda leaf, _: holes.append(leaf) if isinstance(leaf, Hole) else None, arguments[name])
            if len(holes) == before and given != COTANGENTS:
                raise CaseError(
                    f"mutates names {given!r}, which is no tensor argument; {suggest(given, self._sources)}"
                )
        return tuple(sorted({hole.position for hole in holes}))

    def require_taken(self, function: Any, what: str) -> None:
        """The signatures of frameworks' own functions hide aliases, and are left for the call to settle."""
        if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
            try:
                inspect.signature(function).bind(*self._args, **self._kwargs)
            except TypeError as error:
                raise CaseError(f"{what} does not take args and kwargs as they are given: {error}") from None
