"""The server's HTTP routes, with its authorisation and its metrics."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, ValidationError
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from offpolicy import __version__
from offpolicy.data import limits
from offpolicy.serving.requests import Decide, Decision, RefusedError, Reward
from offpolicy.serving.service import DecisionService

Body = TypeVar("Body", bound=BaseModel)
BODY_SECONDS = 30
"""How long a request's body may take to arrive."""
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
"""The edges of the latency histogram, in seconds."""
HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": 'A bad request, as {"detail", "field"}.'},
    503: {"description": "The journal is full or locked; nothing was done."},
}


async def _read_body(request: Request, model: type[Body]) -> Body:
    """Read and validate a JSON body. FastAPI's own reading would first hold a body of any size in memory."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if "json" not in media_type.lower():
        raise RefusedError("Content-Type", "must be application/json", 415)
    body = b""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.REQUEST_BYTES:
                    problem = f"is larger than {limits.REQUEST_BYTES >> 20} MB, the limit"
                    raise RefusedError("body", problem, 413)
        return model.model_validate_json(body)
    except TimeoutError:
        raise RefusedError("body", f"did not arrive within {BODY_SECONDS} seconds", 408) from None
    except asyncio.CancelledError:
        raise RefusedError(None, "the server is stopping, so nothing was done", 503) from None
    except ClientDisconnect:
        raise RefusedError("body", "was cut off", 400) from None
    except ValidationError as error:
        first = error.errors()[0]
        raise RefusedError(".".join(map(str, first["loc"])) or "body", first["msg"]) from None


def _body_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Describe a route's body for OpenAPI, which FastAPI cannot do for a body that it does not read."""
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


@dataclass(frozen=True)
class UncoveredDecisions(Collector):
    """Shows among the metrics how many decisions the policy's verdict does not cover."""

    service: DecisionService

    def collect(self) -> Iterator[CounterMetricFamily]:
        """Yield the counts as they stand."""
        family = CounterMetricFamily(
            "offpolicy_uncovered", "Decisions that the policy's verdict does not cover.", labels=["reason"]
        )
        for reason, count in self.service.uncovered.items():
            family.add_metric([reason], count)
        yield family


class Metrics:
    """The Prometheus metrics of one server."""

    def __init__(self, service: DecisionService) -> None:
        registry = prometheus.CollectorRegistry()
        registry.register(UncoveredDecisions(service))
        self.registry = registry
        self.decisions = prometheus.Counter("offpolicy_decisions", "Decisions committed.", registry=registry)
        self.rewards = prometheus.Counter("offpolicy_rewards", "Rewards committed.", registry=registry)
        self.refusals = prometheus.Counter(
            "offpolicy_refusals", "Requests refused.", ["status"], registry=registry
        )
        latency = prometheus.Histogram(
            "offpolicy_latency_seconds",
            "Time to reply.",
            ["route"],
            registry=registry,
            buckets=LATENCY_BUCKETS,
        )
        self.decide_latency = latency.labels("decide")
        self.reward_latency = latency.labels("reward")


def _authorise(request: Request, token: str | None) -> None:
    """Refuse a request that lacks the server's token, if the server has one."""
    if token is None:
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), token.encode()):
        raise RefusedError("Authorization", "must be Bearer and the server's token", 401)


def create_app(service: DecisionService, token: str | None, hosts: Sequence[str] = ("*",)) -> FastAPI:
    """Make the FastAPI app.

    Args:
        service: Makes and records the decisions. The app closes it when it stops.
        token: The bearer token that every route but `/health` asks for, or None for none.
        hosts: The values of the `Host` header that are answered.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = FastAPI(title="offpolicy", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=list(hosts), www_redirect=False)
    measured = Metrics(service)

    @app.exception_handler(RefusedError)
    async def refuse(_: Request, error: RefusedError) -> Response:
        measured.refusals.labels(error.status).inc()
        headers = HEADERS_BY_STATUS.get(error.status)
        return JSONResponse({"detail": str(error), "field": error.field}, error.status, headers)

    @app.post("/decide", response_model=Decision, responses=REFUSALS, openapi_extra=_body_schema(Decide))
    async def decide(request: Request) -> Response:
        """Choose an action, and log it with its propensity."""
        _authorise(request, token)
        with measured.decide_latency.time():
            body = await _read_body(request, Decide)
            reply = await service.submit(service.checker.check(body))
        measured.decisions.inc()
        return JSONResponse(reply)

    @app.post("/reward", status_code=204, responses=REFUSALS, openapi_extra=_body_schema(Reward))
    async def reward(request: Request) -> Response:
        """Record a decision's outcome.

        The same reward again changes nothing, another gets 409, and an unknown id 404. With `add` and an
        `event` id, the amount is added to the decision's reward.
        """
        _authorise(request, token)
        with measured.reward_latency.time():
            body = await _read_body(request, Reward)
            is_new = await service.submit(body)
        measured.rewards.inc(is_new)
        return Response(status_code=204)

    @app.get("/health")
    async def health() -> Response:
        """Say whether the server works. The status is 503 while the journal cannot be written."""
        reply = {"status": "ok", "logger": service.name, "explore": service.explore}
        if fault := await service.fault():
            return JSONResponse(reply | {"status": "failing", "detail": fault}, 503)
        return JSONResponse(reply)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Return the counts of decisions, rewards and refusals, and the latency, as Prometheus text."""
        _authorise(request, token)
        return Response(
            prometheus.generate_latest(measured.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    return app
