"""Gathers the console's routes, and serves its style and script."""

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

from app.api.console import aliases, compare, datasets, models, monitor, scorings, sign_in
from app.api.console.pages import ASSETS

router = APIRouter(include_in_schema=False)

for module in (sign_in, datasets, models, monitor, scorings, compare, aliases):
    router.include_router(module.router)


@router.get("/ui/static/{name}")
async def console_asset(name: str, v: str = "") -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    caching = "max-age=31536000, immutable" if v else "no-cache"
    return FileResponse(str(ASSETS[name]), headers={"Cache-Control": caching})
