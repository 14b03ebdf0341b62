"""Record what a Python process sees of the user's files and variables, as a compiler records its headers.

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
"""The variable that holds the folder that the user's code runs in, or that a checkout's folder stands for."""
CHECKOUT = "HARNESS_TRACE_CHECKOUT"
"""The variable that holds the arguments of `Redirection`, one a line. Set only for a trial in a checkout."""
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
PRESENT = "present"
"""What a `probe` line says of a path that exists."""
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
COMPILER_CACHES = ("torchinductor_", "torchelastic_")
"""A folder whose name starts with one of these holds what torch generated."""
GO_BETWEENS = ("os", "abc", "genericpath", "posixpath", "pathlib", "_local", "_abc", "glob")
"""The standard library's modules that look at a path or a variable only because their caller asked."""
CONFIG_LIBRARIES = ("/omegaconf/", "/click/core.py")
"""The libraries that count as the user's code, because they read the variables that the user's configuration names."""
WRITING = os.O_WRONLY | os.O_RDWR


unobserved_stat, unobserved_readlink = os.stat, os.readlink
"""`Tracer.install` replaces these functions of `os`, and the tracer's own looks must not be traced."""


def signature(path: str) -> str:
    """A text that changes whenever a file does: the size, two times and the inode, joined by colons.

    The signature is `ABSENT` for a missing path, and empty for anything other than a regular file.
    """
    try:
        found = unobserved_stat(path)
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


class Observed:
    """Stands in for a function of `os` that raises no audit event, and reports each path that it is called with.

    This is no plain function, since older versions of pathlib would bind one as a method.
    """

    def __init__(self, function: Any, report: Callable[[Any], None]) -> None:
        self.__wrapped__, self.__name__, self.report = function, function.__name__, report

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if arguments and options.get("dir_fd") is None:
            self.report(arguments[0])
        return self.__wrapped__(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (f"__import__('os').{self.__name__}",)

    def install(self) -> None:
        setattr(os, self.__name__, self)
        for abilities in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if self.__wrapped__ in abilities:
                abilities.add(self)


def module_of(frame: Any) -> str:
    """The last part of the name of the module whose code a frame runs."""
    return str(frame.f_globals.get("__name__")).rpartition(".")[2]


def editable_folders() -> list[str]:
    """The folders that editable installs put on the import path. They stay the same if a project is copied."""
    folders = []
    for site in [path for path in sys.path if path.endswith(INSTALLED) and os.path.isdir(path)]:
        for name in [name for name in os.listdir(site) if name.endswith(".pth")]:
            with open(os.path.join(site, name), errors="replace") as file:
                folders += [line.strip() for line in file if line.startswith(os.sep)]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            folders += getattr(module, "MAPPING", {}).values()
    return folders


def imported_packages() -> list[str]:
    """Each installed package that this process has imported, as `name=version`. An unknown version is empty."""
    versions: dict[str, dict[str, str]] = {}
    found = []
    for name, module in list(sys.modules.items()):
        if "." in name or name.startswith("_"):
            continue
        attributes = getattr(module, "__dict__", {})
        site, marker, _ = str(attributes.get("__file__")).rpartition("-packages" + os.sep)
        if not marker:
            continue
        if site not in versions:
            stems = [entry[:-10] for entry in os.listdir(site + marker) if entry.endswith(".dist-info")]
            versions[site] = {stem.partition("-")[0].lower(): stem.partition("-")[2] for stem in stems}
        version = versions[site].get(name.lower()) or attributes.get("__version__")
        found.append(f"{name}={version if isinstance(version, str) else ''}")
    return found


def installed_copy_reason(module: str) -> str:
    """The failure reason for a trial in a checkout that imported an installed copy of the project's `module`."""
    return (
        f"it imports an installed copy of {module}, and not this arm's version. "
        "Install the project as editable, with pip install -e"
    )


def _moved(path: str, old: str, new: str) -> str:
    """A path in the folder `old`, moved to the folder `new`. Any other path stays as it is."""
    if os.path.join(path, "").startswith(os.path.join(old, "")):
        return os.path.join(new, path[len(old) :].lstrip(os.sep))
    return path


class Redirection:
    """Keeps a process in a checkout: it imports that version's modules, and writes to no file of the working tree.

    The four folders are as in `checkout.Checkout`. `modules` are the project's packages that this version changes.
    """

    def __init__(self, origin: str, root: str, mirrored: str, mirror: str, *modules: str) -> None:
        self.origin, self.root, self.mirrored, self.mirror = origin, root, mirrored, mirror
        self.modules = modules

    def outside(self, path: str) -> str:
        """Convert a path in the checkout to the user's original path. Other paths are unchanged."""
        return _moved(path, self.mirror, self.mirrored)

    def install(self, is_users_folder: Callable[[str], bool]) -> None:
        """Point the import path and the editable installs at the checkout, where they point at the working tree."""

        def inside(path: str) -> str:
            real = os.path.realpath(path)
            is_movable = os.path.isabs(path) and self.outside(path) == path and self.outside(real) == real
            if is_movable and is_users_folder(os.path.join(real, "")):
                moved = _moved(real, self.origin, self.root)
                return path if moved == real else os.path.normpath(moved)
            return path

        sys.path[:] = map(inside, sys.path)
        for name, finder in list(sys.modules.items()):
            if name.startswith("__editable__"):
                mapping = getattr(finder, "MAPPING", {})
                mapping.update({package: inside(path) for package, path in mapping.items()})
                for paths in getattr(finder, "NAMESPACES", {}).values():
                    paths[:] = map(inside, paths)
        ImportWatcher(dict.fromkeys(self.modules, self.refuse_installed_copy)).install()

    def refuse_installed_copy(self, module: Any) -> None:
        if "-packages" + os.sep in str(getattr(module, "__file__", "")):
            raise SystemExit(installed_copy_reason(module.__name__))

    def is_own_link(self, path: str) -> bool:
        """Whether a path is a link that the harness made, from the checkout to the user's own file."""
        return os.path.islink(path) and unobserved_readlink(path) == self.outside(path)

    def detach(self, path: str, keeps_content: bool) -> None:
        """Before a write, replace a checkout's link to an untracked file of the working tree by a real file.

        The new file is a copy if `keeps_content` is true, and is empty otherwise.
        """
        if not (self.is_own_link(path) and path.startswith(self.root) and os.path.isfile(path)):
            return
        import shutil

        copy = f"{path}.{os.getpid()}.part"
        shutil.copyfile(path if keeps_content else os.devnull, copy)
        shutil.copystat(path, copy)
        os.replace(copy, path)


class Tracer:
    """Writes a line to the trace for each of the user's files and variables that this process looks at."""

    def __init__(self) -> None:
        self.trace, self.project = os.environ[TRACE], os.path.join(os.environ[PROJECT], "")
        self.ignored = tuple(os.path.join(path, "") for path in os.environ[IGNORED].split(os.pathsep))
        prefixes = {
            os.path.join(path, "") for path in (sys.prefix, sys.base_prefix, os.path.dirname(os.__file__))
        }
        self.python_folders = tuple(path for path in prefixes if not self.project.startswith(path))
        self.redirection = Redirection(*os.environ[CHECKOUT].split("\n")) if CHECKOUT in os.environ else None
        self.home = os.path.expanduser("~")
        self.result_endings = tuple(os.environ[RESULT_ENDINGS].split(os.pathsep))
        self.last_kind: dict[str, str] = {}
        """By path, the kind of the last line that was written. A repeat is not written again."""
        self.users_folders: dict[str, bool] = {}
        """The answers of `is_users_folder` so far."""
        self.changed_results: set[str] = set()
        self.said: set[tuple[str, str]] = set()
        """The kinds and texts of the lines that are written only once."""
        self.users_code: dict[str, bool] = {}
        """By a source file's name, whether that file is the user's."""
        self.variables = {name: value for name, value in os.environ.items() if name.startswith(TRACE)}
        self.copier: tuple[int, int] | None = None
        """The frame's id and the instruction of the code that last iterated over `os.environ`, as a copy does."""
        self.is_compiling: Callable[[], bool] = bool
        self.is_copying = False
        self.parsers: Any = None
        self.events = {
            "open": self.on_open,
            "import": self.on_import,
            "os.mkdir": self.on_mkdir,
            "glob.glob/2": self.on_glob,
            "pathlib.Path.glob": lambda folder, pattern: self.on_glob(pattern, True, folder),
            "pathlib.Path.rglob": lambda folder, pattern: self.on_glob(f"**/{pattern}", True, folder),
            "os.rename": lambda old, new, *_: self.record_change("write", new),
            "os.listdir": self.on_listing,
            "os.scandir": self.on_listing,
            "os.system": lambda line: self.on_program("sh", ["sh", line]),
            "subprocess.Popen": self.on_program,
        }
        if sys.version_info < (3, 10):  # noqa: UP036
            self.events["glob.glob"] = self.on_glob

    def install(self) -> None:
        """Start to trace this process. An audit hook cannot be removed again."""
        self.write("python", "")
        for folder in editable_folders():
            self.write("editable", folder)
        if self.redirection:
            self.redirection.install(self.is_users_folder)
        sys.addaudithook(self.audit)
        Observed(os.stat, self.on_probe).install()
        Observed(os.access, self.on_probe).install()
        Observed(os.readlink, self.on_readlink).install()
        self.watch_variables()
        atexit.register(lambda: self.write("packages", " ".join(imported_packages())))
        atexit.register(self.name_mlflow_store)
        hooks: dict[str, Callable[[Any], None]] = {
            "torch.serialization": self.watch_torch,
            "torch.compiler": self.watch_compiler,
        }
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

    def write_once(self, kind: str, text: str, state: str = "") -> None:
        if (kind, text) not in self.said:
            self.said.add((kind, text))
            self.write(kind, text, state)

    def asking_frame(self) -> Any:
        """The frame of the code that asked for what is being traced, past this module and `GO_BETWEENS`."""
        frame: Any = sys._getframe(1)
        while frame.f_back and (frame.f_globals is globals() or self.is_go_between(frame)):
            frame = frame.f_back
        return frame

    def is_go_between(self, frame: Any) -> bool:
        return module_of(frame) in GO_BETWEENS and not self.is_users_code(frame)

    def is_users_code(self, frame: Any) -> bool:
        file = frame.f_code.co_filename
        if file not in self.users_code:
            self.users_code[file] = False  # Looking at the path may lead back here.
            is_own = not file.startswith(("<frozen", __file__)) and self.users_path(file) is not None
            self.users_code[file] = is_own or any(library in file for library in CONFIG_LIBRARIES)
        return self.users_code[file]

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

    def outside(self, path: str) -> str:
        """Convert a path in the checkout, if there is a checkout, to the user's original path."""
        return self.redirection.outside(path) if self.redirection else path

    def is_users_folder(self, folder: str) -> bool:
        """Whether the files in a folder may be the user's. `folder` ends in a separator."""
        if folder.startswith(self.python_folders):
            return False
        folder = os.path.join(self.outside(folder), "")
        if folder.startswith(self.ignored + self.python_folders):
            return False
        if folder.startswith(SYSTEM) and not folder.startswith(self.project):
            return False
        below = folder[len(os.path.commonpath([folder, self.project])) :].split(os.sep)
        return not any(part.startswith((".", *COMPILER_CACHES)) or part.endswith(INSTALLED) for part in below)

    def record(self, kind: str, given: Any) -> None:
        """Write a line of this kind for a path, if the path is the user's and the line would say something new."""
        path = self.users_path(given)
        if path and self.last_kind.get(path) != kind:
            self.last_kind[path] = kind
            self.write(kind, path, signature(path))

    def record_change(self, kind: str, given: Any, is_update: bool = False) -> None:
        """Record a change to the file at the path `given`. `kind` is `write`, `append` or `update`.

        A result file is copied first if it may hold other runs' results: that is, if the file is appended to,
        updated in place, or read and then written again.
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

    def detach(self, given: Any, keeps_content: bool) -> None:
        """In a checkout, keep a write from reaching the working tree through a link."""
        if self.redirection and isinstance(given, (str, bytes, os.PathLike)):
            self.is_copying = True
            try:
                self.redirection.detach(os.path.abspath(os.fsdecode(given)), keeps_content)
            finally:
                self.is_copying = False

    def on_open(self, path: Any, mode: str | None, flags: int) -> None:
        """Handle the audit event `open`. Frame 2 is the code that opens the file, so only `audit` may call this."""
        if flags & WRITING:
            is_update = flags & os.O_RDWR and not flags & os.O_TRUNC
            kind = "update" if is_update else "write"
            if flags & os.O_APPEND:
                kind = "append"
            self.detach(path, keeps_content=not flags & os.O_TRUNC)
            self.record_change(kind, path, bool(is_update))
        elif (
            isinstance(path, str) and path.endswith(".pyc") and sys._getframe(2).f_code.co_name == "get_data"
        ):
            self.refuse_users_bytecode(path)
        elif mode is not None or (self.users_path(path) and signature(path) not in ("", ABSENT)):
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
        """Record that a folder is listed, unless the listing is part of an import or of a recorded glob."""
        frame: Any = sys._getframe(2)
        if "importlib" in frame.f_code.co_filename or "pkg_resources" in frame.f_code.co_filename:
            return
        while frame and self.is_go_between(frame):
            if module_of(frame) == "glob" or frame.f_code.co_name in ("glob", "rglob"):
                return
            frame = frame.f_back
        self.on_glob("*", False, "." if folder is None else folder)

    def on_glob(self, pattern: Any, is_recursive: bool, folder: Any = None, _: Any = None) -> None:
        """Record a pattern whose matches the process asks for, as an absolute pattern."""
        if isinstance(folder, int):
            return
        root = os.path.abspath(os.fsdecode(folder or "."))
        pattern = os.fsdecode(pattern)
        if ".so." in pattern:  # torch looks for CUDA's libraries all along the import path.
            return
        if not is_recursive:
            pattern = pattern.replace("**", "*")
        is_shared = root in (self.home, os.environ.get("TMPDIR", "/tmp")) and not root.startswith(
            self.project[:-1]
        )
        is_whole_shared_folder = is_shared and pattern == "*"
        if self.users_path(os.path.join(root, pattern)) and not is_whole_shared_folder:
            self.write_once("list", f"{root}\0{pattern}")

    def on_probe(self, given: Any) -> None:
        """Record whether the path `given` exists.

        A check outside the project, or for a hidden file such as `.git`, is recorded only if the user's code made
        the check, since libraries make such checks too.
        """
        path = self.users_path(given)
        if not path or self.is_copying or path in self.last_kind or ("probe", path) in self.said:
            return
        is_in_project = self.outside(path).startswith(self.project) and not os.path.basename(path).startswith(
            "."
        )
        if is_in_project or self.is_users_code(self.asking_frame()):
            self.write_once("probe", path, ABSENT if signature(path) == ABSENT else PRESENT)

    def on_readlink(self, given: Any) -> None:
        # `users_path` would resolve a path with `..` in it, and so read the link again.
        path = os.path.abspath(os.fsdecode(given))
        if self.users_path(path) and not (self.redirection and self.redirection.is_own_link(path)):
            self.write_once("link", path)

    def on_mkdir(self, given: Any, _: int, folder_descriptor: int) -> None:
        path = self.users_path(given)
        if path and folder_descriptor == -1 and signature(path) == ABSENT:
            self.write("mkdir", path)

    def on_import(self, name: str, path: str | None, *_: Any) -> None:
        """Handle the audit event `import`, and record the module's file if the module is compiled.

        For a top-level import by the user's code, also record the module's name, and whether a module of that name
        exists in the first folder of `sys.path`, where it would take precedence.
        """
        self.record("read", path)
        if "." in name or not self.is_users_code(self.asking_frame()):
            return
        self.write_once("module", name)
        for file in (f"{name}.py", f"{name}/__init__.py"):
            self.on_probe(os.path.join(sys.path[0], file))

    def watch_variables(self) -> None:
        """Record the environment variables that the user's code reads by name.

        Copying the whole of `os.environ` does not count as reading any variable.
        """
        mapping: Any = type(os.environ)
        get, iterate = mapping.__getitem__, mapping.__iter__

        def traced_get(environment: Any, name: Any) -> Any:
            if not self.is_compiling():
                frame = self.asking_frame()
                if self.is_users_code(frame) and self.copier != (id(frame), frame.f_lasti):
                    self.write_once("variable", os.fsdecode(name))
            return get(environment, name)

        def traced_iterate(environment: Any) -> Any:
            if not self.is_compiling():
                frame = self.asking_frame()
                self.copier = id(frame), frame.f_lasti
            return iterate(environment)

        mapping.__getitem__, mapping.__iter__ = traced_get, traced_iterate

    def watch_compiler(self, compiler: Any) -> None:
        """Stop tracing variables while `torch.compile` is compiling, given the module `torch.compiler`.

        The compiler follows a read of a variable into this module, and cannot compile code that inspects frames.
        """
        self.is_compiling = getattr(compiler, "is_dynamo_compiling", bool)

    def on_program(self, program: Any, words: Any, folder: Any = None, environment: Any = None) -> None:
        """Record the files on a started program's command line, since only Python's own reads can be traced."""
        if isinstance(words, (str, bytes)):
            words = [words]
        words = [os.fsdecode(word) for word in words]
        name = os.path.basename(os.fsdecode(program))
        is_shell = name in ("sh", "bash")
        if is_shell or "python" in name:
            self.pass_on(os.environ if environment is None else environment)
        if is_shell:
            words += [part.strip("'\";") for word in words for part in word.split()]
        paths = [self.users_path(os.path.join(os.fsdecode(folder or ""), word)) for word in words]
        named = [path for path in paths if path and signature(path) not in ("", ABSENT)]
        for path in named:
            self.write("named", path, signature(path))
        if (is_shell or named) and "python" not in name:
            self.write("program", "")

    def pass_on(self, environment: Any) -> None:
        """Add the tracer's variables to a child process's `environment`, if the child's PYTHONPATH lacks the tracer."""
        if not hasattr(environment, "update") or any(isinstance(name, bytes) for name in environment):
            return
        here, path = os.path.dirname(__file__), os.fspath(environment.get("PYTHONPATH", ""))
        if here not in path.split(os.pathsep):
            environment.update(self.variables, PYTHONPATH=os.pathsep.join(filter(None, [here, path])))

    def watch_torch(self, serialization: Any) -> None:
        """Wrap `torch.save`, which writes from C++, where no audit event is raised."""
        import functools

        save = serialization.save

        @functools.wraps(save)
        def traced(obj: Any, f: Any, *arguments: Any, **options: Any) -> Any:
            self.detach(f, keeps_content=False)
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
