"""The LeRobot plug-in's definitions, read as text since importing them needs LeRobot."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import re
from pathlib import Path

import actioncodec2

from . import Record

_LEROBOT = "actioncodec2.integrations.lerobot"
# LeRobot finds the last four by their modules' names.
_PATHS = (
    f"{_LEROBOT}:ActionCodec2ProcessorStep",
    f"{_LEROBOT}:PI0ActionCodec2Config",
    f"{_LEROBOT}.configuration_pi0_actioncodec2:PI0ActionCodec2Config",
    f"{_LEROBOT}.modeling_pi0_actioncodec2:PI0ActionCodec2Policy",
    f"{_LEROBOT}.processor_pi0_actioncodec2:make_pi0_actioncodec2_pre_post_processors",
    f"{_LEROBOT}.processor_pi0_actioncodec2:"
    "make_pi0_actioncodec2_pre_post_processors_from_pretrained",
)


def _definition(module: str, name: str) -> ast.ClassDef | ast.FunctionDef:
    """It follows imports, so that a definition may move and leave its name behind."""
    place = Path(actioncodec2.__file__).parent.joinpath(*module.split(".")[1:])
    package = module if place.is_dir() else module.rpartition(".")[0]
    file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    source = "." * node.level + (node.module or "")
                    return _definition(importlib.util.resolve_name(source, package), alias.name)
    raise ImportError(f"{module} has no {name}")


def _written(kind: str, name: str, default: ast.expr | None = None) -> str:
    return f"{kind} {name}" + ("" if default is None else f"={ast.unparse(default)}")


def written_parameters(given: ast.arguments) -> list[str]:
    """As `parameters`, less the private ones."""
    kinds = ["positional_only"] * len(given.posonlyargs)
    kinds += ["positional_or_keyword"] * len(given.args)
    defaults: list[ast.expr | None] = [None] * (len(kinds) - len(given.defaults))
    defaults += given.defaults
    found = list(zip(kinds, given.posonlyargs + given.args, defaults, strict=True))
    if given.vararg:
        found.append(("var_positional", given.vararg, None))
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        found.append(("keyword_only", each, default))
    if given.kwarg:
        found.append(("var_keyword", given.kwarg, None))
    return [_written(kind, a.arg, default) for kind, a, default in found if a.arg[0] != "_"]


def describe_source(path: str) -> Record:
    node = _definition(*path.split(":"))
    if isinstance(node, ast.FunctionDef):
        return {"parameters": written_parameters(node.args)}
    found: Record = {
        "bases": [ast.unparse(base) for base in node.bases],
        "decorators": [ast.unparse(decorator) for decorator in node.decorator_list],
    }
    fields = []
    for item in node.body:
        if isinstance(item, ast.AnnAssign):
            fields.append(_written("positional_or_keyword", ast.unparse(item.target), item.value))
        elif isinstance(item, ast.Assign) and (name := ast.unparse(item.targets[0]))[0] != "_":
            found[name] = {"value": ast.unparse(item.value)}
        elif isinstance(item, ast.FunctionDef) and re.match("[^_]|__init__", item.name):
            found[item.name] = {"parameters": written_parameters(item.args)}
    return found | ({"parameters": fields} if fields else {})


def pin_lerobot() -> Record:
    return {path: describe_source(path) for path in _PATHS}
