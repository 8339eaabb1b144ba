"""Swagger UI, from installed files, so that it works with no internet."""

import asyncio
from importlib.resources import files

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from app.api import examples

router = APIRouter(include_in_schema=False)

_SWAGGER_FILES = files("fastapi_swagger.resources")
_ASSETS = {
    "swagger-ui-bundle.js": _SWAGGER_FILES,
    "swagger-ui.css": _SWAGGER_FILES,
    "favicon-32x32.png": _SWAGGER_FILES,
    "file_choosers.js": files("app.api.routes"),
}
"""The folder of each file that the page loads."""


@router.get("/")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{request.app.prefix}/docs")


@router.get("/openapi.json")
async def openapi_document(request: Request) -> Response:
    # It is built on first use, which takes too long for the event loop.
    return await asyncio.to_thread(lambda: JSONResponse(request.app.openapi()))


@router.get("/docs")
async def swagger_ui(request: Request) -> Response:
    prefix = request.app.prefix
    page = get_swagger_ui_html(
        openapi_url=f"{prefix}/openapi.json",
        title="linserve",
        swagger_js_url=f"{prefix}/docs/swagger-ui-bundle.js",
        swagger_css_url=f"{prefix}/docs/swagger-ui.css",
        swagger_favicon_url=f"{prefix}/docs/favicon-32x32.png",
        swagger_ui_parameters={
            "validatorUrl": None,
            "displayRequestDuration": True,
            "defaultModelsExpandDepth": 0,
            "showExtensions": False,
            "showCommonExtensions": False,
        },
    )
    script = f'<script src="{prefix}/docs/file_choosers.js"></script>'
    html = bytes(page.body).decode().replace("</body>", f"{script}</body>")
    # Otherwise another site could frame the page, and lure a click onto Execute.
    return HTMLResponse(html, headers={"Content-Security-Policy": "frame-ancestors 'none'"})


@router.get("/docs/churn.csv")
async def sample() -> Response:
    return Response(examples.TRAINING_CSV, media_type="text/csv")


@router.get("/docs/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return FileResponse(str(_ASSETS[name] / name))
