import errno
import tempfile
from pathlib import Path

import pytest

from streamtree._errors import InputError
from streamtree._files import atomic_folder, atomic_path, check_folder_is_free
from streamtree.cli.results import check_out

ABANDONED = f".out.{'0a' * 16}.part"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_folder_that_exists_is_filled_and_stays_itself(tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    monkeypatch.chdir(tmp_path)
    before = tmp_path.stat()
    for text in "old", "new":
        with atomic_folder(Path(), overwrite=text == "new") as scratch:
            (scratch / "a").write_text(text)
    assert (names_in(Path()), Path("a").read_text()) == (["a"], "new")
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "out").touch(0o600)
    with atomic_path(tmp_path / "out") as scratch:
        scratch.write_text("new")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_a_place_that_cannot_be_written_to_is_refused_at_once(tmp_path, monkeypatch):
    def refuse(dir):  # a mode would not stop root
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(InputError, match=r"cannot write results to .*deep: Permission denied"):
        check_folder_is_free(tmp_path / "new" / "deep", overwrite=False)


@pytest.mark.parametrize(("name", "make"), [("notes.txt", Path.touch), ("mine.parquet", Path.mkdir)])
def test_what_is_no_result_is_refused_before_the_run(tmp_path, name, make):
    (tmp_path / "report.html").touch()
    check_out(tmp_path, overwrite=True)
    make(tmp_path / name)
    with pytest.raises(InputError, match=name):
        check_out(tmp_path, overwrite=True)


@pytest.mark.parametrize("atomic", [atomic_path, lambda path: atomic_folder(path, overwrite=False)])
def test_a_failed_write_names_its_path_and_leaves_nothing(tmp_path, atomic):
    with pytest.raises(OSError, match=r"cannot write .*out: No space") as caught, atomic(tmp_path / "out"):
        raise OSError(errno.ENOSPC, "full")
    assert (caught.value.errno, names_in(tmp_path)) == (errno.ENOSPC, [])


def test_what_a_killed_writer_left_is_cleared_and_a_live_writers_is_not(tmp_path):
    (tmp_path / ABANDONED).touch()
    with atomic_path(tmp_path / "out") as first:
        first.write_text("first")
        with atomic_path(tmp_path / "out") as second:
            second.write_text("second")
    assert (names_in(tmp_path), (tmp_path / "out").read_text()) == (["out"], "first")


def test_a_killed_writer_does_not_block_a_folder(tmp_path):
    for place in tmp_path, tmp_path / "out":
        (place / ABANDONED).mkdir(parents=True)
    with atomic_folder(tmp_path / "out", overwrite=False) as scratch:
        (scratch / "a").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "a"]
