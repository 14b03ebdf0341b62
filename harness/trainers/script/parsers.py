"""Inside a script's process, see what the script's parser makes of each setting, and respell switches for it.

The tracer loads this file when a parser is imported. The script may belong to another environment, so this uses
only the standard library of Python 3.8.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

EXPECTED = "HARNESS_TRACE_SETTINGS"
"""The environment variable that holds the JSON from `settings.expected`.

The name has the tracer's prefix, so that the tracer passes the variable on to a child with its own environment.
"""
CONTRADICTED = 78
"""The exit code of a script that is stopped before training, because a parsed value contradicts the recipe."""
OFF_WORDS = ("false", "0", "no", "off", "none", "")
OPPOSITE_PREFIXES = ("--no-", "--no_", "--no", "--disable-", "--disable_")
PLAIN_TYPES = (None, int, float, str, bool, list)
"""The values of argparse's `type` whose result can be compared with the recipe's value."""
MISSING = object()
"""Stands for a value that does not exist, since None is a value."""


class Setting:
    """One setting of the recipe, with the command-line arguments that stand for the setting."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.key, self.value = given["key"], given["value"]
        self.is_removed = given["is_removed"]
        """Whether `leave_one_out` takes this setting away."""
        self.sent: list[str] = given["words"]
        """The arguments that the command has for this setting."""
        self.words = self.sent
        """The arguments that the parser gets, after any respelling."""
        self.name: str = given["option"].lstrip("-")
        self.is_switch = isinstance(self.value, bool)

    def options(self, prefixes: Sequence[str] = ("--", "-")) -> Iterator[str]:
        """Yield the ways in which a parser may spell the option, or with `OPPOSITE_PREFIXES` the opposite option."""
        for name in dict.fromkeys([self.name, self.name.replace("_", "-"), self.name.replace("-", "_")]):
            yield from (prefix + name for prefix in prefixes)

    @property
    def sent_option(self) -> str:
        """The option on the command line, such as `--lr`. Empty if the setting was left out."""
        if not self.sent:
            return ""
        return self.sent[0].partition("=")[0]

    @property
    def sent_text(self) -> str | None:
        """The value on the command line. None for a bare flag, or for a setting that was left out."""
        if len(self.sent) > 1:
            return self.sent[1]
        if self.sent and "=" in self.sent[0]:
            return self.sent[0].partition("=")[2]
        return None

    def respell(self, arguments: list[str], words: list[str], at: int = 0) -> None:
        """Replace this setting's words in `arguments` by `words`. If there were none, insert at the index `at`."""
        if words == self.words:
            return
        if self.words:
            at = _find(arguments, self.words)
        arguments[at : at + len(self.words)] = words
        self.words = words

    def is_among(self, arguments: Sequence[str]) -> bool:
        return _find(arguments, self.sent) >= 0

    def is_contradicted_by(self, took: Any, is_plain: bool) -> bool:
        """Whether the parsed value, `took`, contradicts the recipe.

        `is_plain` is false where the script's own code converts the value, which may then be anything.
        """
        if self.value is None:
            return self.is_removed and not _is_off(took)
        if self.is_switch:
            return _is_off(took) == self.value
        return is_plain and not _same(self.value, took, len(self.words) > 2)


def _find(arguments: Sequence[str], words: Sequence[str]) -> int:
    """The index at which `words` first stand together in `arguments`, or -1."""
    places = range(len(arguments) - len(words) + 1)
    return next((at for at in places if list(arguments[at : at + len(words)]) == list(words)), -1)


def _is_off(took: Any) -> bool:
    if isinstance(took, str):
        return took.lower() in OFF_WORDS
    return took is None or (isinstance(took, (int, float, list, tuple)) and not took)


def _same(value: Any, took: Any, in_pieces: bool) -> bool:
    """Whether `took`, the value that the parser gave, may stand for the recipe's `value`.

    `in_pieces` says that `value` is a list that was sent as several command-line words.
    """
    if isinstance(took, (list, tuple)):
        items = value if isinstance(value, list) else [value]
        return len(items) == len(took) and all(_same(*pair, False) for pair in zip(items, took))  # noqa: B905
    if isinstance(value, list):
        return not in_pieces
    if not isinstance(took, (int, float, str)) or isinstance(value, dict):
        return True
    try:
        return float(value) == float(took) or str(value) == str(took)
    except (TypeError, ValueError):
        return took == value or not isinstance(value, str)


def _for_json(value: Any) -> Any:
    """A parsed value in a short form that JSON can hold."""
    if isinstance(value, (list, tuple)):
        return [_for_json(item) for item in value[:100]]
    if value is None or type(value) in (bool, int, str) or _is_finite_number(value):
        return value
    return str(value)[:200]


def _is_finite_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e308


class Watcher:
    """Wraps the parsing function of each parser library that the script imports."""

    def __init__(self, write: Callable[[str, str], None]) -> None:
        """`write(kind, text)` adds a line to the trial's trace."""
        self.write, self.expected = write, json.loads(os.environ[EXPECTED])
        self.started_with = list(sys.argv)

    def settings(self) -> list[Setting]:
        """The recipe's settings. Empty in a process without the command's arguments, such as a script's child."""
        settings = [Setting(given) for given in self.expected["settings"]]
        if any(setting.sent for setting in settings):
            argv = max(sys.argv, self.started_with, key=len)  # The script may have removed some.
            is_the_script = all(setting.is_among(argv) for setting in settings)
        else:
            stem = os.path.splitext(os.path.basename(sys.argv[0]))[0]
            is_the_script = stem == "__main__" or any(stem in word for word in self.expected["command"])
        return settings if is_the_script else []

    def report(
        self,
        seen: Mapping[Setting, tuple[Any, bool]],
        others: Mapping[str, Any],
        ignored: Sequence[Setting] = (),
    ) -> None:
        """Record what was parsed, and end the process if that contradicts the recipe.

        Args:
            seen: For each setting, the parsed value and `is_plain`, as in `Setting.is_contradicted_by`.
            others: All that the parser gave, by name. The numbers are kept, so that printing one gives no metric.
            ignored: The settings that the parser passed over.
        """
        settings = {
            setting.key: {
                "took": _for_json(took),
                "words": setting.words if setting.words != setting.sent else None,
                "is_off": _is_off(took),
                "contradicts": setting.is_contradicted_by(took, is_plain),
            }
            for setting, (took, is_plain) in seen.items()
        }
        numbers = {str(name): value for name, value in others.items() if _is_finite_number(value)}
        ignored_keys = [setting.key for setting in ignored]
        self.write("parsed", json.dumps({"settings": settings, "numbers": numbers, "ignored": ignored_keys}))
        if any(found["contradicts"] for found in settings.values()):
            os._exit(CONTRADICTED)

    def watch(self, module: Any) -> None:
        """Wrap the parser in a module that has just been imported, by calling the method `watch_<package>`."""
        getattr(self, "watch_" + module.__name__.partition(".")[0])(module)

    def watch_argparse(self, argparse: Any) -> None:
        """Wrap argparse's private method, since parsers that are built on argparse replace the public ones."""
        parse = argparse.ArgumentParser._parse_known_args

        @functools.wraps(parse)
        def watched(parser: Any, arguments: list[str], *rest: Any, **options: Any) -> Any:
            arguments, settings = list(arguments), self.settings()
            looked_up = [_ArgparseOption(parser, setting) for setting in settings]
            known = [option for option in looked_up if option.action]
            is_command_line = bool(arguments) or len(sys.argv) < 2
            if not is_command_line or not all(option.setting.is_among(arguments) for option in known):
                return parse(parser, arguments, *rest, **options)
            for option in known:
                option.respell(arguments)
            namespace, extra = parse(parser, arguments, *rest, **options)
            if settings:
                taken = {option.setting: option.took(namespace) for option in known}
                seen = {setting: found for setting, found in taken.items() if found[0] is not MISSING}
                ignored = [
                    setting
                    for setting in settings
                    if setting.sent_option.startswith("--") and setting.sent[0] in extra
                ]
                self.report(seen, vars(namespace), ignored)
            return namespace, extra

        argparse.ArgumentParser._parse_known_args = watched

    def watch_click(self, core: Any) -> None:
        parse = core.Command.parse_args

        @functools.wraps(parse)
        def watched(command: Any, context: Any, arguments: list[str]) -> Any:
            options = {name: item for item in command.params for name in (*item.opts, *item.secondary_opts)}
            known = {}
            for setting in self.settings():
                option = next((options[name] for name in setting.options() if name in options), None)
                if not option or not setting.is_among(arguments):
                    continue
                if setting.sent_option in ("", *option.opts, *option.secondary_opts):
                    known[setting] = option
                    if setting.is_switch:
                        setting.respell(arguments, _click_switch(option, setting))
            rest = parse(command, context, arguments)
            seen = {}
            for setting, option in known.items():
                if option.name in context.params:
                    is_plain = option.type.name in ("text", "integer", "float") and not option.callback
                    seen[setting] = context.params[option.name], is_plain
            if known:
                self.report(seen, context.params)
            return rest

        core.Command.parse_args = watched

    def watch_absl(self, flagvalues: Any) -> None:
        parse = flagvalues.FlagValues.__call__

        @functools.wraps(parse)
        def watched(flags: Any, argv: Sequence[str], *rest: Any, **options: Any) -> Any:
            known = [
                setting for setting in self.settings() if setting.name in flags and setting.is_among(argv)
            ]
            if not known or list(argv[1:]) != sys.argv[1:]:
                return parse(flags, argv, *rest, **options)
            arguments = list(argv)
            for setting in known:
                _respell_for_absl(arguments, setting, flags[setting.name])
            left = parse(flags, arguments, *rest, **options)
            seen = {}
            for setting in known:
                kind = flags[setting.name].flag_type()
                is_plain = kind in ("int", "float", "string") or "list" in kind
                seen[setting] = flags[setting.name].value, is_plain
            self.report(seen, flags.flag_values_dict())
            return left

        flagvalues.FlagValues.__call__ = watched

    def watch_tyro(self, tyro: Any) -> None:
        cli = tyro.cli

        @functools.wraps(cli)
        def watched(target: Any, *rest: Any, **options: Any) -> Any:
            settings = self.settings()
            if not settings or options.get("args") is not None or not callable(target):
                return cli(target, *rest, **options)
            arguments = sys.argv[1:]
            for setting in settings:
                default = _default_of(options.get("default") or target, setting.name)
                if setting.is_switch and isinstance(default, bool):
                    _respell_for_tyro(arguments, setting, default)

            def check(parsed: Any) -> None:
                taken = {setting: _member(parsed, setting.name) for setting in settings}
                others = parsed if isinstance(parsed, dict) else getattr(parsed, "__dict__", {})
                # A dataclass may change a value as it is built, so only on and off are compared.
                seen = {setting: (took, False) for setting, took in taken.items() if took is not MISSING}
                self.report(seen, others)

            if inspect.isfunction(target):
                return cli(_checking(target, check), *rest, **{**options, "args": arguments})
            parsed = cli(target, *rest, **{**options, "args": arguments})
            check(parsed[0] if options.get("return_unknown_args") else parsed)
            return parsed

        tyro.cli = watched

    def watch_fire(self, fire: Any) -> None:
        """Wrap `fire.Fire`, to report the settings and to respell switches as `True` and `False`.

        Fire reads values as Python literals, so `false` would arrive as a non-empty string, which counts as true.
        """
        run = fire.Fire

        @functools.wraps(run)
        def watched(component: Any = None, command: Any = None, *rest: Any, **options: Any) -> Any:
            settings = self.settings()
            if not settings or command is not None or component is None:
                return run(component, command, *rest, **options)
            arguments = sys.argv[1:]
            target = component
            if isinstance(component, dict) and arguments:
                target = component.get(arguments[0])
            seen: dict[Setting, tuple[Any, bool]] = {}
            for setting in settings:
                default = _default_of(target, setting.name)
                if setting.is_switch and (setting.sent or default is not MISSING):
                    setting.respell(arguments, [f"--{setting.name}={setting.value}"], at=len(arguments))
                    seen[setting] = setting.value, False
                elif not setting.sent and default is not MISSING:
                    seen[setting] = default, False
            self.report(seen, {})
            return run(component, arguments, *rest, **options)

        if not hasattr(run, "__wrapped__"):
            fire.Fire = watched


class _ArgparseOption:
    """The option that an argparse parser has for one setting."""

    def __init__(self, parser: Any, setting: Setting) -> None:
        self.setting, self.parser = setting, parser
        actions = parser._option_string_actions
        positive = next((actions[name] for name in setting.options() if name in actions), None)
        self.negative = ""
        """The parser's flag for the opposite of a switch, such as `--no-norm`, or empty."""
        if setting.is_switch:
            opposites = (name for name in setting.options(OPPOSITE_PREFIXES) if name in actions)
            self.negative = next((name for name in opposites if actions[name].nargs == 0), "")
        self.action = positive or actions.get(self.negative)
        """The parser's action for the setting. None if the parser has none."""
        self.is_opposite = positive is None
        sent = actions.get(setting.sent_option)
        if self.action and sent and sent.dest != self.action.dest:
            # The study spells the setting with an option that means something else to the script.
            self.action = None

    def respell(self, arguments: list[str]) -> None:
        if self.setting.is_switch:
            self.setting.respell(arguments, self._switch_words())

    def _switch_words(self) -> list[str]:
        """The arguments that switch the setting on or off in this parser."""
        setting, action = self.setting, self.action
        if self.is_opposite:
            return [] if setting.value else [self.negative]
        if not setting.sent and self._default is not None and _is_off(self._default):
            return []
        option = next(name for name in setting.options() if name in action.option_strings)
        if action.nargs != 0:
            return self._words_with_value(option)
        if setting.value:
            return [option]
        if self.negative in action.option_strings:
            return [self.negative]
        for other in self.parser._actions:
            if other is not action and other.dest == action.dest and other.const is False:
                return [other.option_strings[0]]
        return []

    @property
    def _default(self) -> Any:
        """The setting's default. Where several actions set one value, argparse takes the first one's."""
        first = next(other for other in self.parser._actions if other.dest == self.action.dest)
        return first.default

    def _words_with_value(self, option: str) -> list[str]:
        """The arguments that set a switch whose `option` takes a value, such as `--norm False`.

        Several spellings are tried, and the first that the option's `type` converts to the recipe's value is used.
        """
        setting, action = self.setting, self.action
        texts = ["True", "true", "1", "yes"] if setting.value else ["False", "false", "0", "no", ""]
        if setting.sent_text is None and setting.value and action.nargs == "?":
            return setting.sent
        reads_text_itself = action.type is None and type(action).__module__ != "argparse"
        if reads_text_itself and not setting.sent_text:
            return [f"{option}={texts[1]}"]
        if not callable(action.type):
            return setting.sent
        if setting.sent_text:
            texts.insert(0, setting.sent_text)
        for text in texts:
            try:
                read = action.type(text)
            except Exception:  # The script's own converter refuses this spelling, in whichever way it likes.
                continue
            if isinstance(read, int) and bool(read) == setting.value:
                return setting.sent if text == setting.sent_text else [option, text]
        return setting.sent

    def took(self, namespace: Any) -> tuple[Any, bool]:
        """The setting's value in argparse's `namespace`, or `MISSING`, and whether the value is plain.

        A plain value was not converted by the script's own code, and so can be compared with the recipe's value.
        """
        action = self.action
        value = getattr(namespace, action.dest, MISSING)
        if value is MISSING:
            return MISSING, False
        if self.setting.is_switch and action.nargs == 0 and action.const is not None:
            if action.dest == self.setting.name.replace("-", "_") and isinstance(value, bool):
                return value, True
            is_flag_set = value == action.const
            return is_flag_set != self.is_opposite, True
        if self.setting.is_switch and isinstance(value, str) and isinstance(self._default, bool):
            return bool(value), True  # Where a script expects True or False, any text is true.
        return value, action.type in PLAIN_TYPES and type(action).__name__ == "_StoreAction"


def _respell_for_absl(arguments: list[str], setting: Setting, flag: Any) -> None:
    """Spell a switch as `--x` or `--nox`, and a list as the kind of flag needs."""
    name, value, kind = setting.name, setting.value, flag.flag_type()
    if setting.is_switch and flag.boolean:
        if setting.sent or flag.default is not False:
            setting.respell(arguments, [f"--{name}" if value else f"--no{name}"], at=1)
    elif isinstance(value, list) and kind.startswith("multi "):
        setting.respell(arguments, [f"--{name}={item}" for item in value])
    elif isinstance(value, list) and "list" in kind:
        separator = "," if "comma" in kind else " "
        setting.respell(arguments, [f"--{name}={separator.join(map(str, value))}"])


def _respell_for_tyro(arguments: list[str], setting: Setting, default: bool) -> None:
    """Spell a switch as `--x` or `--no-x`, if it was sent as `--x=true`, or was left out and is on by default."""
    has_value = len(setting.sent) == 1 and "=" in setting.sent[0]
    if has_value or (default and not setting.sent):
        above, dot, name = setting.name.rpartition(".")
        if not setting.value:
            name = f"no-{name}"
        setting.respell(arguments, [f"--{above}{dot}{name}".replace("_", "-")], at=len(arguments))


def _click_switch(option: Any, setting: Setting) -> list[str]:
    """The arguments that switch a setting on or off for a click option."""
    if not setting.sent and option.default is False:
        return []
    if getattr(option, "is_flag", False):
        return option.opts[:1] if setting.value else option.secondary_opts[:1]
    if option.type.name == "boolean" and setting.sent_text is None:
        return [option.opts[0], str(setting.value)]
    return setting.sent


def _member(holder: Any, dotted: str) -> Any:
    """The value under a dotted name in nested dicts or objects, or `MISSING`."""
    for name in dotted.replace("-", "_").split("."):
        holder = holder.get(name, MISSING) if isinstance(holder, dict) else getattr(holder, name, MISSING)
    return holder


def _default_of(target: Any, dotted: str) -> Any:
    """The default of a function's or a class's parameter, or `MISSING`. A dotted name reaches into dataclasses."""
    if not (inspect.isclass(target) or inspect.isroutine(target)):
        return _member(target, dotted)
    name, _, rest = dotted.replace("-", "_").partition(".")
    try:
        parameter = inspect.signature(target).parameters[name]
    except (KeyError, TypeError, ValueError):
        return MISSING
    if not rest:
        return MISSING if parameter.default is parameter.empty else parameter.default
    inner = _member(parameter.default, rest)
    if inner is MISSING:
        return _default_of(parameter.annotation, rest)
    return inner


def _checking(function: Any, check: Callable[[Any], None]) -> Any:
    """Wrap a function, so that `check` first gets the arguments of each call by name."""

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        check(dict(inspect.signature(function).bind(*arguments, **options).arguments))
        return function(*arguments, **options)

    return checked
