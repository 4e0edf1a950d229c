import numpy as np
import pytest
from operator_calls import CALLS, arrays_in, assert_same, make_inputs

import shortlist as sl

torch = pytest.importorskip("torch")

INDICES = torch.tensor([[3, 0], [3, -1]])
DIFFERENTIABLE = {
    "topk": (lambda x: sl.topk(x, 2, 1).values, lambda x: x.topk(2, 1).values),
    "topk of axes out of order": (
        lambda x: sl.topk(x, 4, (2, 0), largest=False, index_dtype="int32").values,
        lambda x: x.permute(2, 0, 1).flatten(0, 1).topk(4, 0, largest=False).values,
    ),
    "topk of all": (lambda x: sl.topk(x, 3, None).values, lambda x: x.flatten().topk(3).values),
    "rows": (lambda x: sl.index_select(x, torch.tensor([2, 2, 0])), lambda x: x[[2, 2, 0]]),
    "a table of indices": (lambda x: sl.index_select(x, INDICES, 1), lambda x: x[:, INDICES]),
    "two axes and a list": (lambda x: sl.index_select(x, [1, 1], (2, 0)), lambda x: x[[1, 1]][..., [1, 1]]),
    "clip": (lambda x: sl.index_select(x, np.array([9, -9, -2]), -1, mode="clip"), lambda x: x[..., [4, 0, 3]]),
    "wrap": (lambda x: sl.index_select(x, [9, -9], -1, mode="wrap"), lambda x: x[..., [4, 1]]),
    "huge unsigned": (lambda x: sl.index_select(x, np.uint64([2**64 - 2]), -1, mode="wrap"), lambda x: x[..., [4]]),
    "byte-swapped indices": (lambda x: sl.index_select(x, np.array([2, 0], ">i4")), lambda x: x[[2, 0]]),
    "reversed indices": (lambda x: sl.index_select(x, np.arange(2)[::-1]), lambda x: x[[1, 0]]),
    "a tuple of arrays": (lambda x: sl.index_select(x, tuple(INDICES.numpy()), 1), lambda x: x[:, INDICES]),
    "take_along_axis broadcasts": (
        lambda x: sl.take_along_axis(x[:, :1], INDICES[None]),
        lambda x: x[:, :1].expand(3, 2, 5).gather(2, INDICES.expand(3, 2, 2) % 5),
    ),
    "flip": (lambda x: sl.flip(x, "cw", layout="cHw"), lambda x: x.flip(0, 2)),
    "take": (
        lambda x: sl.Detections(None, None, None, INDICES, None).take(x[:2]),
        lambda x: x[torch.arange(2)[:, None], INDICES] * (INDICES >= 0)[..., None],
    ),
}


def tensors():
    return [torch.from_numpy(array) for array in make_inputs()]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_tensors_give_the_answers_of_numpy_arrays(name, requires_grad):
    head, picks = tensors()
    result = CALLS[name](head.requires_grad_(requires_grad), picks)
    assert_same(result, CALLS[name](*make_inputs()), lambda tensor: tensor.detach().numpy())
    for tensor in arrays_in(result):
        assert tensor.requires_grad == (requires_grad and tensor.is_floating_point())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_gradients_equal_torchs(name):
    x = torch.randn(3, 4, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def gradients(function):
        result = function(x)
        weights = torch.arange(result.numel()).view(result.shape)
        (first,) = torch.autograd.grad((result**3 * weights).sum(), x, create_graph=True)
        return result, first, torch.autograd.grad(first.sum(), x)

    torch.testing.assert_close(*map(gradients, DIFFERENTIABLE[name]))


def test_empty_results_have_zero_gradients():
    x = torch.ones(2, 3, requires_grad=True)
    (sl.topk(x, 0).values.sum() + sl.index_select(x, []).sum()).backward()
    assert torch.equal(x.grad, torch.zeros(2, 3))


def test_gathers_from_an_empty_axis_have_an_empty_gradient():
    x = torch.ones(2, 0, 5, requires_grad=True)
    nothing_found = sl.detect(x[..., :4].detach(), x[..., 4:].detach(), max_detections=3)
    for result in nothing_found.take(x), sl.index_select(x, np.uint64([]), 1):
        assert torch.autograd.grad(result.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize("name", ["detect", "detr", "detection_output", "to_image"])
def test_backward_through_detection_raises(name):
    head, picks = tensors()
    boxes = arrays_in(CALLS[name](head.requires_grad_(), picks))[0]
    with pytest.raises(RuntimeError, match="has no gradient"):
        boxes.sum().backward()


def test_a_gradient_that_cannot_be_carried_is_refused():
    head = tensors()[0].requires_grad_()
    with pytest.raises(ValueError, match="flip: out cannot carry a gradient"):
        sl.flip(head, 0, out=torch.empty_like(head))
    with pytest.raises(TypeError, match="flip: out must be a plain"):
        sl.flip(head.detach(), 0, out=torch.empty_like(head, requires_grad=True))
    with pytest.raises(TypeError, match="detect: boxes must be a tensor"):
        sl.detect(head.detach().numpy()[..., :4], head[..., 4:])
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="topk: has no forward-mode"):
        sl.topk(torch.autograd.forward_ad.make_dual(head.detach(), torch.ones_like(head)), 2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_grad_mode_a_parameter_is_a_plain_tensor(mode):
    weight = torch.nn.Parameter(tensors()[0])
    with mode():
        out = torch.empty_like(weight)
        assert sl.flip(weight, 0, out=out) is out
        assert torch.equal(out, weight.flip(0))
        assert not sl.topk(weight, 2).values.requires_grad
    assert sl.topk(weight, 2).values.requires_grad


def test_changing_the_indices_before_backward_is_noticed():
    x, indices = torch.ones(3, requires_grad=True), torch.tensor([0, 1])
    picked = sl.index_select(x, indices)
    indices += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        picked.sum().backward()


def test_plans_and_tuning_carry_gradients():
    x = torch.tensor([1.0, 4.0, 2.0, 3.0], requires_grad=True)
    for plan in sl.plan(sl.topk, x, k=2), sl.tune(sl.topk, x, k=2):
        assert torch.autograd.grad(plan(x).values.sum(), x)[0].tolist() == [0, 1, 0, 1]


def test_a_lazily_negated_tensor_is_read_with_its_sign():
    negated = torch.tensor([1 + 1j, 1 + 2j]).conj().imag
    assert negated.is_neg()
    assert sl.topk(negated, 1).values.item() == -1


@pytest.mark.parametrize("options", [{"requires_grad": True}, {"dtype": torch.bfloat16}])
def test_a_list_of_tensors_that_numpy_cannot_read_is_refused_clearly(options):
    with pytest.raises(TypeError, match="argmax: x must be an array, or a list that makes one"):
        sl.argmax([torch.ones(2, **options)] * 2)


def freed():
    tensor = torch.ones(2, 3)
    tensor.untyped_storage().resize_(0)
    return tensor


ODD_TENSORS = {
    "sparse": (lambda: torch.eye(3).to_sparse(), "to_dense"),
    "compressed": (lambda: torch.eye(3).to_sparse_csr(), "to_dense"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), "nested"),
    "jagged": (lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged), "nested"),
    "meta": (lambda: torch.ones(2, 3, device="meta")[1:], "on meta"),
    "masked": (lambda: torch.masked.masked_tensor(torch.ones(3), torch.ones(3) > 0), "MaskedTensor"),
    "complex": (lambda: torch.ones(3, dtype=torch.complex64), "complex64"),
    "freed": (freed, "no storage"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ODD_TENSORS)
def test_odd_tensors_are_refused_clearly(name):
    make, hint = ODD_TENSORS[name]
    tensor = make()
    with pytest.raises(TypeError, match=f"argmax: x must .*{hint}"):
        sl.argmax(tensor)
    with pytest.raises(TypeError, match=f"index_select: x must .*{hint}"):
        sl.index_select(tensor, torch.tensor([0]))


@pytest.mark.filterwarnings("ignore")
def test_transforms_that_would_miss_the_kernel_are_refused():
    x = torch.ones(2, 3)
    sl.argmax(x)
    with pytest.raises(TypeError, match="vmap"):
        torch.vmap(sl.argmax)(x)
    with pytest.raises(TypeError, match=r"torch\.func"):
        torch.func.grad(lambda x: sl.flip(x, 0).sum())(x)
    with pytest.raises(TypeError, match=r"torch\.jit\.trace"):
        torch.jit._trace.trace(lambda x: sl.argmax(x), x)  # torch 2.16 dropped the public name, but not the tracer.
