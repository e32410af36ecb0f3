"""Gives a formula the derivative of a real operator: first order only, and with no forward mode."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Derivative:
    """Positions of arguments and of results."""

    # The arguments that get a gradient.
    of: tuple[int, ...]
    # The arguments that may not change in place before the backward pass.
    saves: tuple[int, ...]
    saves_result: bool = False
    # The results that gradients flow through.
    through: tuple[int, ...] = (0,)


def evaluate(formula, arguments):
    """The results as a kernel gives them: new, contiguous, and untouched by autocast."""
    with torch.autocast("cpu", enabled=False):
        returned = formula(*arguments)
    results = returned if isinstance(returned, tuple) else (returned,)
    return tuple(
        result.clone(memory_format=torch.contiguous_format) if torch.is_tensor(result) else result
        for result in results
    )


def run(formula, derivative, arguments):
    """Without a derivative the gradients are dropped with no error, as on an NPU."""
    differentiable = derivative.of if derivative else ()
    arguments = [
        argument.detach() if torch.is_tensor(argument) and position not in differentiable else argument
        for position, argument in enumerate(arguments)
    ]
    results = _FirstOrder.apply(formula, derivative, *arguments)
    return results if len(results) > 1 else results[0]


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(context, formula, derivative, *arguments):
        context.formula, context.derivative = formula, derivative
        context.random_state = torch.get_rng_state()
        results = evaluate(formula, arguments)
        if any(context.needs_input_grad):
            _save(context, arguments, results)
        return results

    @staticmethod
    def backward(context, *upstream):
        arguments = list(context.arguments)
        for position, saved in zip(context.saved_positions, context.saved_tensors, strict=False):
            arguments[position] = saved.detach()
        wanted = [position for position, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed]
        for position in wanted:
            arguments[position] = arguments[position].detach().requires_grad_()

        # The formula runs again, and its dropout must draw the same numbers.
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            torch.set_rng_state(context.random_state)
            results = evaluate(context.formula, arguments)
        through = [position for position in context.derivative.through if results[position].requires_grad]
        found = torch.autograd.grad(
            [results[position] for position in through],
            [arguments[position] for position in wanted],
            [upstream[position].detach() for position in through],
        )
        gradients = dict(zip(wanted, found, strict=True))
        return None, None, *map(gradients.get, range(len(arguments)))


def _save(context, arguments, results):
    """Autograd watches what the real operator saves. The other tensors are copied, and so free to change."""
    derivative = context.derivative
    tensors = [position for position, argument in enumerate(arguments) if torch.is_tensor(argument)]
    context.saved_positions = [position for position in tensors if position in derivative.saves]
    context.arguments = list(arguments)
    for position in tensors:
        is_saved = position in derivative.saves
        context.arguments[position] = None if is_saved else arguments[position].detach().clone()

    saved = [arguments[position] for position in context.saved_positions]
    context.save_for_backward(*saved, *(results[:1] if derivative.saves_result else ()))
    others = [result for position, result in enumerate(results) if position not in derivative.through]
    context.mark_non_differentiable(*filter(torch.is_tensor, others))
