"""Orders that may be returned, and an alias that logs them."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np

from tests.support.processes import wait_until
from tests.support.server import body

_SENDERS = ThreadPoolExecutor(32)


def orders(count, start=0, *, shifted=False):
    """After the shift, a discount has the opposite effect."""
    random = np.random.default_rng(start)
    price, discount = random.normal(50, 10, count).round(3), random.normal(0, 1, count).round(3)
    shop = random.choice(["web", "app", "store"], count)
    score = (price - 50) / 10 + (-2 if shifted else 2) * discount + (shop == "web")
    returned = np.where(score + random.logistic(size=count) > 0, "yes", "no")
    columns = range(start, start + count), price.tolist(), discount.tolist(), shop.tolist()
    return [
        {"order_id": number, "price": price, "discount": discount, "shop": shop, "returned": label}
        for number, price, discount, shop, label in zip(*columns, returned.tolist(), strict=True)
    ]


def without(name, rows):
    return [{key: cell for key, cell in row.items() if key != name} for row in rows]


def trained(server, rows, **request):
    request = {"algorithm": "logistic", "target": "returned"} | request
    return server.train(rows=without("order_id", rows), **request)["id"]


class Alias:
    """A new alias with a log, on one server."""

    def __init__(self, server, model_id=None, name=None, **log):
        self.server, self.client, self.name = server, server.client, name or f"a-{uuid4().hex}"
        self.path = f"/aliases/{self.name}"
        if model_id:
            body(self.point(model_id))
            # The reply waits a second for processes that have the alias cached, and none has.
            reply = _SENDERS.submit(self.patch, log={"id_column": "order_id"} | log)
            wait_until(
                lambda: body(reply.result() if reply.done() else self.client.get(self.path))["log"],
                interval=0.01,
            )

    def on(self, replica):
        return Alias(replica, name=self.name)

    def point(self, model_id, **guard):
        return self.client.put(self.path, json={"model_id": model_id, **guard})

    def patch(self, **settings):
        return self.client.patch(self.path, json=settings)

    def ask(self, rows, **options):
        request = {"model_id": self.name, "rows": without("returned", rows), **options}
        return self.client.post("/probability", json=request)

    def tell(self, rows):
        return self.client.post(f"{self.path}/outcomes", json={"rows": rows})

    def serve(self, rows, **options):
        """Scores the rows, and sends their outcomes."""
        answer = body(self.ask(rows, **options))
        assert body(self.tell(rows))["matched"] == len(rows)
        return answer

    def find(self, order_id):
        reply = self.client.get(f"{self.path}/predictions/{order_id}")
        return [] if reply.status_code == 404 else body(reply)["items"]

    def performance(self, **query):
        return body(self.client.get(f"{self.path}/performance", params=query))
