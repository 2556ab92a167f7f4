import pytest

from nengo_dl.storage.atomic import replacing


def test_a_fault_leaves_the_earlier_file_and_no_other(tmp_path):
    path = tmp_path / "file"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as staged:
        staged.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_a_link_is_followed_and_permissions_are_kept(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as staged:
        staged.write_text("new")
    assert link.is_symlink()
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with replacing(tmp_path / "folder") as staged:
            staged.mkdir()
            (staged / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "second"]
