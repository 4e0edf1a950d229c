"""Plans: validation without data, `describe()`, forced kernels, and the selector's reasons."""

import inspect
import json
import weakref

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of
from every_kernel import PROBLEMS
from processes import run_python

import shortlist as sl
from shortlist.ops.selection import BestK
from shortlist.planning import registry
from shortlist.planning.schedule import Refusal, Schedule

RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 40), np.float32)
CALLS = {
    sl.argmax: ([X], {"axis": 1, "index_dtype": np.int32}),
    sl.argmin: ([X], {"axis": (1, 0), "keepdims": True}),
    sl.topk: ([X], {"k": 3, "largest": False}),
    sl.index_select: ([X, np.array([4, -1, 0])], {"mode": "wrap"}),
    sl.take_along_axis: ([X, RNG.integers(0, 40, (6, 2))], {}),
    sl.flip: ([X], {"axis": -1}),
}
every_operator = pytest.mark.parametrize("op", CALLS, ids=lambda op: op.__name__)


def spec_of(array, device):
    return sl.Spec(array.shape, array.dtype, device.device)


def plan_of(op, device, **more):
    inputs, options = CALLS[op]
    return sl.plan(op, *(spec_of(array, device) for array in inputs), **options, **more)


@every_operator
def test_a_plan_from_specs_states_its_outputs_and_runs_on_any_such_arrays(device, op):
    (x, *others), options = CALLS[op]
    plan = plan_of(op, device)
    for data in (x, -x):
        expected = expected_of(op, data, *others, **options)
        assert plan.outputs == tuple(spec_of(part, device) for part in (expected if op is sl.topk else [expected]))
        assert_same_bits(device.fetch(plan(*map(device.put, [data, *others]))), expected)


def test_planning_needs_no_data_memory_compiler_or_device(tmp_path):
    script = """
        for device in ("cpu", "cuda:0", "opencl:0"):
            x, picks = sl.Spec((1 << 14, 1 << 20), "bfloat16", device), sl.Spec((5,), "int32", device)
            for op, *args in [(sl.argmax, 1), (sl.topk, 50), (sl.index_select, picks), (sl.flip, 1)]:
                sl.plan(op, x, *args).describe()
        print("numba" in sys.modules, "torch" in sys.modules)
    """
    assert run_python(script, SHORTLIST_CACHE_DIR=tmp_path) == ["False", "False"]
    assert not list(tmp_path.iterdir())


def test_a_plan_takes_its_arrays_by_name(device):
    (x, indices), options = CALLS[sl.index_select]
    plan, expected = plan_of(sl.index_select, device), expected_of(sl.index_select, x, indices, **options)
    assert_same_bits(device.get(plan(device.put(x), indices=device.put(indices))), expected)
    assert_same_bits(device.get(plan(indices=device.put(indices), x=device.put(x))), expected)


def test_a_plan_for_a_view_has_its_strides(device):
    plan = sl.plan(sl.argmax, sl.Spec((40, 6), "float32", device.device, strides=(1, 40)), axis=0)
    assert_same_bits(device.get(plan(device.put(X.T))), X.argmax(1))
    with pytest.raises(ValueError, match=r"this plan needs x to be .*strides=\(1, 40\)"):
        plan(device.put(X.T.copy()))


@every_operator
def test_a_plan_accepts_any_alignment(device, op):
    (x, *others), options = CALLS[op]
    plan = plan_of(op, device)
    for shift in (0, 1, 2):
        shifted = np.append(np.zeros(shift, x.dtype), x)[shift:].reshape(x.shape)
        assert_same_bits(
            device.fetch(plan(*map(device.put, [shifted, *others]))), expected_of(op, x, *others, **options)
        )


@every_operator
def test_a_plan_refuses_arrays_that_do_not_match_even_after_one_that_did(device, op):
    (x, *others), _ = CALLS[op]
    plan, others = plan_of(op, device), [device.put(array) for array in others]
    plan(device.put(x), *others)
    mismatches = [(x[:5], ValueError), (x[None], ValueError), (x.T.copy().T, ValueError), (x.view(np.int32), TypeError)]
    for wrong, error in mismatches:
        with pytest.raises(error, match=f"{op.__name__}: this plan needs x to be Spec"):
            plan(device.put(wrong), *others)
    for arrays in ([], [device.put(x), *others, device.put(x)], [None, *others]):
        with pytest.raises(TypeError, match=f"{op.__name__}: "):
            plan(*arrays)


def test_a_plan_refuses_other_indices_options_and_devices():
    plan = sl.plan(sl.index_select, X, np.array([1, 2]))
    with pytest.raises(ValueError, match="this plan needs indices"):
        plan(X, np.array([1, 2, 3]))
    with pytest.raises(TypeError, match="this plan takes the arrays"):
        plan(X, np.array([1, 2]), axis=1)
    with pytest.raises(IndexError, match="got 6;"):
        plan(X, np.array([1, 6]))
    with pytest.raises(ValueError, match=r"this plan needs x to be .*cuda:0.* got .*cpu"):
        sl.plan(sl.argmax, sl.Spec(X.shape, X.dtype, "cuda:0"))(X)


def test_a_plan_and_the_plan_cache_keep_no_array_alive():
    x, out = X.copy(), np.empty(6, np.int64)
    plan = sl.plan(sl.argmax, x, 1)
    plan(x, out=out), sl.argmax(x, 1, out=out)
    references = weakref.ref(x), weakref.ref(out)
    del x, out
    assert [reference() for reference in references] == [None, None]


def test_misuse_of_plan_and_spec_is_explained():
    with pytest.raises(TypeError, match="plan: op must be an operator"):
        sl.plan(np.argmax, X)
    with pytest.raises(TypeError, match="plan: out belongs to the call"):
        sl.plan(sl.argmax, X, out=np.empty((), np.int64))
    with pytest.raises(TypeError, match="argmax: a Spec has no data"):
        sl.argmax(sl.Spec((3,), "float32"))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("shape", (2, -1), ValueError),
        ("shape", (2.0, 3), TypeError),
        ("shape", 6, TypeError),
        ("shape", (2, True), TypeError),
        ("dtype", "complex64", TypeError),
        ("dtype", np.integer, TypeError),
        ("device", "cuda:00", ValueError),
        ("device", "tpu", ValueError),
        ("device", "cuda:-1", ValueError),
        ("strides", (1,), ValueError),
        ("strides", (3.0, 1), TypeError),
    ],
)
def test_a_bad_spec_is_refused(name, value, error):
    with pytest.raises(error, match=f"Spec: {name} must"):
        sl.Spec(**{"shape": (2, 3), "dtype": "float32", name: value})


def test_specs_of_the_same_memory_are_equal():
    assert sl.Spec([2, 1, 3], np.float32, "cuda", (3, 99, 1)) == sl.Spec((2, 1, 3), "float32", "cuda:0")
    assert sl.Spec((2,), "float32", "cpu:0") == sl.Spec((2,), "float32")  # As torch.device("cpu", 0) prints.
    assert sl.Spec((2, 3), "float32", strides=(1, 2)) != sl.Spec((2, 3), "float32")


@every_operator
def test_describe_is_json_with_every_attribute_and_every_kernel(device, op):
    plan = plan_of(op, device)
    described = plan.describe()
    assert json.loads(json.dumps(described, allow_nan=False)) == described
    assert described["operator"] == op.__name__
    assert described["attributes"].keys() == inspect.signature(op).parameters.keys() - {"out"}
    assert [tuple(entry["shape"]) for entry in described["inputs"]] == [array.shape for array in CALLS[op][0]]
    assert [(tuple(entry["shape"]), entry["dtype"]) for entry in described["outputs"]] == [
        (spec.shape, spec.dtype) for spec in plan.outputs
    ]
    assert described["kernel"]["name"] == plan.kernel
    assert described["kernel"]["launches"]
    for launch in described["kernel"]["launches"]:
        assert launch["constants"] and launch["groups"] >= 1 and launch["group_size"] >= 1
        assert launch["function"] in plan.source()
    registered = [kernel.name for kernel in registry.kernels_for(PROBLEMS[op], device.device)]
    assert sorted([plan.kernel, *described["other_kernels"]]) == sorted(registered)
    assert all(verdict.startswith(("declined: ", "lost: ")) for verdict in described["other_kernels"].values())


def test_describe_gives_attributes_as_they_were_passed_or_defaulted():
    attributes = sl.plan(sl.topk, X, np.int64(3), ("b", "f"), layout="bf", index_dtype=np.int32).describe()[
        "attributes"
    ]
    del attributes["x"]
    expected = {"k": 3, "axis": ["b", "f"], "largest": True, "sorted": True, "index_dtype": "int32", "layout": "bf"}
    assert attributes == expected


@pytest.mark.parametrize(("name", "keyword"), [("cuda:0", "__global__"), ("opencl:0", "__kernel")])
def test_a_gpu_plan_shows_its_source_without_the_device(name, keyword):
    assert keyword in sl.plan(sl.topk, sl.Spec((64, 1000), "float16", name), k=5).source()


def test_an_empty_plan_has_no_kernel(device):
    plan = sl.plan(sl.topk, spec_of(X, device), k=0)
    assert (plan.kernel, plan.describe()["kernel"]["launches"], plan.source()) == ("none", [], "")
    assert device.fetch(plan(device.put(X))).indices.shape == (6, 0)


@every_operator
def test_a_forced_kernel_is_used_or_gives_the_reason_that_describe_gave(device, op):
    for name, verdict in plan_of(op, device).describe()["other_kernels"].items():
        if verdict.startswith("lost: "):
            chosen = plan_of(op, device, kernel=name).describe()["kernel"]
            assert (chosen["name"], chosen["chosen_by"]) == (name, "forced")
        else:
            with pytest.raises(ValueError, match="no kernel fits") as refusal:
                plan_of(op, device, kernel=name)
            assert f"{name}: {verdict.removeprefix('declined: ')}" in str(refusal.value)
    with pytest.raises(
        ValueError, match=f"{op.__name__}: kernel must be one of .*{plan_of(op, device).kernel}.*'fast'"
    ):
        plan_of(op, device, kernel="fast")


@pytest.fixture
def offer(monkeypatch):
    """Plans a top-k on the CPU with only these kernels, each of which gives the outcome that is named."""

    def plan_with(**outcomes):
        kernels = [registry.Kernel(name, lambda *_, given=outcome: given, {}) for name, outcome in outcomes.items()]
        registry.kernels_for(BestK, "cpu")  # The real ones register first, and elsewhere.
        monkeypatch.setitem(registry._KERNELS, (BestK, "cpu"), kernels)
        return sl.plan(sl.topk, sl.Spec((3, 7), "int8"), k=2)

    return plan_with


def test_when_no_kernel_fits_the_error_says_why_each_declined(offer):
    with pytest.raises(ValueError, match=r"topk: no kernel fits on cpu:\s+small: k is too large\s+wide: too narrow"):
        offer(small=Refusal("k is too large"), wide=Refusal("too narrow"))


def test_the_first_kernel_without_a_drawback_is_chosen(offer):
    plan = offer(a=Refusal("no room"), b=Schedule([], drawback="idle lanes"), c=Schedule([]), d=Schedule([]))
    assert plan.kernel == "c"
    verdicts = {"a": "declined: no room", "b": "lost: idle lanes", "d": "lost: c comes first"}
    assert plan.describe()["other_kernels"] == verdicts


def test_the_kernel_of_lowest_cost_is_chosen_unless_it_has_a_drawback(offer):
    a, b, c, d = (Schedule([], cost=cost) for cost in (1, 6, 2, 3))
    plan = offer(a=a._replace(drawback="idle lanes"), b=b, c=c, d=d, e=a._replace(drawback="idle lanes"))
    assert plan.kernel == "c"
    assert plan.describe()["other_kernels"]["d"] == "lost: it is estimated to take 1.50 times as long as c"


def test_a_kernel_with_a_drawback_is_better_than_none(offer):
    assert offer(a=Schedule([], drawback="idle lanes"), b=Refusal("no room")).kernel == "a"
