"""Which case meets which contexts, target and settings. A seed and a number decide each project."""

import ast
import itertools
import json
from random import Random

from torch_npu import WHEELS

from . import contexts, rendering
from .draft import Draft, Inapplicable
from .fixtures import all_cases
from .project import Machine, Project

TARGETS = [None, "cuda", "cuda", "cpu", "ascend", "ascend", "ascend"]
# A case that no rule should fix is still tried now and then, since a context may tempt one.
WEIGHT_OF_UNLIKELY_FIX = 0.08


class Generator:
    def __init__(self, seed, pages, rules=None, kinds=None):
        """`pages` has each rule's page, by its name. `rules` and `kinds` narrow the choice."""
        self.seed = seed
        self.pages = pages
        # Plain `--fix` never applies the fix of an opt-in rule.
        cases = [case for case in all_cases() if "only with `--unsafe-fixes`" not in pages[case.rule]]
        self.cases = [case for case in cases if not rules or case.rule in rules]
        self.weights = [1 if self._is_likely_fixed(case) else WEIGHT_OF_UNLIKELY_FIX for case in self.cases]
        self.kinds = kinds

    def projects(self, was_fixed):
        """Each rule plainly until `was_fixed(rule)`, and then each kind in turn, without end."""
        if not self.kinds:
            for case, target in self._likeliest_fixes():
                if not was_fixed(case.rule):
                    yield self._favourable(case, target)
        numbers = itertools.count()
        while True:
            made = [self._of_kind(next(numbers), kind) for kind in self.kinds or contexts.KINDS]
            if not any(made):
                raise ValueError("none of these kinds applies to any of these rules")
            yield from filter(None, made)

    def _is_likely_fixed(self, case):
        return case.expects_fix and not self._changes_results(case.rule)

    def _changes_results(self, rule):
        return "changes results" in self.pages[rule]

    def _is_for_ascend(self, case):
        return "only to the `ascend` target" in self.pages[case.rule] or case.name.lower().startswith(
            "ascend"
        )

    def _likeliest_fixes(self):
        cases = list(filter(self._is_likely_fixed, self.cases))
        on_ascend = [(case, "ascend") for case in cases]
        return on_ascend + [(case, "cuda") for case in cases if not self._is_for_ascend(case)]

    def _favourable(self, case, target):
        name = f"{self.seed}-{case.rule}-{case.name}-{target}"
        draft = Draft(case, Random(name))
        draft.add_hints()
        draft.is_profiled_with_gradients = True
        return self._project(name, case, ["plain"], draft, target, chance=lambda _: True)

    def _of_kind(self, number, kind):
        name = f"{self.seed}-{number}"
        random = Random(name)
        for case in random.choices(self.cases, self.weights, k=200):
            kinds = _with_companion(kind, random)
            draft = Draft(case, random)
            if draft.chance(0.5):
                draft.add_hints()
            if draft.chance(0.3) and "optional-torch" not in kinds:
                draft.make_module()
            try:
                for applied in kinds:
                    contexts.KINDS[applied](draft)
            except Inapplicable:
                continue
            return self._project(name, case, kinds, draft, self._target(case, draft), draft.chance)
        return None

    def _target(self, case, draft):
        if draft.has_optional_torch_npu and draft.chance(0.8):
            return None
        return "ascend" if self._is_for_ascend(case) else draft.choose(TARGETS)

    def _project(self, name, case, kinds, draft, target, chance):
        """`chance` decides each thing that may help hotfuse to a fix: a profile, and truthful settings."""
        settings = {"target": target} if target else {}
        # A rule that changes results does so once it is selected.
        if chance(0.5) and not self._changes_results(case.rule):
            settings["select"] = [case.rule]
        settings |= _declared_modes(draft, chance)
        releases = draft.random.sample(WHEELS, 2)
        machines = _machines(draft, target, releases)
        if any(machine.release for machine in machines) and chance(0.5):
            settings["torch-npu-version"] = releases[0]
            machines = _machines(draft, target, releases[:1])
        files = rendering.files(draft, are_inputs_visible=chance(0.7), imports_by_name=draft.chance(0.5))
        profiled_files = {}
        if draft.profiled or chance(0.55):
            files, profiled_files = _with_profile(draft, files)
        files["hotfuse.toml"] = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        return Project(name, case.rule, case.name, kinds, machines, draft.is_discrete, files, profiled_files)


def _with_companion(kind, random):
    """The kind, and at times another, in the order in which they are applied."""
    if kind == "plain" or random.random() < 0.65:
        return [kind]
    groups = [contexts.OF_THE_PROFILE, contexts.OF_THE_CODE, contexts.OF_THE_RUN]
    others = [name for group in groups if kind not in group for name in group if name != "plain"]
    return sorted([kind, random.choice(others)], key=list(contexts.KINDS).index)


def _with_profile(draft, files):
    """The files with train.py among them, and the files as they were when it was profiled."""
    if draft.namesake:
        files = files | rendering.profiled_files(draft.profiled, draft.namesake)
        return files, dict(files)
    files = files | rendering.profiled_files(draft)
    return files, files | rendering.profiled_files(draft.profiled or draft)


def _declared_modes(draft, chance):
    settings = {}
    if not draft.has_mixed_dtypes and chance(0.6):
        of_inputs = {made.dtype for made in draft.inputs.values() if made.is_numeric and made.dtype}
        # train.py runs in float32.
        settings["dtypes"] = sorted({"float32", draft.dtype, *of_inputs})
    if chance(0.6):
        settings["autocast"] = [draft.autocast] if draft.autocast else []
    if not draft.needs_gradients and not draft.use and not draft.profiled and chance(0.5):
        draft.is_profiled_with_gradients = False
        settings["inference"] = True
    return settings


def _machines(draft, target, releases):
    with_torch_npu = [Machine(release=releases[0])]
    # TorchScript sees through the pretence, and cannot compile the functions that it puts into torch.
    if not draft.is_scripted:
        with_torch_npu += [Machine(release=release, is_on_npu=True) for release in releases]
    imported = {node.name for node in ast.walk(draft.tree) if isinstance(node, ast.alias)}
    if target == "ascend" or "torch_npu" in imported:
        machines = with_torch_npu
    elif target is None and draft.has_optional_torch_npu:
        machines = [Machine(), *with_torch_npu]
    else:
        machines = [Machine()]
    return [*machines, Machine(script="light.py")] if draft.has_optional_torch else machines
