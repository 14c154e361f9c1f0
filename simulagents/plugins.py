"""Code from outside the package, at an address such as `file.py:name` or `package.module:name`."""

import ast
import functools
import hashlib
import importlib
import importlib.util
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from simulagents.errors import InputError, is_out_of_memory, one_line, unknown_name
from simulagents.provenance import digest_of


class PluginError(RuntimeError):
    """Its cause is the plug-in's own exception, which commands show with its traceback."""


@contextmanager
def running(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise PluginError(f"{address} raised {type(error).__name__}: {one_line(error)}") from error


def split(address: str) -> tuple[str, str]:
    place, _, name = address.rpartition(":")  # a Windows path has a colon of its own
    return place, name


def is_file(address: str) -> bool:
    return split(address)[0].endswith(".py")


def load(address: str) -> Any:
    place, name = split(address)
    root, file = locate(address)
    digest(address)  # now, since the file may be edited while it runs
    if str(root) not in sys.path:
        sys.path.append(str(root))  # last, so that it hides no installed package
    _check_that_its_imports_are_its_own(address)
    with running(address):
        module = _import_file(file) if is_file(address) else importlib.import_module(place)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise unknown_name(f"name in {place}:", name, own) if own else InputError(f"{place} defines no {name}")
    return getattr(module, name)


@functools.cache
def _import_file(file: Path) -> ModuleType:
    """Under a name of its own, since two folders may each have a policy.py."""
    name = f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(file)
    # From its source: Python's cached bytecode misses an edit within the same second, and the digest would not.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def _check_that_its_imports_are_its_own(address: str) -> None:
    """Python has one module for each name, so another plug-in's helper.py would silently stand in for this one's."""
    root, _ = locate(address)
    for file in source_files(address)[1:]:
        top = file.relative_to(root).parts[0]
        spec = importlib.util.find_spec(name := top.removesuffix(".py"))
        places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
        if root / top not in map(Path, places):
            raise InputError(f"{address} imports {root / top}, but another module is called {name}; rename it")


def locate(address: str) -> tuple[Path, Path]:
    """The folder that its own imports start from, and its file. This runs none of its code."""
    place, _ = split(address)
    if is_file(address):
        if not (file := Path(place).expanduser().resolve()).is_file():
            raise InputError(f"no such file: {place}")
        return file.parent, file
    if not all(map(str.isidentifier, parts := place.split("."))):
        raise InputError(f"{address} is neither FILE.py:NAME nor MODULE:NAME")
    # For a dotted name, `find_spec` would import the packages on the way.
    spec = importlib.util.find_spec(parts[0]) or PathFinder.find_spec(parts[0], [str(Path.cwd())])
    for found in (spec.submodule_search_locations or [str(spec.origin)]) if spec else []:
        root = Path(found).parent
        if files := _candidates(root.joinpath(*parts)):
            return root, files[0]
    raise InputError(f"no Python module {place} is installed or in the working folder")


def _files_of(root: Path, parts: list[str]) -> list[Path]:
    """What importing this module from `root` would run, if it is there."""
    return [file for length in range(1, len(parts) + 1) for file in _candidates(root.joinpath(*parts[:length]))]


def _candidates(module: Path) -> list[Path]:
    return [file for file in (module / "__init__.py", module.with_suffix(".py")) if file.is_file()]


def source_files(address: str) -> list[Path]:
    """Its file, and those that it imports from its folder or its package. Other installed packages don't count."""
    root, file = locate(address)
    installed = str(root) in (*site.getsitepackages(), site.getusersitepackages())
    top, found = file.relative_to(root).parts[0], [file]
    found += [] if is_file(address) else _files_of(root, split(address)[0].split("."))[:-1]
    for current in found:  # it grows on the way
        for parts in _imports(current, root):
            if parts[:1] != [__package__] and (parts[:1] == [top] or not installed):
                found += [other for other in _files_of(root, parts) if other not in found]
    return found


def copy_source(address: str, folder: Path) -> Path:
    """As it was when it was loaded. Returns the copy of its main file."""
    for name, source in (files := snapshot(address)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    return folder / next(iter(files))


def _imports(file: Path, root: Path) -> Iterator[list[str]]:
    with running(str(file)):
        tree = ast.parse(file.read_bytes(), file)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            module = [*package, *(node.module.split(".") if node.module else [])]
            yield from ([*module, alias.name] for alias in node.names)


@functools.cache
def snapshot(address: str) -> dict[Path, bytes]:
    root, _ = locate(address)
    return {file.relative_to(root): file.read_bytes() for file in source_files(address)}


@functools.cache
def digest(address: str) -> str:
    return digest_of(snapshot(address).values())
