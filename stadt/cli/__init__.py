"""The `stadt` command."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Sequence

from stadt.cli.parser import parse
from stadt.errors import StadtError
from stadt.runtime.origins import is_library, is_ours


def _raised_by_user(error: Exception) -> str | None:
    """A report of an exception that the user's own code led to, or None if it is stadt's."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.line and not is_ours(frame.filename) and not is_library(frame.filename)]
    if not own:
        return None
    return (
        f"{own[-1].filename}:{own[-1].lineno}: {type(error).__name__}: {error}\n    {own[-1].line}\n"
        "Check that the function runs with these arguments; --example gives it real ones."
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 for a refusal or a mismatch. A call that cannot be parsed exits with 2."""
    flags = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        flags.run(flags)
        sys.stdout.flush()
    except StadtError as error:
        report = str(error)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if not (report := _raised_by_user(error) or ""):
            raise
    else:
        return 0
    print(f"stadt: {report}", file=sys.stderr)
    return 1
