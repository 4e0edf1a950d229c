"""The disk cache is never stale, and no fault in it fails a call."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import PACKAGE, output_of, run_python, start_python

from shortlist import cache

# Prints the answer, and whether anything had to be compiled.
ARGMAX = "print(sl.argmax(np.float32([2, 3, 1])), 'numba' in sys.modules)"
COMPILED, LOADED = ["1", "True"], ["1", "False"]


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def copy_of_the_package(folder):
    return shutil.copytree(PACKAGE, folder / "shortlist", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture(scope="module")
def cold_start(tmp_path_factory):
    """A cache that three processes filled at once, and what each printed."""
    folder = tmp_path_factory.mktemp("cache")
    processes = [start_python(ARGMAX, SHORTLIST_CACHE_DIR=folder) for _ in range(3)]
    return folder, [output_of(process) for process in processes]


@pytest.fixture
def warm(cold_start, tmp_path):
    return shutil.copytree(cold_start[0], tmp_path / "cache")


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("SHORTLIST_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_processes_that_start_cold_together_leave_a_cache_that_works(cold_start):
    folder, outputs = cold_start
    assert [answer for answer, _ in outputs] == ["1"] * 3
    assert COMPILED in outputs
    assert all(entry.parent.parent == folder for entry in entries(folder)), "a draft was left behind"
    assert run_python(ARGMAX, SHORTLIST_CACHE_DIR=folder) == LOADED


def test_an_edit_to_a_rule_that_a_kernel_calls_takes_effect(warm, tmp_path):
    package = copy_of_the_package(tmp_path)
    assert run_python(ARGMAX, package=package, SHORTLIST_CACHE_DIR=warm) == LOADED
    with (package / "rules" / "order.py").open("a") as source:
        source.write("\n_before = order_key\n@rule\ndef order_key(bits, order):\n    return ~_before(bits, order)\n")
    assert run_python(ARGMAX, package=package, SHORTLIST_CACHE_DIR=warm) == ["2", "True"]
    assert run_python(ARGMAX, SHORTLIST_CACHE_DIR=warm) == LOADED


@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_an_edit_to_any_source_of_a_kernel_changes_the_key(family, tmp_path, monkeypatch):
    package = copy_of_the_package(tmp_path)
    monkeypatch.setattr(cache, "__file__", str(package / "cache.py"))
    digests = {cache.source_digest.__wrapped__(family)}
    sources = [path for name in (family, "language", "rules", "routines") for path in (package / name).rglob("*.py")]
    for path in sources:
        path.write_text(path.read_text() + "#")
        digests.add(cache.source_digest.__wrapped__(family))
    assert len(digests) == len(sources) + 1 > 10


def test_damaged_machine_code_is_never_run_and_is_replaced(warm):
    for entry in entries(warm):
        stored = entry.read_bytes()
        entry.write_bytes(stored[:200] + bytes(len(stored) - 200))
    assert run_python(ARGMAX, SHORTLIST_CACHE_DIR=warm) == COMPILED
    assert run_python(ARGMAX, SHORTLIST_CACHE_DIR=warm) == LOADED


def test_a_call_works_where_no_cache_can_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(ARGMAX, SHORTLIST_CACHE_DIR=tmp_path / "file" / "cache") == COMPILED


def test_an_entry_is_built_once_and_kept_apart_from_others(empty):
    assert cache.fetch("cpu", "a", lambda: b"first") == b"first"
    assert cache.fetch("cpu", "a", lambda: b"second") == b"first"
    assert [cache.read("cpu", "b"), cache.read("tuning", "a")] == [None, None]


def test_an_entry_cut_short_or_altered_at_any_byte_is_a_miss(empty):
    cache.write("cpu", "key", b"content")
    (entry,) = entries(empty)
    stored = entry.read_bytes()
    for at in range(len(stored)):
        for damaged in (stored[:at], stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]):
            entry.write_bytes(damaged)
            assert cache.read("cpu", "key") is None


def test_an_entry_under_the_name_of_another_is_a_miss(empty):
    cache.write("cpu", "a", b"for a")
    cache.write("cpu", "b", b"for b")
    first, second = entries(empty)
    first.write_bytes(second.read_bytes())
    assert {cache.read("cpu", "a"), cache.read("cpu", "b")} in ({None, b"for a"}, {None, b"for b"})


def test_a_folder_in_the_place_of_an_entry_is_a_miss(empty):
    cache.write("cpu", "key", b"content")
    (entry,) = entries(empty)
    entry.unlink()
    entry.mkdir()
    assert cache.fetch("cpu", "key", lambda: b"rebuilt") == b"rebuilt"


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to a read-only folder")
def test_a_read_only_cache_serves_what_it_has(empty):
    cache.write("cpu", "old", b"kept")
    (empty / "cpu").chmod(0o555)
    assert [cache.fetch("cpu", key, lambda: b"built") for key in ("old", "new")] == [b"kept", b"built"]
    assert len(entries(empty)) == 1


def test_a_write_that_runs_out_of_room_leaves_the_old_entry_and_no_litter(empty):
    cache.write("cpu", "old", b"kept")
    script = f"""
        import resource, signal
        from shortlist import cache
        signal.signal({signal.SIGXFSZ}, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        cache.write("cpu", "old", bytes(5000))
        print(len(cache.fetch("cpu", "new", lambda: bytes(5000))))
    """
    assert run_python(script) == ["5000"]
    assert cache.read("cpu", "old") == b"kept"
    assert len(list((empty / "cpu").iterdir())) == 1


def test_a_reader_sees_all_of_a_write_or_none_of_it(empty):
    versions = [bytes([number]) * 200_000 for number in range(4)]
    cache.write("cpu", "key", versions[0])

    def write_and_read(version):
        cache.write("cpu", "key", version)
        return cache.read("cpu", "key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, versions * 50)) <= set(versions)
