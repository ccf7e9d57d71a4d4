"""The server's HTTP routes, with their authorisation."""

import asyncio
import base64
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from offpolicy import __version__
from offpolicy.api.shown import as_json
from offpolicy.data import limits
from offpolicy.errors import InputError
from offpolicy.online.fixed import PolicyDecider
from offpolicy.online.requests import Job, RefusedError
from offpolicy.online.status import LoopFacts
from offpolicy.serving import page
from offpolicy.serving.bodies import Decide, Decision, Decisions, Pin, Reward, Rewards, places_named
from offpolicy.serving.learning import ServedLoop
from offpolicy.serving.metrics import Metrics
from offpolicy.serving.service import DecisionService

Body = TypeVar("Body", bound=BaseModel)
Handler = Callable[[Request], Awaitable[Response]]
Refuse = Callable[[Request, RefusedError], Awaitable[Response]]
BODY_SECONDS = 30
"""How long a request's body may take to arrive."""
JSON = "application/json"
"""The media type of requests and replies."""
HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
BROWSER_CHALLENGE = {"WWW-Authenticate": 'Basic realm="offpolicy", charset="UTF-8"'}
"""The header that makes a browser ask for the token, as a password."""
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": 'A bad request, as {"detail", "field"}.'},
    503: {"description": "The journal is full or locked; nothing was done."},
}


async def _read_body(request: Request) -> bytes:
    """Read a JSON body. FastAPI's own reading would first hold a body of any size in memory."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if "json" not in media_type.lower():
        raise RefusedError("Content-Type", f"must be {JSON}", 415)
    body = b""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.REQUEST_BYTES:
                    problem = f"is larger than {limits.REQUEST_BYTES >> 20} MB, the limit"
                    raise RefusedError("body", problem, 413)
    except TimeoutError:
        raise RefusedError("body", f"did not arrive within {BODY_SECONDS} seconds", 408) from None
    except asyncio.CancelledError:
        raise RefusedError(None, "the server is stopping, so nothing was done", 503) from None
    except ClientDisconnect:
        raise RefusedError("body", "was cut off", 400) from None
    return body


def _parsed(body: bytes, model: type[Body]) -> Body:
    """Validate a JSON body."""
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise RefusedError(".".join(map(str, first["loc"])) or "body", first["msg"]) from None


def _body_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Describe a route's body for OpenAPI, which FastAPI cannot do for a body that it does not read."""
    return {"requestBody": {"required": True, "content": {JSON: {"schema": schema}}}}


def _authorise(request: Request, token: str | None) -> None:
    """Refuse a request that lacks the server's token, if it has one. A browser sends it as a password."""
    if token is None:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    secret = given.encode("latin-1") if scheme.lower() == "bearer" else b""
    if scheme.lower() == "basic":
        with suppress(ValueError):
            secret = base64.b64decode(given).partition(b":")[2]
    if not secrets.compare_digest(secret, token.encode()):
        raise RefusedError("Authorization", "must be Bearer and the server's token", 401)


class Shortcut:
    """Hands the busiest routes straight to their functions, since FastAPI's layers cost more than a decision.

    The functions are routes of the app too, which describes them and answers other methods.
    """

    def __init__(self, app: ASGIApp, posts: Mapping[str, Handler], refuse: Refuse) -> None:
        self.app = app
        self.posts = posts
        self.refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request, or pass it on."""
        if scope.get("method") != "POST" or scope["path"] not in self.posts:
            await self.app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await self.posts[scope["path"]](request)
        except RefusedError as error:
            response = await self.refuse(request, error)
        await response(scope, receive, send)


def create_app(
    service: DecisionService, token: str | None, hosts: Sequence[str] = ("*",), loop: ServedLoop | None = None
) -> ASGIApp:
    """Make the server's app.

    Args:
        service: Makes and records the decisions. The app closes it when it stops.
        token: The bearer token that every route but `/health` asks for, or None for none.
        hosts: The values of the `Host` header that are answered.
        loop: The loop that the service's decisions come from, if they do. The app runs its updates.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        updates = [asyncio.create_task(loop.run())] if loop else []
        yield
        for task in updates:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        service.close()

    app = FastAPI(title="offpolicy", version=__version__, lifespan=lifespan, redoc_url=None)
    measured = Metrics(service.decider)

    @app.exception_handler(RefusedError)
    async def refuse(request: Request, error: RefusedError) -> Response:
        measured.refusals.labels(error.status).inc()
        is_browser = error.status == 401 and request.url.path == "/"
        headers = BROWSER_CHALLENGE if is_browser else HEADERS_BY_STATUS.get(error.status)
        return JSONResponse({"detail": str(error), "field": error.field}, error.status, headers)

    busiest = _add_deciding_routes(app, service, token, measured)
    _add_loop_routes(app, loop, token)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Return the counts of decisions, rewards and refusals, the latency, and a loop's status."""
        _authorise(request, token)
        status = await _status_of(loop) if loop else None
        return Response(measured.text(status), media_type=prometheus.CONTENT_TYPE_LATEST)

    return TrustedHostMiddleware(Shortcut(app, busiest, refuse), list(hosts), www_redirect=False)


def _add_deciding_routes(
    app: FastAPI, service: DecisionService, token: str | None, measured: Metrics
) -> dict[str, Handler]:
    """Add `/decide`, `/reward` and `/health`, and return the functions of the first two by their paths."""
    decider = service.decider
    reward_schema = Reward.model_json_schema()

    @app.post(
        "/decide",
        response_model=Decision | Decisions,
        responses=REFUSALS,
        openapi_extra=_body_schema(Decide.model_json_schema()),
    )
    async def decide(request: Request) -> Response:
        """Choose an action, or one for each of several contexts, and log it with its propensity."""
        _authorise(request, token)
        start = time.perf_counter()
        body = _parsed(await _read_body(request), Decide)
        if body.contexts is None:
            replies = await service.submit(body.job(decider))
            content = to_json(replies[0])
        else:
            with places_named("contexts"):
                replies = await service.submit(body.job(decider))
            content = to_json({"decisions": replies})
        measured.decide_latency.observe(time.perf_counter() - start)
        measured.decisions.inc(len(replies))
        return Response(content, media_type=JSON)

    @app.post(
        "/reward",
        status_code=204,
        responses=REFUSALS,
        openapi_extra=_body_schema({"oneOf": [reward_schema, {"type": "array", "items": reward_schema}]}),
    )
    async def reward(request: Request) -> Response:
        """Record a decision's outcome, or all of a list of outcomes.

        The same reward again changes nothing, another gets 409, and an unknown id 404. With `add` and an
        `event` id, the amount is added to the decision's reward.
        """
        _authorise(request, token)
        start = time.perf_counter()
        body = await _read_body(request)
        if body.lstrip().startswith(b"["):
            with places_named(""):
                rewards = _parsed(body, Rewards).root
                requests = tuple(reward.request(index) for index, reward in enumerate(rewards))
                new = await service.submit(Job(rewards=requests)) if requests else 0
        else:
            new = await service.submit(Job(rewards=(_parsed(body, Reward).request(),)))
        measured.reward_latency.observe(time.perf_counter() - start)
        measured.rewards.inc(new)
        return Response(status_code=204)

    @app.get("/health")
    async def health() -> Response:
        """Say whether the server works. The status is 503 while the journal cannot be written."""
        explore = decider.explore if isinstance(decider, PolicyDecider) else None
        reply = {"status": "ok", "logger": decider.name, "explore": explore}
        if fault := await service.fault():
            return JSONResponse(reply | {"status": "failing", "detail": fault}, 503)
        return JSONResponse(reply)

    return {"/decide": decide, "/reward": reward}


def _required(loop: ServedLoop | None) -> ServedLoop:
    if loop is None:
        raise RefusedError(None, 'this server runs no loop; start it with "--learn-every"', 404)
    return loop


async def _status_of(loop: ServedLoop | None) -> LoopFacts:
    served = _required(loop)
    try:
        return await served.status()
    except InputError as error:
        raise RefusedError(None, str(error), 503) from None


def _add_loop_routes(app: FastAPI, loop: ServedLoop | None, token: str | None) -> None:
    """Add `/`, `/status` and `/pin`."""

    @app.get("/", response_class=HTMLResponse)
    async def status_page(request: Request) -> Response:
        """Show a loop's status as a page."""
        _authorise(request, token)
        html, headers = page.render(await _status_of(loop), _required(loop).journal.name)
        return HTMLResponse(html, headers=headers)

    @app.get("/status", responses=REFUSALS)
    async def status(request: Request) -> Response:
        """Return a loop's lift over its baseline, and the traffic and rewards of each version and action."""
        _authorise(request, token)
        return JSONResponse(as_json(await _status_of(loop)))

    @app.post("/pin", responses=REFUSALS, openapi_extra=_body_schema(Pin.model_json_schema()))
    async def pin(request: Request) -> Response:
        """Let the baseline or one version decide until further notice, and return the status."""
        _authorise(request, token)
        served = _required(loop)
        body = _parsed(await _read_body(request), Pin)
        try:
            await served.pin(body.version)
        except InputError as error:
            raise RefusedError("version", str(error)) from None
        except sqlite3.Error as error:
            raise RefusedError(None, f"the journal cannot be written ({error}); try again", 503) from None
        return JSONResponse(as_json(await _status_of(loop)))
