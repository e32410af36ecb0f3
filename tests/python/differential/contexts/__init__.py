"""The kinds of context. Each is a function that edits a draft, or raises `Inapplicable`."""

from . import callers, helpers, imports, modes, rounding, shapes, staleness, submodules, transforms, values


def plain(draft):
    """No context: the case as the fixtures have it."""


# These change the code. A project has at most one of them.
OF_THE_CODE = {
    "plain": plain,
    "changed-value": values.changed_value,
    "tensor-for-number": values.tensor_for_number,
    "hooked-submodule": submodules.hooked,
    "replaced-submodule": submodules.replaced,
    "reconfigured-submodule": submodules.reconfigured,
    "overridden-helper": helpers.overridden,
    "patched-helper": helpers.patched,
    "input-changed-in-place": callers.input_changed,
    "result-changed-in-place": callers.result_changed,
    "result-viewed": callers.result_viewed,
    "second-derivative": transforms.second_derivative,
    "forward-mode": transforms.forward_mode,
    "torch-func": transforms.functional,
    "torchscript": transforms.torchscript,
    "onnx-export": transforms.onnx_export,
    "graph-capture": transforms.graph_capture,
    "last-bit": rounding.last_bit,
    "step-in-chain": rounding.step_in_chain,
    "eval-or-train": modes.eval_or_train,
    "star-import": imports.star,
    "optional-torch": imports.optional_torch,
    "optional-torch-npu": imports.optional_torch_npu,
}
# These change what the code is run with, and so can join one of the above.
OF_THE_RUN = {
    "dtype": modes.other_dtype,
    "mixed-dtypes": modes.mixed_dtypes,
    "integers": modes.integers,
    "autocast": modes.autocast,
    "inference": modes.inference,
    "non-contiguous": shapes.non_contiguous,
    "rank": shapes.other_rank,
    "broadcast": shapes.broadcast,
    "broadcast-mask": shapes.broadcast_mask,
    "masked-row": shapes.masked_row,
    "odd-axis": shapes.odd_axis,
    "empty-axis": shapes.empty_axis,
}
# These make the profile one of other code. They can join too, and come first.
OF_THE_PROFILE = {
    "edited-since-profile": staleness.edited,
    "namesake": staleness.namesake,
}
KINDS = OF_THE_PROFILE | OF_THE_CODE | OF_THE_RUN
