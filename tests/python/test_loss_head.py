"""The chunked loss and its lazy logits, against real torch."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from comparison import TOLERANCE, assert_same, seed
from support import ROOT, import_file
from torch import nn
from torch.utils.checkpoint import checkpoint

# These make three chunks on a CPU, of which the last is partial.
BATCH, LENGTH, WIDTH, N_CLASSES = 2, 150, 8, 33_000
SMALL = 40


@pytest.fixture(scope="module")
def lazy():
    return import_file(ROOT / "server/rules/src/rules/training/loss_head/lazy_logits.py")._lazy_logits


def plain(head, hidden):
    return head(hidden)


def problem(n_classes=SMALL, dtype=torch.float32):
    seed(0)
    head = nn.Linear(WIDTH, n_classes).to(dtype)
    hidden = torch.randn(BATCH, LENGTH, WIDTH).to(dtype).requires_grad_()
    labels = torch.randint(n_classes, (BATCH, LENGTH))
    labels[:, :10] = -100
    return head, hidden, labels


def loss_of(logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def assert_alike(lazy, use, tolerance=1e-5, **sizes):
    """`use(project, head, hidden, labels)` runs backward, and gives the tensors to compare."""
    sides = []
    for project in (plain, lazy):
        head, hidden, labels = problem(**sizes)
        results = use(project, head, hidden, labels)
        sides.append([*results, hidden.grad, *(parameter.grad for parameter in head.parameters())])
    assert_same(*sides, tolerance, use.__name__)


def was_read(logits):
    return getattr(getattr(logits, "head", None), "is_read", False)


def test_a_step_holds_one_chunk_of_the_logits(lazy):
    head, hidden, labels = problem(N_CLASSES)
    with torch.profiler.profile(profile_memory=True) as recorded:
        loss_of(lazy(head, hidden), labels).backward()
    assert max(event.self_cpu_memory_usage for event in recorded.events()) == 128 * N_CLASSES * 4


@pytest.mark.parametrize(
    ("autocast", "options"),
    [
        (None, {}),
        (None, {"reduction": "none", "label_smoothing": 0.1}),
        (torch.bfloat16, {"reduction": "sum"}),
    ],
)
def test_chunks_give_the_same_loss_and_gradients(lazy, autocast, options):
    def step(project, head, hidden, labels):
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            logits = project(head, hidden)
            loss = loss_of(logits, labels, **options)
        loss.backward(torch.rand(loss.shape) + 2)
        assert not was_read(logits)
        return [loss]

    # Each gradient is a sum over all the classes.
    assert_alike(lazy, step, TOLERANCE.get(autocast, 1e-4), n_classes=N_CLASSES)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes(lazy, dtype):
    def step(project, head, hidden, labels):
        loss = loss_of(project(head, hidden), labels, label_smoothing=0.2)
        loss.backward()
        return [loss]

    assert_alike(lazy, step, TOLERANCE.get(dtype, 1e-12), dtype=dtype)


def test_a_loss_scale_keeps_small_float16_gradients(lazy):
    def step(project, head, hidden, labels):
        with torch.no_grad():
            head.bias[-1] = -14
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(project(head, hidden), labels.clamp(max=SMALL - 2))
        (loss * 65536).backward()
        assert head.bias.grad[-1] > 0
        return [loss, head.bias.grad[-1:]]

    assert_alike(lazy, step, 2e-2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_without_any_label(lazy, reduction):
    sides = []
    for project in (plain, lazy):
        head, hidden, labels = problem()
        loss = loss_of(project(head, hidden), labels.fill_(-1), ignore_index=-1, reduction=reduction)
        loss.sum().backward()
        sides.append([loss, hidden.grad, head.weight.grad, head.bias.grad])
    torch.testing.assert_close(*sides, equal_nan=True)


def test_a_very_unlikely_label_has_a_finite_loss(lazy):
    def step(project, head, hidden, labels):
        loss = loss_of(project(head, hidden * 1000), labels)
        loss.backward()
        return [loss]

    assert_alike(lazy, step, 1e-4)


def test_a_label_that_is_no_class_raises(lazy):
    head, hidden, labels = problem()
    for label in (SMALL, -2):
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            loss_of(lazy(head, hidden), labels.fill_(label))


def n_products(run):
    with torch.profiler.profile() as recorded:
        run()
    return sum(event.name in ("aten::mm", "aten::addmm", "aten::addmm_") for event in recorded.events())


def test_only_wanted_gradients_are_computed(lazy):
    head, hidden, labels = problem()
    head = nn.Linear(WIDTH, SMALL, bias=False)

    def step():
        loss_of(lazy(head, hidden), labels).backward()

    labels[:, 40:] = -100
    trained = n_products(step)
    head.requires_grad_(False)
    assert n_products(step) == trained - 1
    with torch.no_grad():
        assert n_products(lambda: loss_of(lazy(head, hidden), labels)) == trained - 2


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


def backward_twice(logits, labels):
    loss = loss_of(logits, labels)
    (loss * 3).backward(retain_graph=True)
    return loss


def with_second_loss(logits, labels):
    return loss_of(logits, labels) + logits.logsumexp(-1).square().mean()


def overwritten(logits, labels):
    logits[:, :, 0] = -1.0
    logits.div_(2)
    return loss_of(logits, labels)


def overwritten_through_a_view(logits, labels):
    logits[:, :20].mul_(3)
    return loss_of(Reversal.apply(logits), labels)


def overwritten_after_a_copy(logits, labels):
    kept = logits[:, 1:].contiguous()
    logits.mul_(3)
    return loss_of(kept, labels[:, 1:]) + logits.mean()


def given_other_data(logits, labels):
    logits.data = torch.ones(logits.shape).cumsum(-1)
    return loss_of(logits, labels)


def reshaped_in_place(logits, labels):
    return F.cross_entropy(logits.transpose_(1, 2), labels)


def through_a_custom_function(logits, labels):
    return loss_of(Reversal.apply(logits), labels)


def through_a_hook(logits, labels):
    logits.register_hook(lambda grad: grad * 2)
    return loss_of(logits, labels)


def detached(logits, labels):
    return loss_of(logits.detach(), labels) + loss_of(logits, labels)


def time_major(logits, labels):
    return loss_of(logits.transpose(0, 1)[::2], labels.t()[::2])


def part_of_the_vocabulary(logits, labels):
    return loss_of(logits[..., 1:], labels.clamp(max=5))


def rows_of_another_length(logits, labels):
    return F.cross_entropy(logits.view(-1, SMALL // 2), labels.clamp(max=5).repeat(1, 2).flatten())


def tokens_as_classes(logits, labels):
    return F.cross_entropy(logits[:, :SMALL], labels[:, :SMALL])


def class_weights(logits, labels):
    return loss_of(logits, labels, weight=torch.linspace(1, 2, SMALL))


def soft_targets(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), torch.full((BATCH * LENGTH, SMALL), 1 / SMALL))


def in_a_compiled_function(logits, labels):
    return torch.compile(loss_of, backend="eager")(logits, labels)


def read_in_inference_mode(logits, labels):
    with torch.inference_mode():
        logits[:, 1:].argmax(-1)
    return loss_of(logits, labels)


@pytest.mark.parametrize(
    "loss_function",
    [
        *(backward_twice, with_second_loss, overwritten, overwritten_through_a_view),
        *(overwritten_after_a_copy, reshaped_in_place, through_a_custom_function, through_a_hook),
        *(detached, time_major, part_of_the_vocabulary, rows_of_another_length, tokens_as_classes),
        *(class_weights, soft_targets, in_a_compiled_function, read_in_inference_mode, given_other_data),
    ],
)
def test_any_use_of_the_logits_is_as_before(lazy, loss_function):
    def step(project, head, hidden, labels):
        logits = project(head, hidden)
        loss = loss_function(logits, labels)
        loss.backward()
        return [loss, logits.detach().clone()]

    assert_alike(lazy, step)


@pytest.mark.parametrize(
    "read",
    [
        lambda logits: torch.from_numpy(logits.detach().numpy()),
        lambda logits: torch.tensor(logits.tolist()),
        lambda logits: pickle.loads(pickle.dumps(logits.detach())),
        lambda logits: copy.deepcopy(logits.detach()),
        lambda logits: torch.cat([logits, logits]),
        lambda logits: logits.data.double(),
        lambda logits: torch.tensor([len(str(logits.detach()))]),
    ],
)
def test_logits_that_are_read_after_the_step_are_those_from_before_it(lazy, read):
    def step(project, head, hidden, labels):
        copied = hidden * 1
        logits = project(head, copied)
        loss_of(logits, labels).backward()
        torch.optim.Adam(head.parameters(), lr=1.0, fused=True).step()
        copied.detach().zero_()
        return [read(logits) + 0]

    assert_alike(lazy, step)


def test_what_cannot_be_as_before_is_loud(lazy):
    head, hidden, labels = problem()
    logits = lazy(head.requires_grad_(False), hidden)
    loss = loss_of(logits, labels)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, hidden, create_graph=True)
    with pytest.warns(UserWarning, match="bypasses"):
        logits.retain_grad()
    head.weight.zero_()
    with pytest.raises(RuntimeError, match="weight was changed"):
        logits.sum()


def hooked(head):
    head.register_forward_hook(lambda _module, _inputs, output: output * 2)


def wrapped(head):
    head.forward = lambda hidden: nn.Linear.forward(head, hidden) * 2


@pytest.mark.parametrize("alter", [hooked, wrapped, nn.utils.parametrizations.weight_norm])
def test_an_altered_head_is_called(lazy, alter):
    head, hidden, _ = problem()
    alter(head)
    logits = lazy(head, hidden)
    assert type(logits) is torch.Tensor and torch.equal(logits, head(hidden))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda forward: torch.compile(forward, backend="aot_eager", fullgraph=True),
        lambda forward: lambda hidden: checkpoint(forward, hidden, use_reentrant=False),
        lambda forward: lambda hidden: checkpoint(forward, hidden, use_reentrant=True),
    ],
    ids=["compile", "checkpoint", "reentrant"],
)
def test_under_a_wrapper(lazy, wrap):
    def step(project, head, hidden, labels):
        def forward(hidden):
            logits = project(head, hidden)
            return logits, loss_of(logits, labels)

        logits, loss = wrap(forward)(hidden)
        loss = loss + loss_of(logits, labels)
        loss.backward()
        return [loss]

    assert_alike(lazy, step)


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"static_graph": True}])
def test_under_ddp(lazy, options):
    class Model(nn.Module):
        def forward(self, project, hidden, labels):
            logits = project(self.head, hidden)
            return {"logits": logits, "loss": loss_of(logits, labels)}

    def steps(project, head, hidden, labels):
        model = Model()
        model.head = head
        ddp = nn.parallel.DistributedDataParallel(model, **options)
        for _ in range(2):
            outputs = ddp(project, hidden, labels)
            outputs["loss"].backward()
            assert not was_read(outputs["logits"])
        return [outputs["logits"] + 0]

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        assert_alike(lazy, steps)
    finally:
        torch.distributed.destroy_process_group()
