"""The HTTP routes."""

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
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": 'A bad request, as {"detail", "field"}.'},
    503: {"description": "The journal is full or locked; nothing was done."},
}


async def _read(request: Request, model: type[Body]) -> Body:
    """Read here rather than by FastAPI, which would hold a body of any size in memory first."""
    if "json" not in request.headers.get("content-type", "").partition(";")[0].lower():
        raise RefusedError("Content-Type", "must be application/json", 415)
    body = b""
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                if len(body := body + chunk) > limits.REQUEST_BYTES:
                    raise RefusedError(
                        "body", f"is larger than {limits.REQUEST_BYTES >> 20} MB, the limit", 413
                    )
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


def _takes(model: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


@dataclass(frozen=True)
class UncoveredDecisions(Collector):
    """Shows the service's own counts among the metrics."""

    service: DecisionService

    def collect(self) -> Iterator[CounterMetricFamily]:
        """Yield the counts as they stand."""
        family = CounterMetricFamily(
            "offpolicy_uncovered", "Decisions that the policy's verdict does not cover.", labels=["reason"]
        )
        for reason, count in self.service.uncovered.items():
            family.add_metric([reason], count)
        yield family


def create_app(service: DecisionService, token: str | None, hosts: Sequence[str] = ("*",)) -> FastAPI:
    """Make the app, which answers requests that name one of these hosts and have any token that is set."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = FastAPI(title="offpolicy", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=list(hosts), www_redirect=False)
    registry = prometheus.CollectorRegistry()
    registry.register(UncoveredDecisions(service))
    decisions = prometheus.Counter("offpolicy_decisions", "EncodedRows committed.", registry=registry)
    rewards = prometheus.Counter("offpolicy_rewards", "Rewards committed.", registry=registry)
    refusals = prometheus.Counter("offpolicy_refusals", "Requests refused.", ["status"], registry=registry)
    latency = prometheus.Histogram(
        "offpolicy_latency_seconds", "Time to reply.", ["route"], registry=registry, buckets=BUCKETS
    )
    deciding, rewarding = latency.labels("decide"), latency.labels("reward")

    def authorise(request: Request) -> None:
        if token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), token.encode()):
            raise RefusedError("Authorization", "must be Bearer and the server's token", 401)

    @app.exception_handler(RefusedError)
    async def refuse(_: Request, error: RefusedError) -> Response:
        refusals.labels(error.status).inc()
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.status)
        return JSONResponse({"detail": str(error), "field": error.field}, error.status, headers)

    @app.post("/decide", response_model=Decision, responses=REFUSALS, openapi_extra=_takes(Decide))
    async def decide(request: Request) -> Response:
        """Choose an action, and log it with its propensity."""
        authorise(request)
        with deciding.time():
            reply = await service.submit(service.checker.check(await _read(request, Decide)))
        decisions.inc()
        return JSONResponse(reply)

    @app.post("/reward", status_code=204, responses=REFUSALS, openapi_extra=_takes(Reward))
    async def reward(request: Request) -> Response:
        """Record a decision's outcome. The same again is fine; another reward is 409, an unknown id 404.

        With `add` and an `event` id, the amount is added to it.
        """
        authorise(request)
        with rewarding.time():
            rewards.inc(await service.submit(await _read(request, Reward)))
        return Response(status_code=204)

    @app.get("/health")
    async def health() -> Response:
        """503 while the journal cannot be written."""
        reply = {"status": "ok", "logger": service.name, "explore": service.explore}
        if fault := await service.fault():
            return JSONResponse(reply | {"status": "failing", "detail": fault}, 503)
        return JSONResponse(reply)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """Decisions, rewards, refusals, uncovered decisions and latency, as Prometheus text."""
        authorise(request)
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return app
