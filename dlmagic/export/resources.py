"""What cells share besides names: files, environment variables, and the settings of modules and of the process.

A cell that changes a resource is needed by the cells that mention it.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterator
from typing import Literal

from dlmagic.export.statements import magic
from dlmagic.introspect.variables import words
from dlmagic.record.secrets import is_secret_variable

Resource = tuple[Literal["file", "variable", "module", "process"], str]  # with its name, where "*" stands for any
PROCESS: Resource = ("process", "*")
ALWAYS_MENTIONED: set[Resource] = {PROCESS, ("module", "torch"), ("module", "multiprocessing"), ("module", "dlmagic")}

_PROCESS_WIDE = re.compile(
    r"(?i:.*seed\w*)|sys\.(?:path|modules|argv|set\w+).*|os\.(?:chdir|umask|dup2|nice|sched_setaffinity|register_at_fork)"
    r"|(?:resource\.set|signal\.signal|gc\.(?:dis|en|set|free)|warnings\.\w*filter|site\.add|copyreg\.|threadpoolctl\.).*"
    r"|.*\.(?:extract(?:all)?|unpack_archive|mount)|.*register_\w+_opener"
)
_SETTING = re.compile(r"(?:^|_)(?:set|use|enable|disable|register|reload|update|append|insert)|Config$")
_WELL_KNOWN = {*sys.stdlib_module_names, "torch", "numpy", "pandas", "matplotlib"}
_LOGS_IN = re.compile("login|authenticate|whoami")
_WRITES = re.compile(
    r"(?:^|_)(?:im)?(?:save|write_|dump$|download|export)|imwrite|[wW]riter$|^(?:tofile|touch|mkdir|makedirs|mkfifo|remove|unlink"
    r"|rmtree|rmdir|rename|move|copy\w+|copy2|symlink\w*|truncate|chmod|urlretrieve|connect|make_archive|open_memmap"
    r"|to_(?:csv|json|parquet|pickle|hdf|feather|excel|sql|zarr|netcdf))$"
)
_WRITES_BY_PATH = re.compile(r"(?:shutil\.copy|os\.(?:replace|link)|(?:lmdb|shelve|dbm|zarr)\.open|\w+\.write)")
_WRITING_MODE = re.compile(r"(?:[wax][bt+-]{0,2}|r[bt]?\+b?)(?:[:|]\w*)?")
_RUNS_A_COMMAND = re.compile(r"os\.(?:system|popen)|subprocess\.\w+")
_READ_ONLY_COMMAND = re.compile(
    r"\s*(?:ls|cat|head|tail|du|df|wc|find|tree|pwd|echo|free|nvidia-smi|export|.*\blogin)\b[^>;&]*"
)
_MAKES_UNNAMED_FILES = re.compile(r"\b(?:unzip|tar|7z|unrar|git clone|gdown|download|make)\b|\.(?:py|sh)\b")
_READ_BY_LIBRARIES = re.compile(
    r"(?:OMP|MKL|KMP|OPENBLAS|NUMEXPR|NUMBA|CUDA|CUBLAS|NCCL|(?:PY)?TORCH|TOKENIZERS|HF|TRANSFORMERS|HDF5|OPENCV|POLARS"
    r"|RAYON|MALLOC|MASTER|LD|LC)_\w+|PYTHON\w+|TMPDIR|PATH|LANG|(?:LOCAL_)?RANK|WORLD_SIZE"
)

Resolve = Callable[[ast.AST], str]  # the full name of what an expression names in a module, else ""
Texts = Callable[[ast.AST], set[str]]  # the strings that an expression's value may be made of


def mentioned(texts: set[str], modules: set[str]) -> set[Resource]:
    """The resources that code with these strings and these dotted names may read."""
    found = _files(texts) | _files({part for name in modules for part in name.split(".")})
    found |= {("module", module.partition(".")[0]) for module in modules}
    for text in texts:
        found |= {("variable", word) for word in words(text)}
        found |= {("file", pattern) for pattern in re.findall(r"\*\.\w+", text)}
    if any(re.match(r"os\.(?:environ|getenv)", module) for module in modules):
        found.add(("variable", "*"))
    if texts & {".", "./", "*"} or "os.getcwd" in modules:
        found.add(("file", "*"))
    return found


def changed(node: ast.AST, resolve: Resolve, texts: Texts) -> Iterator[Resource]:
    """The resources that this node alone may change, without the nodes inside it."""
    if found := magic(node):
        yield from _of_magic(*found, texts(node))
    elif isinstance(node, ast.Call):
        yield from _of_call(node, resolve(node.func), texts)
    elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        if isinstance(node, ast.Subscript) and resolve(node.value) == "os.environ":
            yield from _variables(texts(node.slice))
        elif (name := resolve(node)) and not is_secret_variable(name.rpartition(".")[2]):
            yield PROCESS if _PROCESS_WIDE.fullmatch(name) else ("module", name.partition(".")[0])
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and (name := resolve(node.value.func)):
        package, last = name.partition(".")[0], name.rpartition(".")[2]
        sets = _SETTING.search(last) if package in _WELL_KNOWN else not _LOGS_IN.search(last)
        if sets and not name.startswith("os.environ"):
            yield "module", package


def _of_call(call: ast.Call, name: str, texts: Texts) -> Iterator[Resource]:
    last = getattr(call.func, "attr", "") or name.rpartition(".")[2] or getattr(call.func, "id", "")
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    downloads = any(keyword.arg == "download" for keyword in call.keywords)
    if _PROCESS_WIDE.fullmatch(name or f".{last}".replace("seed", "")):  # an object's own seed is no setting
        yield PROCESS
    elif re.fullmatch(r"os\.(?:environ\.(?:setdefault|pop)|putenv|unsetenv)", name) and call.args:
        yield from _variables(texts(call.args[0]))
    elif name == "os.environ.update":
        yield from _variables(texts(call) | {keyword.arg for keyword in call.keywords if keyword.arg})
    elif last == "load_dotenv":
        yield "variable", "*"
    elif _RUNS_A_COMMAND.fullmatch(name):
        yield from _of_command(" ".join(sorted(texts(call))))
    elif last in ("write_text", "write_bytes"):
        yield from _written(texts(call.func))
    elif downloads or _WRITES.search(last) or _WRITES_BY_PATH.fullmatch(name) or _opens_for_writing(last, given):
        yield from _written(texts(call))


def _opens_for_writing(function: str, given: list[ast.expr]) -> bool:
    modes = (str(each.value) for each in given if isinstance(each, ast.Constant))
    return bool(re.search("open|File|memmap|Store", function)) and any(map(_WRITING_MODE.fullmatch, modes))


def _of_magic(name: str, line: str, body: str, texts: set[str]) -> Iterator[Resource]:
    if name in ("cd", "pushd", "popd", "run", "store", "load_ext", "reload_ext", "dlwatch"):
        yield PROCESS
    elif name in ("env", "set_env") and re.search(r"\S[= ]+\S", line):
        yield from _variables(set(words(line)[:1]))
    elif name in ("writefile", "file"):
        yield from _written(texts - {body, name})
    elif name in ("pip", "conda", "mamba", "uv"):
        yield from _of_command(f"pip {line}")
    elif name in ("!", "mkdir", "cp", "mv", "rm"):
        for command in f"{line}\n{body}".splitlines():
            yield from _of_command(command)
        if not _READ_ONLY_COMMAND.fullmatch(line or body):
            yield from _written(texts - {line, body})


def _of_command(command: str) -> Iterator[Resource]:
    if "install" in words(command):
        yield from (("module", word.replace("-", "_")) for word in re.findall(r"\w[\w-]*", command))
    elif not _READ_ONLY_COMMAND.fullmatch(command):
        arguments = command.strip().partition(" ")[2]
        yield from [PROCESS] if _MAKES_UNNAMED_FILES.search(command) else _written({arguments})


def _variables(names: set[str]) -> Iterator[Resource]:
    for name in names or {"*"}:
        yield PROCESS if _READ_BY_LIBRARIES.fullmatch(name) and not is_secret_variable(name) else ("variable", name)


def _written(texts: set[str]) -> set[Resource]:
    paths = {text for text in texts if not _WRITING_MODE.fullmatch(text)}
    endings = {ending for path in paths for ending in re.findall(r"\.\w+\b", path)}
    return _files(paths) | {("file", f"*{ending}") for ending in ("", *endings)}


def _files(texts: set[str]) -> set[Resource]:
    """Each part of a path, without its number and ending, so that "img_3.png" and f"img_{n}.png" are one."""
    parts = (part for text in texts for part in re.split(r"://\S*/|[/\\\s'\"=]", text))
    stems = (re.split(r"[.{*%?]", part)[0].rstrip("0123456789_-") for part in parts if not part.startswith("http"))
    return {("file", stem) for stem in stems if stem}
