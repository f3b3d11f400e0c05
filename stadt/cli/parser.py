"""The commands, their options and their help."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import stadt
from stadt.cli import commands
from stadt.cli.targets import suggestion
from stadt.driver.settings import BACKENDS
from stadt.inspect.stages import STAGES
from stadt.passes.pipelines import LEVELS, PASSES

_EXAMPLES = {
    "show": """
        stadt show model.py:loss --args 'f64[:]' 'f64[:,:]' int
        stadt show model.py:loss --example make_inputs --wrt w x --backend native
        stadt show model:loss --stage ssa
        stadt show model.py:loss --example make_inputs --diff cse
        stadt show model.py:loss --example make_inputs --html loss.html
    """,
    "explain": "stadt explain model.py:loss --example make_inputs",
    "check": """
        stadt check model.py:loss --example make_inputs --wrt w x
        stadt check model.py:loss --args 'f64[4]' 'f64[4,4]' 10
    """,
    "export": "stadt export model.py:loss --example make_inputs -o loss_gradient.py",
    "rules": "stadt rules linalg.sol",
    "cache": """
        stadt cache
        stadt cache clear
    """,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        cause, _, advice = message.partition("\n")
        self.exit(2, f"stadt: {cause}\n{advice or f'See {self.prog} --help.'}\n")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            choices = list(action.choices)
            self.error(f"there is no {action.dest} {value!r}\n{suggestion(value, choices)}Use {', '.join(choices)}.")

    def options(self) -> list[str]:
        return [name for action in self._actions for name in action.option_strings]


def _examples(text: str) -> str:
    return "examples:\n" + textwrap.indent(textwrap.dedent(text).strip(), "  ")


def _add_function(parser: _Parser) -> None:
    parser.add_argument("target", help="FILE.py:FUNCTION or MODULE:FUNCTION; the file is imported")
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--args", nargs="+", metavar="TYPE", help="types such as f64[:,:], f32[3] or int, or literals")
    given.add_argument("--example", metavar="FUNCTION", help="a function in the same file that returns the arguments")
    parser.add_argument("--wrt", nargs="+", metavar="ARGUMENT", help="positions or names (default: the first)")
    parser.add_argument("--pipeline", help=f"{', '.join(LEVELS)}, or pass names separated by commas")


def _add_run(parser: _Parser) -> None:
    _add_function(parser)
    parser.add_argument("--backend", choices=BACKENDS)


def _add_show(parser: _Parser) -> None:
    _add_run(parser)
    parser.add_argument("--stage", choices=STAGES, default="python", help="default: %(default)s")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--diff", choices=sorted({*LEVELS["O2"], *PASSES}), dest="pass", help="print what this pass changes"
    )
    form.add_argument("--html", metavar="FILE", help="write a page with your source beside the adjoint")


def _add_check(parser: _Parser) -> None:
    _add_run(parser)
    parser.add_argument("--rtol", type=float, help="default: 1e-5, or 2e-3 in single precision")


def _add_export(parser: _Parser) -> None:
    _add_function(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")


def _add_rules(parser: _Parser) -> None:
    parser.add_argument("name", nargs="?", default="", help="list only the names that contain this")
    parser.add_argument("--markdown", action="store_true", help="print a table with a row for each module")


def _add_cache(parser: _Parser) -> None:
    parser.add_argument("action", nargs="?", choices=("info", "clear"), default="info", help="default: %(default)s")


_COMMANDS: dict[str, tuple[Callable[[argparse.Namespace], None], Callable[[_Parser], None]]] = {
    "show": (commands.show, _add_show),
    "explain": (commands.explain, _add_run),
    "check": (commands.check, _add_check),
    "export": (commands.export, _add_export),
    "rules": (commands.rules, _add_rules),
    "cache": (commands.cache, _add_cache),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    firsts = "\n".join(text.strip().splitlines()[0] for text in _EXAMPLES.values())
    parser = _Parser(prog="stadt", description=stadt.__doc__, epilog=_examples(firsts), **style)
    parser.add_argument("--version", action="version", version=f"stadt {stadt.__version__}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (run, add_options) in _COMMANDS.items():
        summary, epilog = run.__doc__, _examples(_EXAMPLES[name])
        command = choices.add_parser(name, help=summary, description=summary, epilog=epilog, **style)
        command.set_defaults(run=run)
        add_options(command)
    flags, extra = parser.parse_known_args(arguments)
    chosen = choices.choices.get(flags.command, parser)
    if extra:
        close = suggestion(extra[0].partition("=")[0], chosen.options())
        chosen.error(f"{extra[0]} is not expected here\n{close}See {chosen.prog} --help.")
    if flags.command is None:
        parser.error(f"give a command\nUse {', '.join(_COMMANDS)}, or see stadt --help.")
    return flags
