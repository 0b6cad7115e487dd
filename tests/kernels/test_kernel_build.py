"""The build cache, on a tiny module: a real build takes many seconds (see test_remote_code.py)."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from actioncodec2.errors import ActionCodec2Error
from actioncodec2.kernels import compiler, load_native, project_files

REAL_COMPILER = shutil.which("c++")
pytestmark = pytest.mark.skipif(REAL_COMPILER is None, reason="needs a C++ compiler")

BINDINGS = """
#include <Python.h>
#include "answer.hpp"
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny"};
PyMODINIT_FUNC INIT(ACTIONCODEC2_MODULE)() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", ANSWER + EXTRA);
  return module;
}
"""
HEADER = "#define ANSWER {}\n#ifndef EXTRA\n#define EXTRA 0\n#endif\n"
PROBE = """
import json, warnings
from runtime.kernels import load_native
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    module = [load_native("auto") for _ in range(3)][-1]
try:
    error = load_native("native") and None
except ValueError as refusal:
    error = str(refusal)
print(json.dumps({"answer": module and module.answer, "file": module and module.__file__,
                  "warnings": [str(w.message) for w in caught], "error": error}))
"""


class Project:
    """The real loader and setup.py around tiny kernels, with a compiler that counts its builds."""

    def __init__(self, root):
        self.root, self.cache = root, root / "cache"
        skip = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(project_files.PACKAGE / "kernels", root / "runtime/kernels", ignore=skip)
        shutil.copy(project_files.PACKAGE / "errors.py", root / "runtime")
        (root / "runtime/__init__.py").touch()
        for name in ("setup.py", "pyproject.toml", "LICENSE"):
            shutil.copy(project_files.project_root() / name, root)
        (root / "actioncodec2_kernels").mkdir()
        (root / "actioncodec2_kernels/bindings.cpp").write_text(BINDINGS)
        self.set_answer(42)
        (root / "tmp").mkdir()
        (root / "builds").touch()
        (root / "cxx").write_text(
            f'#!/bin/sh\n[ "$1" = --version ] || echo "$@" >> "{root}/builds"\n'
            f'exec {REAL_COMPILER} "$@"\n'
        )
        (root / "cxx").chmod(0o755)

    @property
    def builds(self):
        return (self.root / "builds").read_text().splitlines()

    def set_answer(self, answer):
        (self.root / "actioncodec2_kernels/answer.hpp").write_text(HEADER.format(answer))

    def start(self, *arguments, **variables):
        environment = {
            **os.environ,
            "CXX": f'"{self.root}/cxx"',
            "ACTIONCODEC2_CACHE": str(self.cache),
            "ACTIONCODEC2_CXXFLAGS": "",
            "TMPDIR": str(self.root / "tmp"),
            **variables,
        }
        return subprocess.Popen(
            [sys.executable, *arguments], cwd=self.root, env=environment, stdout=subprocess.PIPE
        )

    def run(self, *arguments, **variables):
        return finish(self.start(*arguments, **variables))

    def probe(self, prelude="", **variables):
        return json.loads(self.run("-c", prelude + PROBE, **variables))

    def install_in_place(self, **variables):
        self.run("setup.py", "--quiet", "build_ext", "--inplace", **variables)
        return list(self.root.glob("runtime/kernels/*.so"))


def finish(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0
    return output


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a project")


def test_numpy_needs_no_module():
    assert load_native("numpy") is None


@pytest.mark.parametrize("backend", ["cuda", "Native", None, ["auto"]])
def test_an_unknown_backend_lists_the_choices(backend):
    with pytest.raises(ActionCodec2Error, match="'auto', 'native', 'numpy'"):
        load_native(backend)


def test_eight_cold_processes_make_one_build(project):
    processes = [project.start("-c", PROBE) for _ in range(8)]
    results = [json.loads(finish(process)) for process in processes]
    assert [(result["answer"], result["warnings"]) for result in results] == [(42, [])] * 8
    (command,) = project.builds
    assert "-ffp-contract=off" in command
    assert "-march" not in command


def test_sources_and_flags_are_part_of_the_key(project):
    assert project.probe()["answer"] == 42
    assert project.probe(ACTIONCODEC2_CXXFLAGS="-DEXTRA=100")["answer"] == 142
    assert project.probe()["answer"] == 42
    assert len(project.builds) == 2
    project.set_answer(43)
    assert project.probe()["answer"] == 43


def test_a_corrupt_module_is_rebuilt(project):
    module = Path(project.probe()["file"])
    module.write_bytes(module.read_bytes()[:2000])
    assert project.probe()["answer"] == 42
    assert project.probe()["answer"] == 42
    assert len(project.builds) == 2


def test_an_unwritable_home_uses_a_private_temporary_cache(project):
    # Permissions do not stop root, but nobody can make a folder inside a file.
    home = {"HOME": str(project.root / "LICENSE"), "ACTIONCODEC2_CACHE": "", "XDG_CACHE_HOME": ""}
    folder = Path(project.probe(**home)["file"]).parent
    assert folder == project.root / f"tmp/actioncodec2-{os.getuid()}"
    assert project.probe(**home)["answer"] == 42
    assert len(project.builds) == 1

    folder.chmod(0o777)
    result = project.probe(**home)
    assert result["answer"] == 42
    assert Path(result["file"]).parent != folder
    assert not Path(result["file"]).parent.exists()


@pytest.mark.parametrize(
    ("prelude", "variables", "reason"),
    [
        ("", {"CXX": "", "PATH": ""}, "no C++ compiler was found"),
        ("", {"CXX": "/no/such/compiler"}, "'/no/such/compiler' does not run"),
        ("", {"CXX": "true"}, "wrote no file"),
        ("", {"ACTIONCODEC2_CXXFLAGS": "-DEXTRA=undeclared_name"}, "undeclared_name"),
        ("", {"ACTIONCODEC2_CXXFLAGS": "'"}, "ACTIONCODEC2_CXXFLAGS cannot be split"),
        ("", {"ACTIONCODEC2_CXXFLAGS": "-c"}, "does not load"),
        ("import sys; sys.modules['pybind11'] = None", {}, "install pybind11"),
    ],
)
def test_auto_warns_once_and_native_raises(project, prelude, variables, reason):
    result = project.probe(prelude, **variables)
    assert result["answer"] is None
    (warning,) = result["warnings"]
    assert reason in warning
    assert reason in result["error"]


def test_a_prebuilt_module_needs_no_compiler_and_is_never_stale(project):
    (prebuilt,) = project.install_in_place()
    result = project.probe("import sys; sys.modules['pybind11'] = None", CXX="", PATH="")
    assert (result["answer"], result["file"], result["warnings"]) == (42, str(prebuilt), [])

    project.set_answer(43)
    assert project.probe(CXX="", PATH="")["answer"] is None
    assert project.probe()["answer"] == 43
    (rebuilt,) = project.install_in_place()
    assert rebuilt != prebuilt


def test_an_install_without_a_compiler_succeeds(project):
    assert project.install_in_place(CXX="/no/such/compiler") == []


def test_a_built_package_carries_its_module_and_its_sources(project):
    project.run("setup.py", "--quiet", "build", "--build-lib", "site")
    shutil.rmtree(project.root / "actioncodec2_kernels")
    shutil.rmtree(project.root / "runtime")
    (project.root / "site/actioncodec2").rename(project.root / "runtime")
    assert project.probe(CXX="", PATH="")["answer"] == 42
    assert project.probe(ACTIONCODEC2_CXXFLAGS="-DEXTRA=1")["answer"] == 43


def test_threads_share_one_build_and_a_fork_during_it_does_not_hang(project):
    script = """
import os, signal, time
from concurrent.futures import ThreadPoolExecutor
from runtime.kernels import load_native
with ThreadPoolExecutor(4) as pool:
    futures = [pool.submit(load_native, "native") for _ in range(4)]
    while not os.path.getsize("builds"):
        time.sleep(0.005)
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(load_native("native").answer)
    modules = {id(future.result()) for future in futures}
print(len(modules), os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert project.run("-W", "ignore", "-c", script).split() == [b"1", b"42"]
    assert len(project.builds) == 1


def test_missing_sources_are_named(tmp_path):
    with pytest.raises(compiler.BuildError, match=r"bindings\.cpp is missing"):
        compiler.Recipe.read(tmp_path)


def test_a_build_says_so_links_every_source_and_clears_up_after_a_killed_one(project, capfd):
    (project.root / "actioncodec2_kernels/more.cpp").write_text("int more() { return 7; }")
    (project.root / "actioncodec2_kernels/answer.hpp").write_text(
        "int more();\n" + HEADER.format("more()")
    )
    first = project.probe()
    opening, *progress = capfd.readouterr().err.splitlines()
    assert first["answer"] == 7 and "compiling the C++ kernels" in opening
    assert [line.partition(",")[0] for line in progress] == [
        f"actioncodec2: compiled {done} of 2 files" for done in (1, 2)
    ]
    name = os.path.basename(first["file"]).partition(".")[0]
    killed, old, live = (project.cache / f".build-{own}" for own in (f"{name}-x", "old", "live"))
    for folder in (killed, old, live):
        folder.mkdir()
    os.utime(old, (0, 0))
    project.probe()
    assert not capfd.readouterr().err
    os.remove(first["file"])
    project.probe()
    assert list(project.cache.glob(".build-*")) == [live]
