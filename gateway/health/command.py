"""Runs an operator's command, such as a backend's `restart`."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

KEPT_OUTPUT_BYTES = 2000


class Exit(NamedTuple):
    status: int | None
    """None if it could not be started, or was killed at its time limit."""
    summary: str
    output: str = ""
    """The end of it. It may hold secrets, so it is never logged."""


async def run_command(command: Sequence[str], environment: Mapping[str, str], seconds: float) -> Exit:
    # The output goes to a file, since an engine that the command leaves running would hold a pipe open.
    with TemporaryFile() as output:
        try:
            child = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | environment,
                start_new_session=True,
            )
        except OSError as error:
            return Exit(None, f"could not be started: {error.strerror}")
        status = None
        try:
            with suppress(TimeoutError):
                status = await asyncio.wait_for(child.wait(), seconds)
        finally:
            if status is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        start = max(os.fstat(output.fileno()).st_size - KEPT_OUTPUT_BYTES, 0)
        tail = os.pread(output.fileno(), KEPT_OUTPUT_BYTES, start).decode(errors="replace")
    summary = f"was killed after {seconds:g} seconds" if status is None else f"exited with status {status}"
    return Exit(status, summary, tail)
