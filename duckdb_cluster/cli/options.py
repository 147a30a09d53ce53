"""Option syntax that all commands share: flags, arguments in error messages, and unknown options."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from duckdb_cluster.errors import Argument, find_closest_name


def get_flags(name: str) -> list[str]:
    """Return the flags of a parameter, the shortest first."""
    return [f"-{name}"] * (len(name) == 1) + ["--" + name.replace("_", "-")]


def format_option(argument: Argument) -> str:
    """Return the shell words that pass `argument`. This is the inverse of `ParameterType.read_words`."""
    flag, value = get_flags(argument.name)[0], argument.value
    if isinstance(value, bool):
        return flag if value else f"--no-{flag.lstrip('-')}"
    if isinstance(value, Mapping):
        # One entry per occurrence, which an option that takes a single word accepts too.
        occurrences = [[f"{key}={','.join(map(_format_word, _as_list(item)))}"] for key, item in value.items()]
    elif (items := _as_list(value)) and all(isinstance(item, list | tuple) for item in items):
        occurrences = [list(map(_format_word, item)) for item in items]
    else:
        occurrences = [list(map(_format_word, items))]
    join_words = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join_words([word for words in occurrences for word in (flag, *words)])


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _format_word(value: object) -> str:
    return "..." if value is ... else str(value)


class CommandParser(argparse.ArgumentParser):
    """A parser that suggests the closest valid option for an unknown one."""

    def __init__(self, **kwargs: Any) -> None:
        self._positional_names: set[str] = set()
        super().__init__(**kwargs)

    def add_argument(self, *args: Any, **kwargs: Any) -> argparse.Action:
        action = super().add_argument(*args, **kwargs)
        if not action.option_strings:
            self._positional_names.add(action.dest)
        return action

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, extra_words = self.parse_known_args(args, namespace)
        if flag := next((word.partition("=")[0] for word in extra_words if word.startswith("-")), None):
            flags = [get_flags(name)[-1] for name in ("help", *vars(options)) if name not in self._positional_names]
            self.exit(2, f"{self.prog}: unknown option {flag}. Did you mean {find_closest_name(flag, flags)}?\n")
        if extra_words:
            self.error(f"unexpected arguments: {shlex.join(extra_words)}")
        return options
