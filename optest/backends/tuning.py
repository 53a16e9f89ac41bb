"""Choose the configs of Triton's autotuners, whichever framework launches the kernel, and leave them as they were."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any, NamedTuple

from optest.backends.framework import first_line
from optest.errors import Unsupported

# The errors for which an autotuner passes over a config.
_UNFIT = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError")


class Launch(NamedTuple):
    kernel: str
    # The number of the config that ran, and its words. -1 if the tuner chose for itself.
    config: int
    words: str
    # The numbers of those that the tuner could have taken.
    choices: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.kernel} with {self.words}"


@dataclass
class _State:
    """It belongs to the process, since a backward on a GPU runs in another thread."""

    pins: bool
    configs: Mapping[str, int] = field(default_factory=dict)
    untuned: bool = False
    launches: list[Launch] = field(default_factory=list)
    # By class its own `run`, and by identity each tuner with its attributes as they were.
    runs: dict[Any, Callable[..., Any]] = field(default_factory=dict)
    saved: dict[int, tuple[Any, dict[str, Any]]] = field(default_factory=dict)
    allowed: dict[tuple[int, str], list[Any]] = field(default_factory=dict)


_states: list[_State] = []


@contextmanager
def tuners_kept(pins: bool = True) -> Iterator[None]:
    """With `pins`, nothing is timed: a tuner takes its latest winner, or else the first config that can run."""
    _states.append(state := _State(pins))
    try:
        _attach(state)
        yield
    finally:
        _states.pop()
        for cls, run in state.runs.items():
            cls.run = run
        for tuner, attributes in state.saved.values():
            vars(tuner).clear()
            vars(tuner).update(attributes)


@contextmanager
def directed(configs: Mapping[str, int], untuned: bool, launches: list[Launch]) -> Iterator[None]:
    """Have tuners take these configs or tune anew, and note their launches."""
    if not _states:
        with tuners_kept(), directed(configs, untuned, launches):
            yield
        return
    _attach(state := _states[-1])
    state.configs, state.untuned, state.launches = configs, untuned, launches
    try:
        yield
    finally:
        state.configs, state.untuned, state.launches = {}, False, []


def _attach(state: _State) -> None:
    """The op may have imported Triton, or a library's own kind of tuner, since the last look."""
    pending = [getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)]
    while pending and (cls := pending.pop()):
        pending += cls.__subclasses__()
        if "run" in vars(cls) and not isinstance(vars(cls)["run"], partialmethod):
            state.runs[cls] = cls.run
            cls.run = partialmethod(_run, state, cls.run)


def _run(tuner: Any, state: _State, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    configs, name = tuner.configs, tuner.base_fn.__name__
    if len(configs) < 2:
        return run(tuner, *args, **kwargs)
    if id(tuner) not in state.saved:
        state.saved[id(tuner)] = tuner, dict(vars(tuner))
        tuner.cache = dict(tuner.cache) if type(tuner.cache) is dict else tuner.cache
    if state.untuned:
        state.launches.append(Launch(name, -1, "an empty cache", ()))
        # Triton's own, since a library's may store the made-up timings on disk.
        with _having(tuner, cache={}, cache_results=False, do_bench=_launch_once):
            return next(iter(state.runs.values()))(tuner, *args, **kwargs)
    if not state.pins:
        return run(tuner, *args, **kwargs)
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    named = {**tuner.nargs, **kwargs}
    key = id(tuner), repr([named.get(name) for name in tuner.keys] + [getattr(x, "dtype", 0) for x in named.values()])
    # A tuner prunes once for each key, and then keeps its choice.
    allowed = state.allowed[key] = state.allowed.get(key) or list(tuner.prune_configs(kwargs))
    # A pruning function may make configs of its own.
    numbered = configs + [config for config in allowed if config not in configs]
    numbers = [numbered.index(config) for config in allowed]
    winner = state.saved[id(tuner)][1].get("best_config")
    is_wanted = state.configs.get(name) in numbers
    order = [state.configs[name]] if is_wanted else sorted(numbers, key=lambda at: numbered[at] is not winner)
    for number in order:
        launch = Launch(name, number, _words(numbered[number]), _distinct(tuner, numbered, numbers))
        state.launches.append(launch)
        try:
            with _having(tuner, configs=[numbered[number]]):
                return run(tuner, *args, **kwargs)
        except Exception as error:
            if not _is_unfit(error) or (number == order[-1] and not is_wanted):
                raise
            if is_wanted:
                raise Unsupported(f"the device cannot run {launch}: {first_line(error)}") from error
            state.launches.pop()
    return run(tuner, *args, **kwargs)


@contextmanager
def _having(tuner: Any, **attributes: Any) -> Iterator[None]:
    own = vars(tuner)
    before = {name: own[name] for name in attributes.keys() & own.keys()}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)


def _launch_once(launch: Callable[[], object], **_: Any) -> list[float]:
    launch()
    return [1.0] * 3


def _is_unfit(error: BaseException) -> bool:
    """The interpreter reports a `static_assert` as the cause of an error of its own."""
    is_asserted = type(error).__name__ == "InterpreterError" and isinstance(error.__cause__, AssertionError)
    return is_asserted or type(error).__name__ in _UNFIT


def _words(config: Any) -> str:
    settings = {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _distinct(kernel: Any, configs: list[Any], numbers: list[int]) -> tuple[int, ...]:
    """Warps and stages mean nothing to the interpreter."""
    while kernel is not None and type(kernel).__name__ != "InterpretedFunction":
        kernel = getattr(kernel, "fn", None)
    if kernel is None or any(config.pre_hook for config in configs):
        return tuple(numbers)
    return tuple(sorted({repr(configs[at].kwargs): at for at in reversed(numbers)}.values()))
