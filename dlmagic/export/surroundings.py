"""What code does beyond its names: files, the environment, and the settings of modules.

Each is a topic, such as "file data", "variable HF_HOME" or "module torch". A cell that affects a topic is
needed by the cells that mention it.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterator

from dlmagic.export.statements import magic
from dlmagic.introspect.variables import words
from dlmagic.record.secrets.names import is_secret_variable

EVERYTHING = "everything"
ALWAYS_MENTIONED = {EVERYTHING, *(f"module {name}" for name in ("torch", "multiprocessing", "dlmagic"))}

_FOR_THE_PROCESS = re.compile(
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
_ONLY_LOOKS = re.compile(
    r"\s*(?:ls|cat|head|tail|du|df|wc|find|tree|pwd|echo|free|nvidia-smi|export|.*\blogin)\b[^>;&]*"
)
_MAKES_UNNAMED_FILES = re.compile(r"\b(?:unzip|tar|7z|unrar|git clone|gdown|download|make)\b|\.(?:py|sh)\b")
_READ_BY_LIBRARIES = re.compile(
    r"(?:OMP|MKL|KMP|OPENBLAS|NUMEXPR|NUMBA|CUDA|CUBLAS|NCCL|(?:PY)?TORCH|TOKENIZERS|HF|TRANSFORMERS|HDF5|OPENCV|POLARS"
    r"|RAYON|MALLOC|MASTER|LD|LC)_\w+|PYTHON\w+|TMPDIR|PATH|LANG|(?:LOCAL_)?RANK|WORLD_SIZE"
)

Resolve = Callable[[ast.AST], str]  # the full name of what an expression names in a module, else ""
Texts = Callable[[ast.AST], set[str]]  # the strings that an expression's value may be made of


def mentioned(texts: set[str], modules: set[str]) -> set[str]:
    packages = {module.partition(".")[0] for module in modules}
    topics = {f"module {name}" for name in packages} | _files({part for name in modules for part in name.split(".")})
    for text in texts:
        topics |= {f"variable {word}" for word in words(text)}
        topics |= {f"file *{ending}" for ending in re.findall(r"\*(\.\w+)", text)}
    if any(re.match(r"os\.(?:environ|getenv)", module) for module in modules):
        topics.add("variable *")
    if texts & {".", "./", "*"} or "os.getcwd" in modules:
        topics.add("file *")
    return topics | _files(texts)


def affected(node: ast.AST, resolve: Resolve, texts: Texts) -> Iterator[str]:
    """Of this node alone, without those inside it."""
    if found := magic(node):
        yield from _of_magic(*found, texts(node))
    elif isinstance(node, ast.Call):
        yield from _of_call(node, resolve(node.func), texts)
    elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        if isinstance(node, ast.Subscript) and resolve(node.value) == "os.environ":
            yield from _variables(texts(node.slice))
        elif (name := resolve(node)) and not is_secret_variable(name.rpartition(".")[2]):
            yield EVERYTHING if _FOR_THE_PROCESS.fullmatch(name) else f"module {name.partition('.')[0]}"
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and (name := resolve(node.value.func)):
        package, last = name.partition(".")[0], name.rpartition(".")[2]
        sets = _SETTING.search(last) if package in _WELL_KNOWN else not _LOGS_IN.search(last)
        if sets and not name.startswith("os.environ"):
            yield f"module {package}"


def _of_call(call: ast.Call, name: str, texts: Texts) -> Iterator[str]:
    last = getattr(call.func, "attr", "") or name.rpartition(".")[2] or getattr(call.func, "id", "")
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    downloads = any(keyword.arg == "download" for keyword in call.keywords)
    if _FOR_THE_PROCESS.fullmatch(name or f".{last}".replace("seed", "")):  # an object's own seed is no setting
        yield EVERYTHING
    elif re.fullmatch(r"os\.(?:environ\.(?:setdefault|pop)|putenv|unsetenv)", name) and call.args:
        yield from _variables(texts(call.args[0]))
    elif name == "os.environ.update" or last == "load_dotenv":
        yield from _variables(
            texts(call) | {keyword.arg for keyword in call.keywords if keyword.arg} if name[:3] == "os." else set()
        )
    elif _RUNS_A_COMMAND.fullmatch(name):
        yield from _of_command(" ".join(sorted(texts(call))))
    elif last in ("write_text", "write_bytes"):
        yield from _written(texts(call.func))
    elif downloads or _WRITES.search(last) or _WRITES_BY_PATH.fullmatch(name) or _opens_for_writing(last, given):
        yield from _written(texts(call))


def _opens_for_writing(function: str, given: list[ast.expr]) -> bool:
    modes = (str(each.value) for each in given if isinstance(each, ast.Constant))
    return bool(re.search("open|File|memmap|Store", function)) and any(map(_WRITING_MODE.fullmatch, modes))


def _of_magic(name: str, line: str, body: str, texts: set[str]) -> Iterator[str]:
    if name in ("cd", "pushd", "popd", "run", "store", "load_ext", "reload_ext", "dlwatch"):
        yield EVERYTHING
    elif name in ("env", "set_env") and re.search(r"\S[= ]+\S", line):
        yield from _variables(set(words(line)[:1]))
    elif name in ("writefile", "file"):
        yield from _written(texts - {body, name})
    elif name in ("pip", "conda", "mamba", "uv"):
        yield from _of_command(f"pip {line}")
    elif name in ("!", "mkdir", "cp", "mv", "rm"):
        for command in f"{line}\n{body}".splitlines():
            yield from _of_command(command)
        if not _ONLY_LOOKS.fullmatch(line or body):
            yield from _written(texts - {line, body})


def _of_command(command: str) -> Iterator[str]:
    if "install" in words(command):
        yield from (f"module {word.replace('-', '_')}" for word in re.findall(r"\w[\w-]*", command))
    elif not _ONLY_LOOKS.fullmatch(command):
        yield from (
            [EVERYTHING] if _MAKES_UNNAMED_FILES.search(command) else _written({command.strip().partition(" ")[2]})
        )


def _variables(names: set[str]) -> Iterator[str]:
    for name in names or {"*"}:
        yield EVERYTHING if _READ_BY_LIBRARIES.fullmatch(name) and not is_secret_variable(name) else f"variable {name}"


def _written(texts: set[str]) -> set[str]:
    paths = {text for text in texts if not _WRITING_MODE.fullmatch(text)}
    endings = {ending for path in paths for ending in re.findall(r"\.\w+\b", path)}
    return _files(paths) | {f"file *{ending}" for ending in ("", *endings)}


def _files(texts: set[str]) -> set[str]:
    """Each part of a path, without its number and ending, so that "img_3.png" and f"img_{n}.png" are one."""
    parts = (part for text in texts for part in re.split(r"://\S*/|[/\\\s'\"=]", text))
    stems = (re.split(r"[.{*%?]", part)[0].rstrip("0123456789_-") for part in parts if not part.startswith("http"))
    return {f"file {stem}" for stem in stems if stem}
