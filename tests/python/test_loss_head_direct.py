"""The function that the direct fix of `unfused-loss-head` calls, against real torch."""

import pytest
import torch
import torch.nn.functional as F
from comparison import TOLERANCE, assert_same
from support import ROOT, import_file
from test_loss_head import N_CLASSES, SMALL, WIDTH, hooked, n_products, problem, wrapped
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.fixture(scope="module")
def direct():
    return import_file(ROOT / "server/rules/src/rules/training/loss_head/head_loss.py")._head_cross_entropy


def plain(head, hidden, labels, tokens=lambda x: x, upcast=False, **options):
    logits = tokens(head(hidden)).flatten(0, -2)
    return F.cross_entropy(logits.float() if upcast else logits, labels, **options)


def assert_alike(direct, loss_of, tolerance=1e-5, **sizes):
    """Compares `loss_of(function, head, hidden, labels)`, and the gradients of two backward passes."""
    sides = []
    for function in (plain, direct):
        head, hidden, labels = problem(**sizes)
        loss = loss_of(function, head, hidden, labels.flatten())
        (loss * 3).backward(retain_graph=True)
        loss.backward()
        sides.append([loss, hidden.grad, *(parameter.grad for parameter in head.parameters())])
    assert_same(*sides, tolerance, loss_of.__name__)


@pytest.mark.parametrize(("autocast", "reduction"), [(None, "mean"), (torch.bfloat16, "sum")])
def test_chunks_give_the_same_loss_and_gradients(direct, autocast, reduction):
    def loss_of(function, *inputs):
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            return function(*inputs, reduction=reduction)

    assert_alike(direct, loss_of, TOLERANCE.get(autocast, 1e-4), n_classes=N_CLASSES)


def test_a_step_holds_one_chunk_of_the_logits(direct):
    head, hidden, labels = problem(N_CLASSES)
    with torch.profiler.profile(profile_memory=True) as recorded:
        direct(head, hidden, labels.flatten()).backward()
    assert max(event.self_cpu_memory_usage for event in recorded.events()) == 128 * N_CLASSES * 4


@pytest.mark.parametrize("upcast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes(direct, dtype, upcast):
    def loss_of(function, *inputs):
        return function(*inputs, upcast=upcast)

    assert_alike(direct, loss_of, TOLERANCE.get(dtype, 1e-12), dtype=dtype)


def without_any_label(function, head, hidden, labels):
    return function(head, hidden, labels.fill_(-1), ignore_index=-1).nan_to_num(7.0)


def unlikely_labels(function, head, hidden, labels):
    return function(head, hidden * 1000, labels)


def soft_targets(function, head, hidden, labels):
    return function(head, hidden, torch.rand(len(labels), SMALL).softmax(1))


def sliced_classes(function, head, hidden, labels):
    return function(head, hidden.flatten(0, 1), labels.clamp(max=5), tokens=lambda x: x[:, :20])


def sliced_after_dropout(function, head, hidden, labels):
    return function(nn.Sequential(nn.Dropout(), head), hidden, labels[2:], tokens=lambda x: x[:, :-1])


def compiled(function, *inputs):
    return torch.compile(function, backend="eager", fullgraph=True)(*inputs)


def checkpointed(function, *inputs):
    return checkpoint(function, *inputs, use_reentrant=False)


@pytest.mark.parametrize(
    "loss_of",
    [
        *(without_any_label, unlikely_labels, soft_targets, sliced_classes),
        *(sliced_after_dropout, compiled, checkpointed),
    ],
)
def test_any_call_is_as_before(direct, loss_of):
    assert_alike(direct, loss_of, 1e-4)


@pytest.mark.parametrize("alter", [hooked, wrapped, nn.utils.parametrizations.weight_norm])
def test_an_altered_head_is_called(direct, alter):
    def loss_of(function, head, hidden, labels):
        alter(head)
        return function(head, hidden, labels)

    assert_alike(direct, loss_of, 0)


def test_only_wanted_gradients_are_computed(direct):
    _, hidden, labels = problem()
    head = nn.Linear(WIDTH, SMALL, bias=False)

    def step():
        return direct(head, hidden, labels.flatten())

    trained = n_products(step)
    head.requires_grad_(False)
    assert n_products(step) == trained - 1
    with torch.no_grad():
        assert n_products(step) == trained - 2


def test_mistakes_still_raise(direct):
    head, hidden, labels = problem()
    labels = labels.flatten()
    with pytest.raises(ValueError, match="batch_size"):
        direct(head, hidden, labels[::2])
    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        direct(head, hidden, torch.full_like(labels, SMALL))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(direct(head, hidden, labels), hidden, create_graph=True)
