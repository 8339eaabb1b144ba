"""The console's routes."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
