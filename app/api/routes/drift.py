"""POST /models/{model}/drift and GET /models/{model}/monitor."""

from fastapi import APIRouter

router = APIRouter(tags=["After deployment"])
