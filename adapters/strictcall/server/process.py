"""Runs the app under uvicorn until the process is told to stop."""

import asyncio
import gc
import logging
import signal
import socket

import uvicorn
from starlette.applications import Starlette

_GRACE_SECONDS = 5


def serve_until_signal(app: Starlette, listener: socket.socket, banner: str) -> None:
    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # What is still running then ends with an error that clients can read.
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, app.state.service.end_requests)
            await super().shutdown(sockets)

    # A 500 tells its client that the cause is in the log.
    failures = logging.getLogger("strictcall.server.errors")
    failures.addHandler(logging.StreamHandler())
    failures.propagate = False
    server = Server(
        uvicorn.Config(
            app,
            log_level="warning",
            # Longer than clients' own 5 s, so that none reuses a connection as it is being closed.
            timeout_keep_alive=30,
            timeout_graceful_shutdown=2 * _GRACE_SECONDS,
        )
    )
    # uvicorn raises the signal again once it has stopped, which would skip the caller's clean-up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    # A full collection holds the GIL. This spares it all that was imported and loaded.
    gc.freeze()
    print(banner, flush=True)
    server.run([listener])
