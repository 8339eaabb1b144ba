"""Aliases: the names that callers score by."""

from collections.abc import Mapping
from typing import Any

from linserve.calls import Model, name_of
from linserve.decisions import Decisions
from linserve.replies import AliasInfo, AliasSwitch, ClientError
from linserve.transport import route


class Aliases(Decisions):
    def set_alias(self, name: str, model: Model, **request: Any) -> AliasInfo:
        """Points an alias at a model.

        `require="compatible"`, or `"better"` on a `dataset_id` or the alias's log, refuses a switch
        that is not. Without it, the reply's `warnings` say where callers would break.
        """
        body = {"model_id": name_of(model), **request}
        return self._server.call(AliasInfo, "PUT", route("aliases", name), json=body)

    def update_alias(self, name: str, **settings: Any) -> AliasInfo:
        """Changes the settings that are given. None turns one off.

        They are `log={"id_column": ..., "days": ...}`, `strict`, and
        `challenger={"model_id": ..., "share": ...}`, where a model alone is a shadow.
        """
        if (challenger := settings.get("challenger")) is not None:
            own = challenger if isinstance(challenger, Mapping) else {"model_id": challenger}
            settings["challenger"] = {
                key: name_of(value) if key == "model_id" else value for key, value in own.items()
            }
        return self._server.call(AliasInfo, "PATCH", route("aliases", name), json=settings)

    def alias(self, name: str) -> AliasInfo:
        """The model that an alias names, with its newest switches."""
        return self._server.call(AliasInfo, "GET", route("aliases", name))

    def aliases(self, *, limit: int | None = None) -> list[AliasInfo]:
        """Every alias."""
        return self._server.list_all(AliasInfo, "/aliases", limit, {})

    def alias_history(self, name: str, *, limit: int | None = None) -> list[AliasSwitch]:
        """The alias's switches, the newest first."""
        return self._server.list_all(AliasSwitch, route("aliases", name, "history"), limit, {})

    def rollback_alias(self, name: str, *, from_model: Model | None = None) -> AliasInfo:
        """Points the alias at its previous model. A second rollback undoes the first.

        With `from_model`, it does so only from that model, and a repeat changes nothing.
        """
        if from_model is None:
            from_model = self.alias(name)
        left = from_model.model_id if isinstance(from_model, AliasInfo) else name_of(from_model)
        try:
            path = route("aliases", name, "rollback")
            return self._server.call(AliasInfo, "POST", path, json={"from": left})
        except ClientError as error:
            if error.code != "alias_moved":
                raise
            # An attempt whose reply was lost may have done it.
            alias = self.alias(name)
            if alias.previous_model_id == left and alias.history[0].action == "rollback":
                return alias
            raise

    def delete_alias(self, name: str, *, force: bool = False) -> None:
        """Deletes the alias and its log, and keeps its model. Logged decisions need `force`."""
        self._server.send("DELETE", route("aliases", name), params={"force": force or None})
