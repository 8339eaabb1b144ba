"""The commands that call a running server. What they need is imported only when they run."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_URL = "http://127.0.0.1:8000"

File = Annotated[Path, typer.Argument(metavar="FILE", help="A table with a header row.")]
Url = Annotated[str, typer.Option(envvar="LINSERVE_URL", help="The server.")]
Key = Annotated[
    str | None, typer.Option(envvar="LINSERVE_KEY", help="An API key, if the server has any.")
]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model's ID, or an alias.")]
AliasName = Annotated[str, typer.Argument(metavar="NAME", help="The alias.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
Exactly = Annotated[str | None, typer.Option(metavar="TEXT", help="List only exact matches.")]


def register(cli: typer.Typer) -> None:
    for command in (train, predict, models, datasets, aliases):
        cli.command()(command)
    alias = typer.Typer(no_args_is_help=True, help="Set, roll back or delete an alias.")
    alias.command("set")(set_alias)
    alias.command("rollback")(roll_back_alias)
    alias.command("delete")(delete_alias)
    cli.add_typer(alias, name="alias")


def train(
    file: File,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    algorithm: Annotated[
        str, typer.Option(metavar="NAME", help="Such as linear, logistic, perceptron or lda.")
    ],
    auto: Annotated[
        bool, typer.Option("--auto", help="Let the server choose curves, pairs and penalties.")
    ] = False,
    spec: Annotated[
        str, typer.Option(metavar="JSON", help="Other fields of the training request.")
    ] = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Train a model from a file on a running server, and summarise it."""
    from app.client import terminal

    fields = _json_object(spec, "--spec")
    if auto:
        transform = fields.get("transform") or {}
        if not isinstance(transform, dict) or transform.get("auto") is False:
            raise typer.BadParameter("Its `transform` conflicts with --auto.", param_hint="--spec")
        fields["transform"] = transform | {"auto": True}
    with terminal.connected(url, key) as client:
        model = terminal.train_with_progress(client, file, algorithm, target, fields)
        terminal.show_model(model, client.url)


def _json_object(text: str, option: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"This is not JSON. {error}.", param_hint=option) from None
    if not isinstance(value, dict):
        raise typer.BadParameter("Give a JSON object, in braces.", param_hint=option)
    return value


def predict(
    model: ModelName,
    file: File,
    probability: Annotated[
        bool, typer.Option("--probability", help="Add each class's probability.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy to the output. Repeatable."),
    ] = None,
    options: Annotated[
        str, typer.Option(metavar="JSON", help="Other options for scoring or reading the file.")
    ] = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Score a file on a running server, and print the predictions as CSV."""
    from app.client import terminal

    fields = {"probability": probability, "keep": keep or [], **_json_object(options, "--options")}
    with terminal.connected(url, key) as client:
        terminal.show_predictions(client.predict_file(model, file, **fields))


def models(
    status: Exactly = None,
    algorithm: Exactly = None,
    name: Exactly = None,
    target: Exactly = None,
    limit: Limit = 100,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """List a running server's models, the newest first."""
    from app.client import terminal

    filters = {"status": status, "algorithm": algorithm, "name": name, "target": target}
    with terminal.connected(url, key) as client:
        # One more than is shown tells whether the list was cut.
        terminal.show_models(client.models(limit=limit + 1, **filters), limit)


def datasets(limit: Limit = 100, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """List a running server's datasets, the newest first."""
    from app.client import terminal

    with terminal.connected(url, key) as client:
        terminal.show_datasets(client.datasets(limit=limit + 1), limit)


def aliases(url: Url = DEFAULT_URL, key: Key = None) -> None:
    """List a running server's aliases."""
    from app.client import terminal

    with terminal.connected(url, key) as client:
        terminal.show_aliases(client.aliases())


def set_alias(name: AliasName, model: ModelName, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Point an alias at a ready model."""
    from app.client import terminal

    with terminal.connected(url, key) as client:
        terminal.show_alias(client.set_alias(name, model))


def roll_back_alias(name: AliasName, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Point an alias at its previous model."""
    from app.client import terminal

    with terminal.connected(url, key) as client:
        terminal.show_alias(client.rollback_alias(name))


def delete_alias(name: AliasName, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Delete an alias. Its model stays."""
    from app.client import terminal

    with terminal.connected(url, key) as client:
        client.delete_alias(name)
