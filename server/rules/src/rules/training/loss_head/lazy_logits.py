"""The definitions that the fix of `unfused-loss-head` copies into the user's file.

Each definition reads only torch and the definitions above it, and runs on Python 3.8. The copy has
no annotations of `Any`, which it would have to import.
"""

# mypy: disable-error-code="attr-defined, no-untyped-call, override"
from typing import Any

import torch


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Each row's cross entropy of `F.linear(hidden, weight, bias)`, with one chunk in memory."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> torch.Tensor:
        *tensors, ctx.smoothing, is_early = inputs
        ctx.save_for_backward(*tensors)
        # `is_early` promises that all rows get the same gradient. Forward then computes the gradients
        # while it has the logits, and backward only scales them.
        needs_grad = [is_early and needs for needs in ctx.needs_input_grad[:3]]
        with torch.autocast(tensors[0].device.type, enabled=False):
            losses, grads = _ChunkedCrossEntropy.sweep(tensors, ctx.smoothing, needs_grad)
        ctx.grads = grads if is_early else None
        return losses

    @staticmethod
    def backward(ctx: Any, grad_losses: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("the chunked cross entropy has no second derivative")
        # The gradients are scaled in place, so a second backward pass computes them again.
        tensors, grads, ctx.grads = ctx.saved_tensors, ctx.grads, None
        if grads is None:
            needs_grad = ctx.needs_input_grad[:3]
            with torch.autocast(grad_losses.device.type, enabled=False):
                _, grads = _ChunkedCrossEntropy.sweep(tensors, ctx.smoothing, needs_grad, grad_losses)
        elif len(grad_losses) > 0:
            grads = [None if grad is None else grad.mul_(grad_losses[0]) for grad in grads]
        return (*grads, None, None, None)

    @staticmethod
    def sweep(tensors: Any, smoothing: float, needs_grad: Any, scales: Any = None) -> Any:
        """Returns the rows' losses, and the gradients of their sum, weighted by `scales`."""
        hidden, weight, bias, labels = tensors
        n_rows, n_classes = len(hidden), len(weight)
        wide = torch.promote_types(hidden.dtype, torch.float32)
        # A chunk needs enough rows to repay its pass over the weight.
        n_bytes, min_rows = (1 << 24, 128) if hidden.device.type == "cpu" else (1 << 28, 512)
        chunk_rows = max(n_bytes // (4 * n_classes), min_rows)
        buffer = hidden.new_empty(min(chunk_rows, n_rows), n_classes)
        losses = hidden.new_empty(n_rows, dtype=wide)
        grad_hidden, grad_weight, grad_bias = grads = [
            tensor.new_zeros(tensor.shape, dtype=wide) if needs else None
            for tensor, needs in zip(tensors, needs_grad)
        ]
        for start in range(0, n_rows, chunk_rows):
            chunk = slice(start, start + chunk_rows)
            rows, label = hidden[chunk], labels[chunk, None]
            narrow = buffer[: len(rows)]
            if bias is None:
                logits = torch.mm(rows, weight.t(), out=narrow).to(wide)
            else:
                logits = torch.addmm(bias, rows, weight.t(), out=narrow).to(wide)
            expected = logits.gather(1, label)
            if smoothing:
                expected = expected.lerp(logits.mean(1, keepdim=True), smoothing)
            margin = logits.amax(1, keepdim=True) - expected
            grad = torch.softmax(logits, 1, out=logits if logits.is_cpu else None)
            # The label's own probability may have underflowed, but the largest one cannot.
            losses[chunk] = (margin - grad.amax(1, keepdim=True).log()).squeeze(1)
            if not any(needs_grad):
                continue

            grad.scatter_(1, label, grad.gather(1, label) - (1 - smoothing))
            if smoothing:
                grad.sub_(smoothing / n_classes)
            if scales is not None:
                grad.mul_(scales[chunk, None])
            if grad_bias is not None:
                grad_bias += grad.sum(0)
            grad = narrow.copy_(grad)
            if grad_hidden is not None:
                grad_hidden[chunk] = grad @ weight
            if grad_weight is not None and grad.dtype == wide:
                grad_weight.addmm_(grad.t(), rows)
            elif grad_weight is not None:
                # A sum in half precision would be rounded after every chunk.
                for block, grad_block in zip(grad_weight.split(16384), grad.t().split(16384)):
                    block += grad_block @ rows
        return losses, grads


class _HeadInputs:
    """The inputs of one projection, as they were when its logits were asked for."""

    def __init__(self, hidden: torch.Tensor, weight: torch.Tensor, bias: Any) -> None:
        self.hidden, self.weight, self.bias = hidden, weight, bias
        self.version = weight._version
        self.is_grad_enabled = torch.is_grad_enabled()
        self.is_read = False  # Whether code has seen the logits, and so may have changed them.
        self.is_bypassed = False  # Whether a loss has gone straight to these inputs.

    def check_weight(self) -> None:
        if self.weight._version != self.version:
            raise RuntimeError("the head's weight was changed before its logits were read")

    def logits(self) -> torch.Tensor:
        self.check_weight()
        self.is_read = True
        with torch.no_grad(), torch.autocast(self.hidden.device.type, enabled=False):
            return torch.nn.functional.linear(self.hidden, self.weight, self.bias)


class _LazyLogits(torch.Tensor):
    """Logits, or a view or a copy of them, whose values are computed when they are first read."""

    @staticmethod
    def __new__(cls: Any, head: Any, meta: Any, *_: Any) -> Any:
        return torch.Tensor._make_wrapper_subclass(
            cls,
            meta.shape,
            strides=meta.stride(),
            storage_offset=meta.storage_offset(),
            dtype=meta.dtype,
            device=head.hidden.device,
        )

    def __init__(self, head: Any, meta: Any, rows: Any, compute: Any, share: Any = None) -> None:
        self.head = head
        self.meta = meta  # Has the shape, the strides and the dtype.
        self.rows = rows  # The row of `head.hidden` behind each position, or None.
        self.compute = compute  # Computes the values anew.
        self.share = share  # For a view, gives the values in the memory of its base.
        self.known: Any = None

    def read(self) -> Any:
        if self.known is None:
            with torch.inference_mode(False):
                self.known = (self.share or self.compute)()
        return self.known

    @classmethod
    @torch._disable_dynamo
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        with torch._C.DisableTorchFunctionSubclass():
            if args and isinstance(args[0], cls):
                self = args[0]
                if func is torch.nn.functional.cross_entropy and self.can_fuse(*args[1:], **kwargs):
                    return self.fused_loss(*args[1:], **kwargs)
                # After one of these, a loss has to send its gradient through the logits.
                if name in ("register_hook", "retain_grad", "requires_grad_", "detach_"):
                    self.head.is_read = True
                if name in ("register_hook", "retain_grad") and self.head.is_bypassed:
                    import warnings

                    warnings.warn("the loss's gradient bypasses these logits", stacklevel=2)
                if name == "__set__" and func.__self__ is torch.Tensor.data:
                    self.known, self.head.is_read = args[1].detach(), True
                # These methods reach for the memory without running an operator.
                if name in (
                    *("numpy", "tolist", "data_ptr", "untyped_storage", "storage", "__array__"),
                    *("__deepcopy__", "__dlpack__", "__reduce_ex__", "__repr__"),
                ):
                    args = (self.read().detach().requires_grad_(self.requires_grad), *args[1:])
            return func(*args, **kwargs)

    @classmethod
    @torch._disable_dynamo
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], cls) and args[0].can_defer(func, kwargs):
            return args[0].deferred(func, lambda tensor: func(tensor, *args[1:], **kwargs))
        values, options = torch.utils._pytree.tree_map_only(cls, cls.read, (args, kwargs))
        result = func(*values, **options)
        if torch.Tag.inplace_view in func.tags:
            args[0].data = result
        return result

    def can_defer(self, func: Any, kwargs: Any) -> bool:
        name = func.__name__
        if self.head.is_read or torch.is_inference_mode_enabled():
            return False
        if name == "_to_copy.default":
            return kwargs == {"dtype": torch.float32} and self.dtype != torch.float64
        return name in (
            *("alias.default", "clone.default", "detach.default", "permute.default"),
            *("slice.Tensor", "transpose.int", "view.default", "_unsafe_view.default"),
        )

    def deferred(self, func: Any, step: Any) -> Any:
        """The lazy result of `step`, which applies the operator `func` to a tensor."""
        head, meta, rows = self.head, step(self.meta), self.rows
        name, n_classes = func.__name__, len(head.weight)
        # A custom autograd function runs without gradients, and a loss must not bypass it.
        if rows is None or name == "detach.default" or not self.is_in_own_grad_mode():
            rows = None
        elif name.endswith("view.default"):
            keeps_classes = rows.shape[-1] == 1 and self.shape[-1:] == meta.shape[-1:] == (n_classes,)
            rows = rows.reshape(*meta.shape[:-1], 1) if keeps_classes else None
        elif func.is_view:
            rows = step(rows)
            rows = rows if rows.numel() * n_classes == meta.numel() else None
        # A view shares the values of its base. A copy must not see later changes to them.
        share = (lambda: step(self.read())) if func.is_view else None
        return _LazyLogits(head, meta, rows, lambda: step(self.compute()), share)

    def is_in_own_grad_mode(self) -> bool:
        return torch.is_grad_enabled() == self.head.is_grad_enabled

    def can_fuse(self, target: Any, **options: Any) -> bool:
        return (
            self.rows is not None
            and not self.head.is_read
            and self.is_in_own_grad_mode()
            and type(target) is torch.Tensor
            and (target.dtype, target.device) == (torch.int64, self.device)
            and self.shape == (*target.shape[:1], len(self.head.weight), *target.shape[1:])
            and self.rows.shape[1:2] == (1,)
            and all(options.get(name) is None for name in ("weight", "size_average", "reduce"))
            and options["reduction"] in ("mean", "sum", "none")
            and 0 <= options["label_smoothing"] <= 1
        )

    def fused_loss(self, target: torch.Tensor, **options: Any) -> torch.Tensor:
        head, reduction = self.head, options["reduction"]
        head.check_weight()
        head.is_bypassed = True
        labelled = (target.flatten() != options["ignore_index"]).nonzero().squeeze(1)
        hidden = head.hidden.index_select(0, self.rows.flatten()[labelled])
        labels = target.flatten()[labelled]
        # An empty loss shows the dtype that autocast chooses.
        no_logits = hidden.new_empty(0, 1, dtype=self.dtype)
        dtype = torch.nn.functional.cross_entropy(no_logits, labels[:0]).dtype
        # Float16 gradients would underflow without the loss scale, which only backward knows.
        is_early = head.is_grad_enabled and reduction != "none" and hidden.dtype != torch.float16
        losses = _ChunkedCrossEntropy.apply(
            hidden, head.weight, head.bias, labels, options["label_smoothing"], is_early
        )
        if reduction == "none":
            losses = losses.new_zeros(target.numel()).index_copy(0, labelled, losses)
            return losses.view(target.shape).to(dtype)
        return (losses.mean() if reduction == "mean" else losses.sum()).to(dtype)


class _LazyProjection(torch.autograd.Function):
    """Gives lazy logits their place in the graph, for code that reads them into another loss."""

    @staticmethod
    def forward(ctx: Any, hidden: Any, weight: Any, bias: Any, head: Any, shape: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(hidden, weight)
        meta = hidden.new_empty(*shape, len(weight), device="meta")
        rows = torch.arange(len(hidden), device=hidden.device).view(*shape, 1)
        return _LazyLogits(head, meta, rows, lambda: head.logits().view(meta.shape))

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        if grad is None:
            return None, None, None, None, None
        hidden, weight = ctx.saved_tensors
        grad = grad.flatten(0, -2)
        grad_hidden = grad @ weight if ctx.needs_input_grad[0] else None
        grad_weight = grad.t() @ hidden if ctx.needs_input_grad[1] else None
        grad_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return grad_hidden, grad_weight, grad_bias, None, None


def _lazy_linear(
    hidden: torch.Tensor, weight: torch.Tensor, bias: Any = None, is_kept: bool = True
) -> torch.Tensor:
    """Gives `F.linear(hidden, weight, bias)` as a tensor that is computed only if it is read."""
    # `F.cross_entropy` does not read it, but projects the rows that have a label, chunk by chunk.
    tensors = [hidden, weight] if bias is None else [hidden, weight, bias]
    if (
        torch.compiler.is_compiling()
        or any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        or any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors)
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.is_inference_mode_enabled()
        or hidden.device.type not in ("cpu", "cuda", "npu")
        or (hidden.is_cuda and torch.cuda.is_current_stream_capturing())
        or not (hidden.is_floating_point() and hidden.dim() >= 2 and hidden.numel() > 0)
        or weight.is_inference()
        or weight.shape[1:] != hidden.shape[-1:]
        or (bias is not None and bias.shape != weight.shape[:1])
        # Generation has few rows, and its logits are smaller than a copy of the weight.
        or (not torch.is_grad_enabled() and hidden.shape[:-1].numel() <= weight.shape[1])
    ):
        return torch.nn.functional.linear(hidden, weight, bias)
    # An empty product shows the dtype that autocast chooses.
    dtype = torch.nn.functional.linear(hidden.new_empty(0, 1), weight.new_empty(0, 1)).dtype
    rows = hidden.flatten(0, -2).to(dtype, copy=True)
    # Logits that are kept may be read after an optimizer has changed the weight.
    weight = weight.to(dtype, copy=is_kept) if weight.requires_grad else weight.detach().to(dtype)
    bias = None if bias is None else bias.to(dtype, copy=True)
    return _LazyProjection.apply(rows, weight, bias, _HeadInputs(rows, weight, bias), hidden.shape[:-1])


def _lazy_logits(head: torch.nn.Module, hidden: torch.Tensor, is_kept: bool = True) -> torch.Tensor:
    """Gives `head(hidden)` as `_lazy_linear` does, if `head` is a plain `nn.Linear`."""
    hooks = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    if (
        torch.compiler.is_compiling()
        or type(head) is not torch.nn.Linear
        or "forward" in vars(head)
        or hasattr(head, "_is_fsdp_managed_module")
        or any(getattr(head, name) for name in hooks)
        or any(getattr(torch.nn.modules.module, f"_global{name}") for name in hooks)
    ):
        return head(hidden)
    return _lazy_linear(hidden, head.weight, head.bias, is_kept)
