"""Joins modules of `flair_ranker.standalone` into the one file that an export carries."""

import ast
from importlib.resources import files
from pathlib import Path
from types import ModuleType

_PACKAGE = "flair_ranker.standalone"


def script(main: str) -> str:
    """The source of this module, after that of every module that it needs, without the imports between them."""
    sources: dict[str, str] = {}
    _collect(main, sources)
    docstring = ast.get_docstring(ast.parse(_source(main)), clean=False)
    parts = [f"# {'-' * 20} {_PACKAGE}.{name}\n\n{source.strip()}\n" for name, source in sources.items()]
    return "\n\n".join([f'"""{docstring}"""\n', *parts])


def run_script(path: Path) -> ModuleType:
    """A script as a module. Importing it would leave compiled files in its folder."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _source(name: str) -> str:
    return files(_PACKAGE).joinpath(f"{name}.py").read_text(encoding="utf-8")


def _collect(name: str, sources: dict[str, str]) -> None:
    source = _source(name)
    docstring, *statements = ast.parse(source).body
    dropped = [docstring]
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(_PACKAGE):
            dropped.append(statement)
            needed = str(statement.module).rpartition(".")[2]
            if needed not in sources:
                _collect(needed, sources)
    numbers = {line for statement in dropped for line in range(statement.lineno, (statement.end_lineno or 0) + 1)}
    sources[name] = "".join(line for number, line in enumerate(source.splitlines(True), 1) if number not in numbers)
