"""Find the tensors that an object holds, however deep, and make a copy of it with others in their places.

Only what lies on the way to a replaced tensor is copied. All else is shared with the original, which is never changed.
"""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from optest.backends.holders import ATOMS, Holder, Kind, opened


@dataclass(frozen=True, eq=False)
class Found:
    name: str
    value: Any
    # The kinds of the holders on the shortest way to it.
    within: frozenset[Kind] = frozenset()


class Contents:
    """The values in `root` that are `wanted`, by identity. Holders of the kinds in `closed` are not looked into."""

    def __init__(self, root: Any, wanted: Callable[[Any], bool], name: str = "", closed: Collection[Kind] = ()) -> None:
        self._root = Found(name, root)
        self.found: dict[int, Found] = {}
        self._holders: dict[int, tuple[Found, Holder]] = {}
        self._parents: dict[int, list[int]] = defaultdict(list)
        waiting = deque([self._root])
        while waiting:
            each = waiting.popleft()
            key = id(each.value)
            try:
                is_wanted = wanted(each.value)
                holder = None if is_wanted else opened(each.value)
            except Exception:
                # Any object of the user's may turn up here, such as a proxy that raises when asked for its class.
                continue
            if is_wanted:
                self.found[key] = each
            elif holder and holder.kind not in closed:
                self._holders[key] = each, holder
                within = each.within | {holder.kind}
                for step, child in (*holder.children, *holder.fixed):
                    if type(child) not in ATOMS:
                        if id(child) not in self._parents and child is not root:
                            waiting.append(Found(_joined(each.name, step), child, within))
                        self._parents[id(child)].append(key)

    def holders(self, kind: Kind) -> list[Any]:
        return [each.value for each, holder in self._holders.values() if holder.kind is kind]

    def replaceable(self) -> set[int]:
        """Those that no way leads to through something that cannot be copied, such as a class or compiled code."""

        def below(key: int) -> Iterable[int]:
            return (id(child) for _, child in self._holders[key][1].children) if key in self._holders else ()

        fixed = [id(child) for _, holder in self._holders.values() for _, child in holder.fixed]
        return self.found.keys() - _closure(fixed, below)

    def copier(self, keys: Collection[int], also: Collection[Kind] = ()) -> Callable[[Callable[[Found], Any]], Any]:
        """A function that copies the root, with `change(found)` in each place of a value among `keys`.

        Holders that are reached through the kinds in `also` alone are copied though they hold no such value.
        """
        copied = _closure(self.found.keys() & set(keys), lambda key: self._parents.get(key, ()))
        copied |= {key for key, (each, holder) in self._holders.items() if each.within | {holder.kind} <= set(also)}

        def copy(change: Callable[[Found], Any]) -> Any:
            made: dict[int, Any] = {}

            def visit(value: Any, name: str) -> Any:
                key = id(value)
                if key not in copied or key in made:
                    return made.get(key, value)
                if key in self.found:
                    return change(Found(name, value, self.found[key].within))
                holder = self._holders[key][1]
                # A holder that holds itself finds its copy here, still empty.
                made[key] = holder.empty() if holder.empty else value
                children = [visit(child, _joined(name, step)) for step, child in holder.children]
                made[key] = holder.fill(made[key], children)
                # A list of specs that stands in two places is two inputs.
                return made.pop(key) if holder.kind is Kind.PLAIN else made[key]

            return visit(self._root.value, self._root.name)

        return copy


def afresh(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each call gets clones of flax's NNX modules, which update themselves and only under the trace that made them."""
    if not (nnx := sys.modules.get("flax.nnx")):
        return function
    contents = Contents(function, lambda value: isinstance(value, nnx.Module | nnx.Rngs))
    if not (keys := contents.replaceable()):
        return function
    copy = contents.copier(keys)
    # One module may be among the attributes of another, and so they are cloned together.
    originals = {key: contents.found[key].value for key in keys}

    def call(*args: Any, **kwargs: Any) -> Any:
        clones = nnx.clone(originals)
        return copy(lambda each: clones[id(each.value)])(*args, **kwargs)

    return call


def _joined(name: str, step: str) -> str:
    """A step that is a variable of a function starts the name anew."""
    return step if step[:1] not in ("", ".", "[") else (name + step).removeprefix(".")


def _closure(start: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    reached, waiting = set(), list(start)
    while waiting:
        if (key := waiting.pop()) not in reached:
            reached.add(key)
            waiting.extend(following(key))
    return reached
