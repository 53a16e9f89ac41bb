"""Which probes and samples a check runs in a mode. Each new compilation is spent with care."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from optest import dtypes
from optest.backends.base import AUTOCAST, CHECKPOINTED, RECORDED
from optest.engine import batching, kernels
from optest.engine.cache import Mode, Part
from optest.engine.trial import Trial
from optest.results.records import Check
from optest.samples import probes, training
from optest.samples.composed import composition
from optest.samples.probes import GROUPS
from optest.samples.sampler import Sample
from optest.samples.shapes import innermost

_OF_VALUES = frozenset({*GROUPS["values"], *GROUPS["indices"], *GROUPS["extremes"], "errors"})
_OF_THE_SAME_VALUES = frozenset(
    {*GROUPS["layouts"], *GROUPS["memory"], *GROUPS["tuning"], *GROUPS["accelerators"], "updated_in_place"}
)
# Code that only calls the framework's ops goes wrong at special points and at the ends of the range, and not between.
_OF_COMPOSITIONS = _OF_VALUES.union(GROUPS["range"], GROUPS["integers"], {"transposed"}).difference(
    {"zero_cotangent", "small", "wide_range", "offset"}
)
# Of the probes that need a compilation of their own, a compiled program gets one sample of each of these.
_WORTH_COMPILING = frozenset({"transposed", "channels_last", "size_1", "past_block", "frozen_inputs"})
SPARED = (
    "to save compilations, the probes of shapes, layouts and training paths run in the first dtype only, and with one "
    f"sample each of {', '.join(sorted(_WORTH_COMPILING))}"
)


@dataclass
class Selection:
    part: Part
    check: Check
    mode: Mode
    # The declared inputs have shown that each program takes seconds to compile.
    compiled: bool = False
    # By probe, why it lacks some of its samples in this mode.
    left_out: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        case, check, mode = self.part.case, self.check, self.mode
        self.is_plain = mode.route == "kernel" and not mode.variant and not check.dynamic
        # The forward would only be compared with itself.
        self.is_its_truth = (
            self.part.reference.own
            and not (check.order or case.referee or mode.route != "kernel")
            and dtypes.wide(check.dtype) == check.dtype
        )

    def applies(self, probe: str, base_failed: bool) -> bool:
        case, options, check, route = self.part.case, self.part.options, self.check, self.mode.route
        if probe in probes.OFF_BY_DEFAULT and (
            check.order or not (options.all_probes or probe in (*case.extra_probes, *options.probes))
        ):
            return False
        if case.only_probes is not None and probe not in case.only_probes:
            return False
        if probe == "subnormals" and self.part.backend(check.backend).flushes_subnormals and check.dtype != "float16":
            return False
        if (case.is_adopted and base_failed) or self._tests_only_the_framework(probe):
            return False
        if probe in probes.OF_KERNELS:
            is_wanted = self.is_plain and not base_failed and check.order <= 1
            is_wanted &= not self.is_its_truth or probe in _OF_THE_SAME_VALUES
            return (
                is_wanted
                and probe not in probes.ruled_out(case.skipped_probes)
                and kernels.applies(self.part, check, probe)
            )
        if route == "vmap":
            return self.mode.variant == batching.FIRST_AXIS and probe in _OF_VALUES and self._has_errors(probe)
        if probe == "errors":
            return self._has_errors(probe)
        if probe == "registration":
            return route in ("kernel", "compiled") and check.order <= 1 and not check.dynamic
        if probe in GROUPS["training"]:
            # These look for a difference from the plain path, which must itself be right.
            takes_part = self.is_plain or (route in ("jvp", "compiled") and probe == "frozen_inputs")
            return takes_part and not base_failed and check.order <= 1
        if route == "jvp":
            return probe in _OF_VALUES if check.order > 1 else probe not in ("repeatable", "broadcast")
        return not self.is_its_truth or probe in ("unchanged", "repeatable", *GROUPS["layouts"])

    def _tests_only_the_framework(self, probe: str) -> bool:
        """Such a probe is left out where it needs a compilation of its own, and for a call of another checker."""
        case, backend = self.part.case, self.part.backend(self.check.backend)
        is_dear = case.examples and backend.compiles and probe == "frozen_inputs"
        return bool(is_dear or (case.is_adopted and probe not in _OF_COMPOSITIONS)) and self._is_composition

    @property
    def _is_composition(self) -> bool:
        part, check = self.part, self.check
        return composition(part.case, part.sampler(check.dtype), part.backend(check.backend)) is not None

    def _has_errors(self, probe: str) -> bool:
        lowest = int(self.mode.route == "jvp")
        return probe != "errors" or (
            bool(self.part.case.errors) and self.check.order == lowest and not self.check.dynamic
        )

    def samples(self, probe: str, trial: Trial) -> Iterator[Sample]:
        part, check = self.part, self.check
        sampler, backend = part.sampler(check.dtype), part.backend(check.backend)
        of_shapes, later_dtype = probe in GROUPS["shapes"], check.dtype != part.case.dtypes[0]
        # Where each new program means a compilation, most are tried in the first dtype only.
        compiles = later_dtype and backend.compiles
        if of_shapes and ((later_dtype and check.dynamic) or (compiles and probe != "past_block")):
            return
        samples: Sequence[Sample]
        if probe in probes.OF_KERNELS:
            left_out = self.left_out[probe] = []
            samples = kernels.samples(trial, probe, self.compiled or backend.compiles, left_out)
        else:
            samples = part.probe(check.dtype, probe).samples
        if self.mode.route == "vmap" and probe == "base":
            members = range(0, batching.MEMBERS, 2) if not self.mode.variant.startswith("size") else ()
            samples = [sampler.base, *(replace(sampler.base, twin=sampler.base, member=at) for at in members)]
        elif probe == "one_sign" and check.order and sampler.has_fewer_rows and not (self.compiled or backend.compiles):
            samples = [*training.ones_on_fewer_rows(sampler), *samples[1:]]
        elif self.compiled and probe != "base" and not (of_shapes and check.dynamic):
            samples = self._spared(probe, samples, later_dtype)
        for sample in samples:
            if compiles and (sample.frozen or sample.unused or (of_shapes and sample.shapes != samples[-1].shapes)):
                continue
            if sample.path and not (self.is_plain and sample.path in backend.paths):
                continue
            if sample.path == RECORDED and not (part.case.grad_order and sampler.differentiated):
                continue
            if probe == "base" and not sample.is_base and (part.case.referee or self.mode.route == "jvp"):
                continue
            if sample.layout_of == "cotangents" and part.case.is_adopted and self._is_composition:
                continue
            if sample.layout and sample.layout_of != "cotangents" and not kernels.draws_alike(trial, sample):
                continue
            yield sample

    def _spared(self, probe: str, samples: Sequence[Sample], later_dtype: bool) -> list[Sample]:
        sampler = self.part.sampler(self.check.dtype)
        usual = sampler.ordinary.shapes, sampler.base.shapes

        def is_free(sample: Sample) -> bool:
            same_layout = sample.layout in ("", "unaligned") or sample.layout_of == "cotangents"
            same_path = not (sample.frozen or sample.unused or sample.shared or sample.path in (AUTOCAST, CHECKPOINTED))
            return same_layout and same_path and (sample.shapes in usual or bool(sample.extreme))

        costly = [x for x in samples if not is_free(x) and x.varied in ("", innermost(sampler))]
        if later_dtype or probe not in _WORTH_COMPILING or self.check.dynamic or not costly:
            return list(filter(is_free, samples))
        return [x for x in samples if is_free(x) or x is costly[0] or (x.varied and x.shapes == costly[0].shapes)]
