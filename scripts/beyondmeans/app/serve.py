"""The command `beyondmeans app`: serves the application on the loopback address."""

import secrets
import signal
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.types import ASGIApp

from beyondmeans.app.access_control import AccessControlMiddleware
from beyondmeans.app.downloads import create_download_routes
from beyondmeans.app.pages.shiny_app import create_shiny_app
from beyondmeans.app.project.workspace import Workspace
from beyondmeans.errors import BeyondMeansError

_LOOPBACK_ADDRESS = "127.0.0.1"
_TOKEN_BYTE_COUNT = 32
_SHUTDOWN_TIMEOUT_SECONDS = 2


def serve_app(directory: Path | None, port: int, should_open_browser: bool) -> None:
    """Serve the application until Ctrl-C, SIGTERM or SIGHUP, then cancel all active runs.

    Args:
        directory: Root of the workspace, or None for the working directory. If it is given and is
            itself a project, the printed URL opens that project.
        port: TCP port, or 0 to let the operating system choose one.
        should_open_browser: Whether to open the URL in the default browser.
    """
    workspace = Workspace(directory or Path())
    token = secrets.token_urlsafe(_TOKEN_BYTE_COUNT)
    routes = [*create_download_routes(workspace), Mount("/", create_shiny_app(workspace))]
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: sys.exit())

    with (
        _create_listener(port) as listener,
        TemporaryDirectory(prefix="beyondmeans-") as private_directory,
    ):
        bound_port = listener.getsockname()[1]
        url = f"http://{_LOOPBACK_ADDRESS}:{bound_port}/?token={token}"
        if directory and workspace.root_project.exists:
            url += f"&project={workspace.root_project.key}"
        print(f"beyondmeans is at {url}\nLeave this window open. Ctrl-C stops it.", flush=True)
        if should_open_browser:
            _open_browser(url, Path(private_directory))
        app = AccessControlMiddleware(Starlette(routes=routes), token, bound_port)
        try:
            _run_server(app, listener)
        finally:
            workspace.cancel_runs()


def _create_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK_ADDRESS, port))
    except (OSError, OverflowError) as error:
        raise BeyondMeansError(
            f"Port {port} cannot be used. Leave out --port, and a free one is chosen."
        ) from error


def _open_browser(url: str, private_directory: Path) -> None:
    """Open `url` through a redirect page in `private_directory`.

    The URL contains the token, so it must not appear in the browser's command line, which every
    user of the machine can read.
    """
    redirect_page = private_directory / "open.html"
    redirect_page.write_text(f'<meta http-equiv="refresh" content="0; url={url}">', "utf-8")
    threading.Thread(target=webbrowser.open, args=[redirect_page.as_uri()], daemon=True).start()


def _run_server(app: ASGIApp, listener: socket.socket) -> None:
    server_config = uvicorn.Config(
        app,
        lifespan="off",
        log_level="warning",
        proxy_headers=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(server_config).run([listener])
