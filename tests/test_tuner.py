"""The tuner and what it remembers. The clock is replaced wherever a test depends on who wins."""

import io
import shutil

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of
from processes import run_python

import shortlist as sl
from shortlist import cache
from shortlist.planning import dispatch, registry, tuner

# Several kernels, and several variants of them, fit this.
X = np.random.default_rng(0).standard_normal((300, 70), np.float32)
OPTIONS = {"k": 20, "axis": 0}


def forget_in_memory():
    registry._tuned_here.clear()
    registry._tuned_before.cache_clear()
    dispatch.forget_runners()


@pytest.fixture(autouse=True)
def tuning_folder(tmp_path, monkeypatch):
    """Tuning results go to a private cache, while compiled kernels still come from the shared one."""
    shared_path = cache._path

    def path(section, key):
        shared = shared_path(section, key)
        return tmp_path / section / shared.name if section == "tuning" else shared

    monkeypatch.setattr(cache, "_path", path)
    forget_in_memory()
    yield tmp_path / "tuning"
    forget_in_memory()


@pytest.fixture
def let_win(monkeypatch):
    def rig(position, seconds=0.5):
        def timings(calls, library, delay):
            return [seconds if at == position % len(calls) else 1.0 for at in range(len(calls))]

        monkeypatch.setattr(tuner, "median_seconds", timings)

    rig(-1)
    return rig


def choice_of(plan):
    kernel = plan.describe()["kernel"]
    return kernel["chosen_by"], kernel["name"], kernel["settings"]


def current_choice(x=X):
    return choice_of(sl.plan(sl.topk, x, **OPTIONS))


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        (sl.argmax, [X], {"axis": 0}),
        (sl.topk, [X], OPTIONS),
        (sl.index_select, [X, np.array([5, -1])], {}),
        (sl.take_along_axis, [X, np.array([[5, -1]])], {}),
        (sl.flip, [X], {"axis": 1}),
    ],
    ids=["argmax", "topk", "index_select", "take_along_axis", "flip"],
)
def test_tuning_with_the_real_clock_changes_no_result(device, tuning_folder, op, inputs, options):
    if device.compiles_slowly and op is not sl.argmax:
        pytest.skip("an emulated GPU compiles too slowly for every variant of every kernel")
    arrays, expected = [device.put(array) for array in inputs], expected_of(op, *inputs, **options)
    plan = sl.tune(op, *arrays, **options)
    assert choice_of(plan)[0] == "tuned"
    assert len(list(tuning_folder.iterdir())) == 1
    assert_same_bits(device.fetch(plan(*arrays)), expected)
    assert_same_bits(device.fetch(op(*arrays, **options)), expected)


def test_whichever_candidate_is_fastest_wins_and_gives_the_same_result(let_win):
    winners = []
    for position in range(8):
        let_win(position)
        shutil.rmtree(cache._path("tuning", "").parent, ignore_errors=True)
        forget_in_memory()
        plan = sl.tune(sl.topk, X, **OPTIONS)
        assert_same_bits(plan(X), expected_of(sl.topk, X, **OPTIONS))
        assert current_choice() == choice_of(plan)
        winners.append(choice_of(plan))
    assert {name for _, name, _ in winners} == {"rows", "columns"}
    assert any(settings for _, _, settings in winners)


def test_a_win_within_the_noise_does_not_displace_the_untuned_choice(let_win):
    untuned = current_choice()
    let_win(-1, seconds=0.99)
    assert choice_of(sl.tune(sl.topk, X, **OPTIONS))[1:] == untuned[1:]


def test_timing_finds_the_cheapest_call(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(tuner.time, "perf_counter", lambda: now[0])

    def taking(seconds):
        return lambda: now.__setitem__(0, now[0] + seconds)

    class Idle:
        def synchronize(self):
            pass

    costs = [0.002, 0.001, 0.5]
    assert tuner.median_seconds([taking(cost) for cost in costs], Idle()) == pytest.approx(costs)


def test_eager_calls_switch_to_the_winner(let_win, monkeypatch):
    sl.topk(X, **OPTIONS)
    winner = sl.tune(sl.topk, X, **OPTIONS).kernel
    chosen = []
    monkeypatch.setattr(dispatch, "choose", lambda *args: chosen.append(registry.choose(*args)) or chosen[-1])
    sl.topk(X, **OPTIONS)
    assert [(choice.basis, choice.kernel) for choice in chosen] == [("tuned", winner)]


def test_a_result_serves_like_problems_on_that_device_only(let_win, set_threads):
    set_threads(2)
    tuned = choice_of(sl.tune(sl.topk, X, **OPTIONS))
    assert current_choice(X[:290]) == tuned
    for other in (X[:20], X.astype(np.float64), sl.Spec(X.shape, X.dtype, "cuda:0")):
        assert current_choice(other)[0] == "rule"
    assert choice_of(sl.plan(sl.topk, X, **OPTIONS, kernel="columns")) == ("forced", "columns", {})
    set_threads(3)
    assert current_choice()[0] == "rule"


def test_a_winner_that_declines_a_like_problem_gives_way(let_win):
    let_win(1)  # The first setting of `columns`, after the rule's own choice.
    assert sl.tune(sl.topk, X, k=256, axis=0).kernel == "columns"
    plan = sl.plan(sl.topk, X, k=257, axis=0)
    assert choice_of(plan) == ("rule", "rows", {})


def test_a_later_process_uses_the_winner(let_win, tuning_folder, set_threads):
    set_threads(2)
    winner = sl.tune(sl.topk, X, **OPTIONS).kernel
    script = f"""
        kernel = sl.plan(sl.topk, sl.Spec({X.shape}, "float32"), **{OPTIONS}).describe()["kernel"]
        print(kernel["chosen_by"], kernel["name"])
    """
    assert run_python(script, SHORTLIST_CACHE_DIR=tuning_folder.parent, SHORTLIST_NUM_THREADS=2) == ["tuned", winner]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda stored: stored[:-3], lambda stored: stored[:-4] + b"9}]"])
def test_a_damaged_result_is_ignored_and_can_be_replaced(let_win, tuning_folder, damage):
    sl.tune(sl.topk, X, **OPTIONS)
    (entry,) = tuning_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    forget_in_memory()
    assert current_choice()[0] == "rule"
    assert choice_of(sl.tune(sl.topk, X, **OPTIONS))[0] == "tuned"


def test_a_result_for_other_kernels_is_ignored(let_win, monkeypatch):
    sl.tune(sl.topk, X, **OPTIONS)
    monkeypatch.setattr(cache, "source_digest", lambda family: "after an upgrade")
    assert current_choice()[0] == "rule"


def test_a_cache_that_cannot_be_written_still_leaves_this_process_with_the_winner(let_win, tuning_folder):
    untuned = current_choice()
    tuning_folder.write_text("a file where the folder should be")
    plan = sl.tune(sl.topk, X, **OPTIONS)
    assert_same_bits(plan(X), expected_of(sl.topk, X, **OPTIONS))
    assert choice_of(plan)[1:] != untuned[1:]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_on_a_terminal(let_win, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    sl.tune(sl.topk, X, **OPTIONS)
    assert ("tuning topk" in screen.getvalue()) == is_terminal


def test_tuning_needs_valid_arguments_and_data(tuning_folder):
    with pytest.raises(TypeError, match="tune: needs arrays"):
        sl.tune(sl.topk, sl.Spec((9,), "float32"), k=2)
    with pytest.raises(ValueError, match="topk: k must be"):
        sl.tune(sl.topk, X, k=71)
    with pytest.raises(IndexError, match="got 300;"):
        sl.tune(sl.index_select, X, np.array([300]))
    assert sl.tune(sl.topk, X, k=0).kernel == "none"
    assert not tuning_folder.exists()
