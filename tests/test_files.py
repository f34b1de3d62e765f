import errno
import os
import stat
from pathlib import Path

import pytest

import eivppl as ev
from eivppl.errors import InputError
from eivppl.files import atomic_path, check_writable


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own(tmp_path):
    (tmp_path / "plain").write_text("")
    with atomic_path(tmp_path / "out.html") as temporary:
        assert temporary.suffix == ".html"
        temporary.write_text("first")
    assert mode(tmp_path / "out.html") == mode(tmp_path / "plain")
    (tmp_path / "out.html").chmod(0o640)
    with atomic_path(tmp_path / "out.html") as temporary:
        temporary.write_text("second")
    assert (tmp_path / "out.html").read_text() == "second"
    assert mode(tmp_path / "out.html") == 0o640


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)],
)
def test_a_failure_keeps_the_earlier_result_and_leaves_nothing(tmp_path, fault, seen):
    path = tmp_path / "out.csv"
    path.write_text("earlier")

    def write():
        with atomic_path(path) as temporary:
            temporary.write_text("half")
            raise fault

    with pytest.raises(seen):
        write()
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with atomic_path(tmp_path / "link") as temporary:
        temporary.write_text("text")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "text"


def test_checking_changes_nothing(tmp_path):
    check_writable(tmp_path / "new")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "is a folder"),
        ("new/", "is a folder"),
        ("absent/out", "no folder"),
        ("pipe", "device or a pipe"),
        ("n" * 300, "too long"),
        ("a\0b", "name of a file"),
    ],
)
def test_unusable_paths_are_refused(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=cause):
        check_writable(f"{tmp_path}/{name}")


def test_an_unwritable_folder_is_refused(tmp_path, monkeypatch):
    def denied(*arguments, **options):  # Permissions do not bind root, who runs many containers.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "touch", denied)
    with pytest.raises(InputError, match="Permission denied"):
        check_writable(tmp_path / "out")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "data.csv").write_text("x,y\n1,3.1\n2,4.8\n3,7.2\n4,8.9\n")
    fit = ev.fit("y ~ a + b*x", "~/data.csv", sx=0.1, sy=0.2, method="odr")
    fit.save("~/fit.nc")
    assert (tmp_path / "fit.nc").exists()
    assert ev.load("~/fit.nc").estimates == fit.estimates
