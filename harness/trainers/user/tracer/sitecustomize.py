"""Record which of the user's files a Python process opens, as a compiler records the headers that it reads.

A trial gets this folder on its PYTHONPATH, so every Python that it starts imports this module first. That may
be another environment's, so it uses only the standard library of Python 3.8.

Each line of the trace is a kind, a path or a text in hexadecimal, and the file's signature at that moment.
"""

from __future__ import annotations

import atexit
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

TRACE = "HARNESS_TRACE"
"""The environment variable that holds the path of the trace."""
PROJECT = "HARNESS_TRACE_PROJECT"
"""The variable that holds the folder that the user's code runs in."""
IGNORED = "HARNESS_TRACE_IGNORED"
"""The variable that lists the harness's own folders."""
RESULT_ENDINGS = "HARNESS_TRACE_RESULT_ENDINGS"
"""The variable that lists how the names of result files end."""
PARSERS = "HARNESS_TRACE_PARSERS"
"""The variable that holds the path of the module that observes a script's parser."""
PARSER_MODULES = ("argparse", "click.core", "absl.flags._flagvalues", "tyro", "fire")
MAX_COPY_BYTES = 50_000_000
ABSENT = "absent"
"""The signature of a path that does not exist."""
SYSTEM = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/usr/",
    "/lib",
    "/bin/",
    "/sbin/",
    "/run/",
    "/System/",
    "/Library/",
)
INSTALLED = ("site-packages", "dist-packages", ".egg-info", ".dist-info", "__pycache__")
"""A folder whose name ends in one of these holds installed or generated files."""
WRITING = os.O_WRONLY | os.O_RDWR


def signature(path: str) -> str:
    """A text that changes whenever a file does: the size, two times and the inode, joined by colons.

    The signature is `ABSENT` for a missing path, and empty for anything other than a regular file.
    """
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    if not stat.S_ISREG(found.st_mode):
        return ""
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}:{found.st_ino}"


def copy_of(trace: str, path: str) -> str:
    """The path at which `keep_as_it_was` puts the copy of a file."""
    import hashlib

    return os.path.join(trace + ".before", hashlib.sha256(os.fsencode(path)).hexdigest()[:24])


def keep_as_it_was(trace: str, path: str) -> None:
    """Copy a file before the trial changes it, unless the file is missing, too large or already copied."""
    copy = copy_of(trace, path)
    if os.path.isfile(path) and os.path.getsize(path) < MAX_COPY_BYTES and not os.path.exists(copy):
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with open(path, "rb") as original, open(copy, "wb") as kept:
            kept.write(original.read())


class ImportWatcher:
    """An entry of `sys.meta_path` that calls a function with a module, as soon as the module is imported."""

    def __init__(self, hooks: dict[str, Callable[[Any], None]]) -> None:
        self.hooks = hooks

    def install(self) -> None:
        for name in [name for name in self.hooks if name in sys.modules]:
            self.hooks.pop(name)(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.hooks:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        # Only a loader of one file is a module's own, and so safe to change.
        if spec and getattr(spec.loader, "name", None) == name:
            execute = spec.loader.exec_module

            def execute_and_call(module: Any) -> None:
                del spec.loader.exec_module
                execute(module)
                self.hooks[name](module)

            spec.loader.exec_module = execute_and_call
        return spec


class Tracer:
    """Writes a line to the trace for each of the user's files that this process reads, writes or lists."""

    def __init__(self) -> None:
        self.trace, self.project = os.environ[TRACE], os.path.join(os.environ[PROJECT], "")
        self.ignored = tuple(os.path.join(path, "") for path in os.environ[IGNORED].split(os.pathsep))
        prefixes = {
            os.path.join(path, "") for path in (sys.prefix, sys.base_prefix, os.path.dirname(os.__file__))
        }
        self.python_folders = tuple(path for path in prefixes if not self.project.startswith(path))
        self.home = os.path.expanduser("~")
        self.result_endings = tuple(os.environ[RESULT_ENDINGS].split(os.pathsep))
        self.last_kind: dict[str, str] = {}
        """By path, the kind of the last line that was written. A repeat is not written again."""
        self.users_folders: dict[str, bool] = {}
        """The answers of `is_users_folder` so far."""
        self.changed_results: set[str] = set()
        self.is_copying = False
        self.parsers: Any = None
        self.events = {
            "open": self.on_open,
            "import": lambda name, path, *_: self.record("read", path),
            "os.rename": lambda old, new, *_: self.record_change("write", new),
            "os.listdir": self.on_listing,
            "os.scandir": self.on_listing,
            "os.system": lambda line: self.on_program("sh", ["sh", line]),
            "subprocess.Popen": self.on_program,
        }

    def install(self) -> None:
        """Start to trace this process. An audit hook cannot be removed again."""
        self.write("python", "")
        sys.addaudithook(self.audit)
        atexit.register(self.name_mlflow_store)
        hooks: dict[str, Callable[[Any], None]] = {"torch.serialization": self.watch_torch}
        if PARSERS in os.environ:
            hooks.update(dict.fromkeys(PARSER_MODULES, self.watch_parser))
        ImportWatcher(hooks).install()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self.events and not self.is_copying:
            self.events[event](*arguments)  # type: ignore[operator]

    def write(self, kind: str, text: str, state: str = "") -> None:
        """Append a line to the trace, in one write, so that the lines of several processes do not mix."""
        try:
            file = os.open(self.trace, os.O_WRONLY | os.O_APPEND)
        except OSError:  # The trial is over, and this process has outlived it.
            return
        os.write(file, f"{kind} {os.fsencode(text).hex()} {state}\n".encode())
        os.close(file)

    def users_path(self, given: Any) -> str | None:
        """The absolute path of a user's file. None for a file of the system, a package, a cache or the harness."""
        if not isinstance(given, (str, bytes, os.PathLike)):
            return None
        path = os.fsdecode(given)
        may_leave_a_link = ".." in path and "\0" not in path
        path = os.path.realpath(path) if may_leave_a_link else os.path.abspath(path)
        folder, name = os.path.split(path)
        if folder not in self.users_folders:
            self.users_folders[folder] = self.is_users_folder(os.path.join(folder, ""))
        if not self.users_folders[folder] or (folder == self.home and name.startswith(".")):
            return None
        return path

    def is_users_folder(self, folder: str) -> bool:
        """Whether the files in a folder may be the user's. `folder` ends in a separator."""
        if folder.startswith(self.ignored + self.python_folders):
            return False
        if folder.startswith(SYSTEM) and not folder.startswith(self.project):
            return False
        below = folder[len(os.path.commonpath([folder, self.project])) :].split(os.sep)
        return not any(part.startswith(".") or part.endswith(INSTALLED) for part in below)

    def record(self, kind: str, given: Any) -> None:
        """Write a line of this kind for a path, if the path is the user's and the line would say something new."""
        path = self.users_path(given)
        if path and self.last_kind.get(path) != kind:
            self.last_kind[path] = kind
            self.write(kind, path, signature(path))

    def record_change(self, kind: str, given: Any, is_update: bool = False) -> None:
        """Record a `write` or an `append`, and first copy a result file that may hold other runs' results.

        That is a file that is appended to, updated in place, or read and then written again.
        """
        path = self.users_path(given)
        if path and path.endswith(self.result_endings) and path not in self.changed_results:
            self.changed_results.add(path)
            if kind == "append" or is_update or self.last_kind.get(path) == "read":
                self.is_copying = True
                try:
                    keep_as_it_was(self.trace, path)
                finally:
                    self.is_copying = False
        self.record(kind, given)

    def on_open(self, path: Any, mode: str | None, flags: int) -> None:
        """Handle the audit event `open`. Frame 2 is the code that opens the file, so only `audit` may call this."""
        if flags & WRITING:
            is_update = flags & os.O_RDWR and not flags & os.O_TRUNC
            kind = "append" if flags & os.O_APPEND else "write"
            self.record_change(kind, path, bool(is_update))
        elif (
            isinstance(path, str) and path.endswith(".pyc") and sys._getframe(2).f_code.co_name == "get_data"
        ):
            self.refuse_users_bytecode(path)
        elif mode is not None or (not isinstance(path, int) and os.path.isfile(path)):
            self.record("read", path)

    def refuse_users_bytecode(self, path: str) -> None:
        """Make the import system read a user's module from source, by pretending that the bytecode is missing.

        Bytecode is checked by size and whole seconds, so it can outlive a quick edit.
        """
        cache = os.path.dirname(path)
        if sys.pycache_prefix and cache.startswith(sys.pycache_prefix):
            cache = os.path.join(cache[len(sys.pycache_prefix) :], "__pycache__")
        if cache.endswith("__pycache__") and self.users_path(cache):
            raise FileNotFoundError(path)

    def on_listing(self, folder: Any) -> None:
        """Record that a folder is listed, unless the import system lists it in search of a module."""
        if "importlib" not in sys._getframe(2).f_code.co_filename:
            self.record("list", "." if folder is None else folder)

    def on_program(self, program: Any, words: Any, folder: Any = None, _: Any = None) -> None:
        """Record the files on a started program's command line, since only Python's own reads can be traced."""
        if isinstance(words, (str, bytes)):
            words = [words]
        words = [os.fsdecode(word) for word in words]
        name = os.path.basename(os.fsdecode(program))
        is_shell = name in ("sh", "bash")
        if is_shell:
            words += [part.strip("'\";") for word in words for part in word.split()]
        paths = [self.users_path(os.path.join(os.fsdecode(folder or ""), word)) for word in words]
        named = [path for path in paths if path and os.path.isfile(path)]
        for path in named:
            self.write("named", path, signature(path))
        if (is_shell or named) and "python" not in name:
            self.write("program", "")

    def watch_torch(self, serialization: Any) -> None:
        """Wrap `torch.save`, which writes from C++, where no audit event is raised."""
        import functools

        save = serialization.save

        @functools.wraps(save)
        def traced(obj: Any, f: Any, *arguments: Any, **options: Any) -> Any:
            self.record("write", f)
            return save(obj, f, *arguments, **options)

        # The wrapper goes under the original's own name, so that `torch.save` can still be pickled.
        serialization.save = traced
        if getattr(sys.modules["torch"], "__dict__", {}).get("save") is save:
            sys.modules["torch"].save = traced  # type: ignore[attr-defined]

    def watch_parser(self, module: Any) -> None:
        """Hand a parser's module to `script/parsers.py`, which is loaded by path at the first need."""
        if self.parsers is None:
            code: dict[str, Any] = {"__name__": "harness_parsers"}
            with open(os.environ[PARSERS], encoding="utf-8") as source:
                exec(compile(source.read(), source.name, "exec"), code)
            self.parsers = code["Watcher"](self.write)
        self.parsers.watch(module)

    def name_mlflow_store(self) -> None:
        """Record the tracking URI that the process ended with, if it used MLflow."""
        get_uri = getattr(sys.modules.get("mlflow"), "get_tracking_uri", None)
        if get_uri:
            self.write("mlflow", get_uri())


def _run_the_hidden_sitecustomize() -> None:
    """Import the environment's own `sitecustomize`, if there is one, since this module hides it."""
    here, ours = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
    sys.path[:] = [path for path in sys.path if path != here]
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    if TRACE in os.environ and hasattr(sys, "addaudithook"):
        Tracer().install()
    _run_the_hidden_sitecustomize()
