"""Serving the app with uvicorn: the socket, TLS, and a clean stop."""

import asyncio
import gc
import logging
import os
import socket
import ssl
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..executor.engine import Engine
from ..schemas import json_text
from ..schemas.errors import InvalidArgument, error_body
from .app import create_app
from .core import Service
from .logs import set_up_logging
from .settings import Settings, spelled

logger = logging.getLogger("flowlane")

# Longer than the minute for which most load balancers keep an idle connection.
_KEEP_ALIVE_SECONDS = 75


class _Protocol(HttpToolsProtocol):
    def send_400_response(self, msg: str) -> None:
        """For what isn't HTTP at all, and so never reaches the app."""
        body = json_text.dumps(error_body(InvalidArgument("the request is not valid HTTP")))
        head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close"
        self.transport.write(b"%s\r\ncontent-length: %d\r\n\r\n%s" % (head, len(body), body))
        self.transport.close()


class Server(uvicorn.Server):
    """Listens from the moment it is made. `run` answers until `should_exit` is set."""

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        tls = _tls_options(settings)
        self.service = Service(settings, engine)
        try:
            self._socket = _listen(settings)
        except InvalidArgument:
            self.service.folder.close()
            raise
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"{'https' if tls else 'http'}://{host}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            create_app(self.service),
            loop="uvloop",
            http=_Protocol,
            ws="none",
            lifespan="on",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            **tls,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])
        fields = {"url": self.url, "devices": list(map(str, self.service.engine.handlers))}
        logger.info("listening", extra={"fields": {**fields, "docs": f"{self.url}/docs"}})

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this doesn't raise the signal again, so the exit status is 0."""
        if self.should_exit:
            os._exit(128 + sig)
        self.should_exit = self.service.admission.draining = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open while work drains, so that the probes can say so."""
        logger.info("draining", extra={"fields": {"requests": self.service.admission.requests}})
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.service.settings.max_drain_seconds
        with suppress(TimeoutError):
            await asyncio.wait_for(self.service.drain(), deadline - loop.time())
        # What is left of the time goes to replies that are still being sent.
        overdue = loop.call_at(deadline, self._drop_connections)
        self.config.timeout_graceful_shutdown = int(max(deadline - loop.time(), 0)) + 2
        await super().shutdown(sockets)
        overdue.cancel()

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def serve(settings: Settings) -> None:
    """Make this process a server, until a signal stops it."""
    set_up_logging(settings)
    server = Server(settings)
    # The loop takes the GIL back several times for a request, and waits this long for it each time.
    sys.setswitchinterval(0.001)
    gc.freeze()
    server.run()
    logger.info("stopped")
    # Python waits for its threads at exit, and a kernel may be far from its next checkpoint.
    watchdog = threading.Timer(2, os._exit, [0])
    watchdog.daemon = True
    watchdog.start()


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InvalidArgument(
            f"cannot listen on {settings.host}:{settings.port} (--host, --port): {why}"
        ) from None


def _tls_options(settings: Settings) -> dict[str, Any]:
    certificate, key, authorities = (
        settings.ssl_certfile,
        settings.ssl_keyfile,
        settings.ssl_ca_certs,
    )
    if certificate is None:
        if key or authorities:
            raise InvalidArgument(f"TLS needs a certificate ({spelled('ssl_certfile')})")
        return {}
    try:
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trial.load_cert_chain(certificate, key, password="")
        if authorities:
            trial.load_verify_locations(authorities)
    except OSError as error:
        files = ", ".join(f"'{file}'" for file in (certificate, key, authorities) if file)
        raise InvalidArgument(
            f"expected PEM certificates and an unencrypted key in {files}: {error.strerror}"
        ) from None
    options: dict[str, Any] = {"ssl_certfile": certificate, "ssl_keyfile": key}
    if authorities:
        options.update(ssl_ca_certs=str(authorities), ssl_cert_reqs=ssl.CERT_REQUIRED)
    return options
