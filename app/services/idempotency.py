from app.db.idempotency import RequestKey

__all__ = ["RequestKey"]
