"""Aliases: the names that callers score by."""

from typing import Any

from linserve.calls import Calls, Model, name_of
from linserve.replies import AliasInfo, AliasSwitch
from linserve.transport import route


class Aliases(Calls):
    def set_alias(self, name: str, model: Model, **request: Any) -> AliasInfo:
        """Points an alias at a model.

        `require="compatible"`, or `"better"` with a `dataset_id`, refuses a switch that is not.
        Without it, the reply's `warnings` say where callers would break.
        """
        body = {"model_id": name_of(model), **request}
        return self._server.call(AliasInfo, "PUT", route("aliases", name), json=body)

    def alias(self, name: str) -> AliasInfo:
        """The model that an alias names, with its newest switches."""
        return self._server.call(AliasInfo, "GET", route("aliases", name))

    def aliases(self, *, limit: int | None = None) -> list[AliasInfo]:
        """Every alias."""
        return self._server.list_all(AliasInfo, "/aliases", limit, {})

    def alias_history(self, name: str, *, limit: int | None = None) -> list[AliasSwitch]:
        """The alias's switches, the newest first."""
        return self._server.list_all(AliasSwitch, route("aliases", name, "history"), limit, {})

    def rollback_alias(self, name: str) -> AliasInfo:
        """Points the alias at its previous model. A second rollback undoes the first."""
        path = route("aliases", name, "rollback")
        return self._server.call(AliasInfo, "POST", path, idempotent=False)

    def delete_alias(self, name: str) -> None:
        """Deletes the alias, and keeps its model."""
        self._server.send("DELETE", route("aliases", name))
