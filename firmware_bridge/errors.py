"""The error that users see, and how every command reports it."""

import os
import sys
from collections.abc import Callable


class UserError(Exception):
    """A mistake that the user can mend. The message names the file or option, and the mend."""


def run_command(program: str, action: Callable[[], int | None]) -> int:
    """Run a command's action and return its exit status, with one message instead of a traceback."""
    try:
        status = action() or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    print(f"{program}: {message}", file=sys.stderr)
    return 1
