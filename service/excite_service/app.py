"""The FastAPI application, put together from its parts."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema
from threadpoolctl import threadpool_limits

from excite_service import health
from excite_service.dashboard import mount_dashboard
from excite_service.guard import Guard
from excite_service.jobs import routes as job_routes
from excite_service.pool import Pool
from excite_service.problems import PROBLEM_RESPONSES, answer_with_problems
from excite_service.sessions import routes
from excite_service.sessions.hub import Hub
from excite_service.sessions.resources import Resources
from excite_service.settings import Settings
from excite_service.store import Store


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            bodies = [(model, "validation") for model in routes.BODIES]
            _, schemas = models_json_schema(bodies, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
            components = super().openapi()["components"]
            components["schemas"] |= schemas["$defs"]
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            super().openapi()["security"] = [{"token": []}, {}]
        return super().openapi()


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = _App(
        title="Excite",
        version=version("excite"),
        summary="Online active system identification for hardware-in-the-loop rigs.",
        lifespan=_lifespan,
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.settings, app.state.store = settings, store
    answer_with_problems(app)
    app.add_middleware(Guard, settings=settings)
    app.include_router(routes.router)
    app.include_router(job_routes.router)
    app.include_router(health.router)
    mount_dashboard(app)
    return app


@contextlib.asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Calls to the store wait on these threads, so there must be some to spare.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(40, "store"))
    size = min(4, max(2, (os.cpu_count() or 2) // 2))
    # Rigs wait for reviews and never for readers, so each has a pool of its own.
    with Pool(size, niceness=5) as reviewers, Pool(size, niceness=10) as readers:
        app.state.readers = readers
        app.state.sessions = Hub(Resources(app.state.settings, app.state.store, reviewers, readers))
        threadpool_limits(1)  # On the small matrices of a step, BLAS threads only add jitter.
        reviewers.start()
        readers.start()
        gc.collect()
        gc.freeze()  # A full collection would otherwise walk Numba's objects, for many ticks.
        async with app.state.sessions.running():
            yield
