"""How a script imports the user's own modules, in a checkout that may lie anywhere."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

_FIND = """\
# The code under test comes from the project. Run this script inside a checkout of it.
places = [Path.cwd(), *Path.cwd().parents, *Path(sys.argv[0]).resolve().parents{elsewhere}]
project = next((place for place in places if (place / {landmark!r}).exists()), Path.cwd())
sys.path[:0] = [str(project / folder) for folder in {folders!r}]"""
IMPORTS = ("import sys", "from pathlib import Path")
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")] + [Path(__file__).parents[1]]


def import_root(file: Path) -> Path:
    """The folder above a file's outermost package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def own_modules() -> list[ModuleType]:
    """Those that were imported from no installed package."""
    files = ((x, vars(x).get("__file__")) for x in list(sys.modules.values()) if type(x) is ModuleType)
    return [module for module, file in files if isinstance(file, str) and _is_own(Path(file))]


def _is_own(file: Path) -> bool:
    is_installed = "site-packages" in file.parts or any(map(file.is_relative_to, _INSTALLED))
    return file.is_absolute() and not is_installed


def path_setup(case_file: Path, modules: Iterable[ModuleType] = ()) -> str:
    """Source that finds the project as `project`, and puts the folders of its modules on the import path."""
    root = root_of(case_file)
    folders = {import_root(case_file): None}
    for module in modules:
        file = Path(str(module.__file__)).resolve()
        depth = module.__name__.count(".") + (file.name == "__init__.py")
        folders |= dict.fromkeys(x for x in file.parents[depth : depth + 1] if x.is_relative_to(root))
    relative = [folder.relative_to(root).as_posix() for folder in folders if folder.is_relative_to(root)]
    # A case outside the current folder, such as one of the catalogue, is looked for where it was too.
    elsewhere = (
        "" if case_file.is_relative_to(Path.cwd()) or Path.cwd().is_relative_to(root) else f", Path({str(root)!r})"
    )
    landmark = case_file.relative_to(root).as_posix()
    return _FIND.format(landmark=landmark, folders=sorted({".", *relative}), elsewhere=elsewhere)


def root_of(file: Path) -> Path:
    """The folder of the project's settings or repository; else the current one if the file is in it."""
    above = [import_root(file), *import_root(file).parents]
    marked = (folder for folder in above if any((folder / name).exists() for name in ("pyproject.toml", ".git")))
    return next(marked, Path.cwd() if Path.cwd() in above else above[0])
