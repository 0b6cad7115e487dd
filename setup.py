"""Installs `runtime/` as `actioncodec2`, with the files that a saved codec needs beside it."""

from __future__ import annotations

import importlib.util
import shutil
import sys
from pathlib import Path
from types import ModuleType

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent.absolute()


def load_helper(name: str) -> ModuleType:
    """Import one module of `runtime/kernels` alone, as the package itself needs NumPy."""
    spec = importlib.util.spec_from_file_location(name, ROOT / "runtime" / "kernels" / f"{name}.py")
    if spec is None or spec.loader is None:
        raise ImportError(f"runtime/kernels/{name}.py is missing")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


compiler = load_helper("compiler")
project_files = load_helper("project_files")


class BuildWithProjectFiles(build_py):
    """Copies the entry files, the kernel sources and the bundled codec into the package."""

    def run(self) -> None:
        if self.editable_mode:
            return
        package = Path(self.build_lib, "actioncodec2")
        # Whatever an earlier build left here would end up in the wheel.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        for name, source in project_files.code_files().items():
            target = package / project_files.installed_name(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


class BuildKernelsIfPossible(build_ext):
    """Compiles the kernels exactly as a first use would. A failure never fails the install."""

    def run(self) -> None:
        in_place = self.inplace or self.editable_mode
        package = ROOT / "runtime" if in_place else Path(self.build_lib, "actioncodec2")
        folder = package / "kernels"
        try:
            recipe = compiler.Recipe.read(project_files.kernel_sources())
            name = recipe.module_name()
            built = compiler.find_module(folder, name) or compiler.compile_module(
                recipe, compiler.Toolchain.find(), name, folder
            )
        except (compiler.BuildError, OSError) as error:
            print(f"actioncodec2: installing without the C++ kernels: {error}", file=sys.stderr)
            return
        for module in folder.glob(f"{compiler.MODULE_PREFIX}*{compiler.EXTENSION_SUFFIX}"):
            if module != built:
                module.unlink()


class PlatformDistribution(Distribution):
    """Makes setuptools run `build_ext` and tag the wheel, though no Extension is declared."""

    def has_ext_modules(self) -> bool:
        return True


readme = ROOT / "README.md"
setup(
    packages=["actioncodec2", *(f"actioncodec2.{name}" for name in find_packages("runtime"))],
    package_dir={"actioncodec2": "runtime"},
    include_package_data=False,
    long_description=readme.read_text("utf-8", errors="replace") if readme.is_file() else "",
    long_description_content_type="text/markdown",
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithProjectFiles, "build_ext": BuildKernelsIfPossible},
)
