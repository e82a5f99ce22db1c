"""The cache of compiled kernels is only ever a help: whatever happens to it, calls give the right answer."""

import errno
import shutil
import struct
from pathlib import Path

import numba
import pytest

from nmsref.backends import disk_cache

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the JIT")

CONSTANT = 0x1122334455667788


def add(value):
    return value + CONSTANT


def calling(inner):
    return lambda value: inner(value)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return Path(disk_cache.jit_cached(numba.njit, add, None).stats.cache_path)


def outcome(variant=None):
    """Call the kernel as a new process would -> whether it was "loaded" or "compiled"."""
    kernel = disk_cache.jit_cached(numba.njit, add, variant)
    assert kernel(1) == CONSTANT + 1
    return "loaded" if kernel.stats.cache_hits else "compiled"


def test_kernels_compile_with_no_writable_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert [outcome(), outcome()] == ["compiled", "compiled"]


def test_a_kernel_that_closes_over_a_compiled_function_is_found_again():
    """The cuda backend's select kernels do."""
    hits = []
    for _ in range(2):
        kernel = disk_cache.jit_cached(numba.njit, calling(numba.njit(add)), None)
        assert kernel(1) == CONSTANT + 1
        hits.append(len(kernel.stats.cache_hits))
    assert hits == [0, 1]


DAMAGE = {
    "empty": lambda content: b"",
    "half": lambda content: content[: len(content) // 2],
    "one byte short": lambda content: content[:-1],
    "zeros": lambda content: bytes(len(content)),
    "reversed": lambda content: content[::-1],
    "machine code": lambda content: content.replace(struct.pack("q", CONSTANT), struct.pack("q", CONSTANT ^ 1)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    outcome()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path, content in before.items():
        path.write_bytes(DAMAGE[damage](content))
    if all(path.read_bytes() == content for path, content in before.items()):
        pytest.skip("this processor's code does not hold the constant in one piece")
    assert [outcome(), outcome()] == ["compiled", "loaded"]


def test_an_entry_in_the_place_of_another_is_not_used(folder):
    outcome("first"), outcome("second")
    shutil.copy(*folder.glob("*.nbc"))
    assert sorted([outcome("first"), outcome("second")]) == ["compiled", "loaded"]


def test_an_entry_that_cannot_be_read_is_replaced(folder):
    outcome()
    for path in list(folder.iterdir()):
        path.unlink()
        path.symlink_to(path)  # Not even root can read this.
    assert [outcome(), outcome()] == ["compiled", "loaded"]


def test_an_entry_that_can_be_neither_read_nor_replaced(folder):
    outcome()
    for path in list(folder.iterdir()):
        path.unlink()
        path.mkdir()
    assert outcome() == "compiled"


def test_a_full_disk(folder):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        while_full = [outcome(), outcome()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*while_full, outcome(), outcome()] == ["compiled", "compiled", "compiled", "loaded"]


def test_a_folder_that_turns_read_only_during_the_compile(monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, "Read-only file system")

    kernel = disk_cache.jit_cached(numba.njit, add, None)
    monkeypatch.setattr(numba.core.caching.tempfile, "TemporaryFile", refuse)  # Numba tries the folder with one.
    assert kernel(1) == CONSTANT + 1


OF_THE_FIRST_RELEASE = [
    "suppress.suppress_1a2b3c4d_5e6f7a8b-111.py311.nbi",
    "suppress.suppress_1a2b3c4d_5e6f7a8b-111.py311.1.nbc",
    "groups._renumber_1a2b3c4d_checked_5e6f7a8b-18.py313.12.nbc",
    "pipeline.detect_rows_1a2b3c4d_5e6f7a8b-30.py312.1.nbc.tmp.0123456789abcdef",
]
NOT_OURS = [
    "suppress.cpython-311.pyc",
    "theirs.function-7.py311.nbi",
    "theirs.function_1a2b3c4d-7.py311.1.nbc",
    "suppress.suppress_1a2b3c4d_5e6f7a8b-111.py311.nbi.backup",
]


def test_only_the_entries_of_old_sources_are_removed(monkeypatch, folder):
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "_SOURCES", "00000000")
        outcome()
    [old] = folder.iterdir()
    other_python = old.name.replace("00000000", disk_cache._SOURCES).replace(".py3", ".py4")
    for name in [*OF_THE_FIRST_RELEASE, *NOT_OURS, other_python]:
        (folder / name).touch()
    outcome()
    left = {path.name for path in folder.iterdir()}
    assert left.isdisjoint([old.name, *OF_THE_FIRST_RELEASE])
    assert left.issuperset([*NOT_OURS, other_python])


@pytest.mark.parametrize(("owner", "name", "value"), [(numba.config, "BOUNDSCHECK", 1), (numba, "__version__", "9.9")])
def test_other_settings_have_entries_of_their_own(monkeypatch, owner, name, value):
    outcomes = []
    for _ in range(2):
        outcomes.append(outcome())
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            outcomes.append(outcome())
    assert outcomes == ["compiled", "compiled", "loaded", "loaded"]
