"""POST /compare."""

from fastapi import APIRouter

router = APIRouter(tags=["After deployment"])
