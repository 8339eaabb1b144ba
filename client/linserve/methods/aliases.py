"""Naming models by aliases."""

from typing import Any

from linserve.connection import route
from linserve.methods.base import Methods, Model, name_of
from linserve.replies import AliasInfo, AliasSwitch


class AliasMethods(Methods):
    def set_alias(self, name: str, model: Model, **request: Any) -> AliasInfo:
        """`require="compatible"`, or `"better"` with a `dataset_id`, refuses a switch that is not.

        Without it, the reply's `warnings` say where callers would break.
        """
        body = {"model_id": name_of(model), **request}
        return self._server.call(AliasInfo, "PUT", route("aliases", name), json=body)

    def alias(self, name: str) -> AliasInfo:
        return self._server.call(AliasInfo, "GET", route("aliases", name))

    def aliases(self, *, limit: int | None = None) -> list[AliasInfo]:
        return self._server.list_all(AliasInfo, "/aliases", limit, {})

    def alias_history(self, name: str, *, limit: int | None = None) -> list[AliasSwitch]:
        """The alias's switches, the newest first."""
        return self._server.list_all(AliasSwitch, route("aliases", name, "history"), limit, {})

    def rollback_alias(self, name: str) -> AliasInfo:
        """Points the alias at its previous model. A second rollback undoes the first."""
        path = route("aliases", name, "rollback")
        return self._server.call(AliasInfo, "POST", path, idempotent=False)

    def delete_alias(self, name: str) -> None:
        self._server.send("DELETE", route("aliases", name))
