"""The FastAPI application, put together from its parts."""

from __future__ import annotations

import importlib
import importlib.util
from importlib.metadata import version

from fastapi import FastAPI

from excite_service.guard import Guard
from excite_service.problems import PROBLEM_RESPONSES, answer_with_problems
from excite_service.settings import Settings
from excite_service.store import Store


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = FastAPI(
        title="Excite", version=version("excite"), responses=PROBLEM_RESPONSES, docs_url=None, redoc_url=None
    )
    app.state.settings, app.state.store = settings, store
    answer_with_problems(app)
    app.add_middleware(Guard, settings=settings)
    app.get("/healthz")(lambda: {"status": "ok"})
    for part in ("sessions", "jobs"):
        if importlib.util.find_spec(f"excite_service.{part}") and importlib.util.find_spec(
            f"excite_service.{part}.routes"
        ):
            app.include_router(importlib.import_module(f"excite_service.{part}.routes").router)
    if importlib.util.find_spec("excite_service.dashboard"):
        importlib.import_module("excite_service.dashboard").mount_dashboard(app)
    return app
