"""The `stadt` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import stadt
from stadt.cli.targets import example_arguments, load_function
from stadt.driver.arguments import Wrt
from stadt.driver.inspection import STAGES
from stadt.driver.settings import BACKENDS
from stadt.errors import StadtError
from stadt.passes.pipelines import LEVELS

_EXAMPLES = """examples:
  stadt show model.py:loss --args 'f64[:]' 'f64[:,:]' int
  stadt show model.py:loss --example make_inputs --wrt w b --backend native
  stadt show package.model:loss --stage ssa
"""


def _parser() -> argparse.ArgumentParser:
    plain = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="stadt", description=stadt.__doc__, epilog=_EXAMPLES, formatter_class=plain)
    parser.add_argument("--version", action="version", version=f"stadt {stadt.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("show", help="print a function's adjoint", epilog=_EXAMPLES, formatter_class=plain)
    show.add_argument("target", help="FILE.py:FUNCTION or MODULE:FUNCTION; the file is imported")
    given = show.add_mutually_exclusive_group()
    given.add_argument(
        "--args", nargs="+", metavar="TYPE", help="argument types, such as f64[:,:], f32[3], float or int"
    )
    given.add_argument("--example", metavar="FUNCTION", help="a function in the same file that returns the arguments")
    show.add_argument("--wrt", nargs="+", metavar="ARGUMENT", help="positions or names (default: the first)")
    show.add_argument("--stage", choices=STAGES, default="python")
    show.add_argument("--pipeline", help="O0, O1, O2, or pass names separated by commas")
    show.add_argument("--backend", choices=BACKENDS)
    return parser


def _show(flags: argparse.Namespace) -> str:
    function, module = load_function(flags.target)
    args = example_arguments(function, module, flags.args, flags.example)
    decorated = getattr(function, "_settings", None)
    names = [part for group in flags.wrt or () for part in group.split(",") if part]
    declared: Wrt = getattr(function, "_wrt", 0)
    wrt = tuple(int(name) if name.lstrip("-").isdigit() else name for name in names) or declared
    pipeline = flags.pipeline if flags.pipeline in (None, *LEVELS) else flags.pipeline.split(",")
    options = {"pipeline": pipeline or (decorated.passes if decorated else "O2"), "backend": flags.backend or "auto"}
    return stadt.source(function, *args, wrt=wrt, stage=flags.stage, **options)


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    try:
        print(_show(flags), end="")
    except StadtError as error:
        print(f"stadt: {error}", file=sys.stderr)
        return 1
    return 0
