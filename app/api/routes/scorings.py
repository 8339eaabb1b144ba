"""The routes of scoring jobs."""

from fastapi import APIRouter

router = APIRouter(tags=["After deployment"])
