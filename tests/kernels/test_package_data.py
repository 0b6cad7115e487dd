from actioncodec2.kernels import project_files


def test_new_subpackages_and_their_data_travel_and_leftovers_do_not(tmp_path, monkeypatch):
    wanted = {"new/__init__.py", "new/deep/page.html", "new/style.css", "py.typed"}
    leftovers = {"new/__pycache__/a.pyc", "kernels/built.so", "new/a.py.orig", "new/._page.html"}
    for name in wanted | leftovers:
        (tmp_path / "runtime" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "runtime" / name).touch()
    monkeypatch.setattr(project_files, "PACKAGE", tmp_path / "runtime")
    assert set(map(project_files.installed_name, project_files.code_files())) == wanted
