"""`linserve train` and `linserve predict`. What they need is imported only when they run."""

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


def train(
    file: File,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    algorithm: Annotated[
        str, typer.Option(metavar="NAME", help="linear, logistic, perceptron or lda.")
    ],
    spec: Annotated[
        str, typer.Option(metavar="JSON", help="Other fields of the training request.")
    ] = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Train a model from a file on a running server, and summarise it."""
    from app.client import terminal

    fields = _json_object(spec, "--spec")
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
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's ID, or an alias.")],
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
