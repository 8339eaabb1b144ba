"""Swagger UI, from installed files, so that it works with no internet."""

import asyncio
from importlib.resources import files

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from app.api import examples

router = APIRouter(include_in_schema=False)

_ASSETS = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon-32x32.png")


@router.get("/")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{request.app.prefix}/docs")


@router.get("/openapi.json")
async def openapi_document(request: Request) -> Response:
    # It is built on first use, which takes too long for the event loop.
    return JSONResponse(await asyncio.to_thread(request.app.openapi))


@router.get("/docs")
async def swagger_ui(request: Request) -> Response:
    script, style, icon = (f"{request.app.prefix}/docs/{name}" for name in _ASSETS)
    page = get_swagger_ui_html(
        openapi_url=f"{request.app.prefix}/openapi.json",
        title="linserve",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
        swagger_ui_parameters={
            "validatorUrl": None,
            "displayRequestDuration": True,
            "defaultModelsExpandDepth": 0,
            "showExtensions": False,
            "showCommonExtensions": False,
        },
    )
    # Otherwise another site could frame the page, and lure a click onto Execute.
    page.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
    return page


@router.get("/docs/churn.csv")
async def sample() -> Response:
    return Response(examples.TRAINING_CSV, media_type="text/csv")


@router.get("/docs/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return FileResponse(str(files("fastapi_swagger.resources") / name))
