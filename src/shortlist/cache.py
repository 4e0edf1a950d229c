"""The disk cache for compiled kernels and tuning results. It is disposable: no fault in it ever fails a call."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


# Besides a family's own folder, this is all that its kernels can call or take constants from.
_SHARED_FOLDERS = ("language", "rules", "routines", "ops")
_SHARED_SOURCES = ("dtypes.py", "spec.py", "threads.py", "planning/schedule.py")


@functools.cache
def source_digest(family: str) -> str:
    """A hash of the "cpu" or "gpu" kernels, so that an edit to one, or to anything it calls, misses the cache."""
    package = Path(__file__).parent
    patterns = *(f"{folder}/**/*.py" for folder in (family, *_SHARED_FOLDERS)), *_SHARED_SOURCES
    paths = [path for pattern in patterns for path in sorted(package.glob(pattern))]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def _path(section: str, key: str) -> Path:
    folder = os.environ.get("SHORTLIST_CACHE_DIR") or platformdirs.user_cache_dir("shortlist")
    return Path(folder, section, hashlib.sha256(key.encode()).hexdigest())


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(section: str, key: str) -> bytes | None:
    """What was written under `key`, or None if it is missing or damaged."""
    try:
        stored = _path(section, key).read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    return content if stored[:_DIGEST_BYTES] == _checksum(key, content) else None


def write(section: str, key: str, content: bytes) -> None:
    """Store `content` by an atomic rename, so that other processes see all of it or none."""
    path = _path(section, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            draft = Path(staging, "draft")
            draft.write_bytes(_checksum(key, content) + content)
            draft.replace(path)


def fetch(section: str, key: str, build: Callable[[], bytes]) -> bytes:
    """The cached bytes for `key`, built and stored first if there are none."""
    content = read(section, key)
    if content is None:
        content = build()
        write(section, key, content)
    return content
