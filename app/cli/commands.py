"""The commands that call a running server. What they need is imported only when they run."""

import json
from enum import StrEnum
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
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
Exactly = Annotated[str | None, typer.Option(metavar="TEXT", help="List only exact matches.")]
OptionalFile = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="A table with a header row.")
]
DatasetId = Annotated[
    str | None, typer.Option("--dataset", metavar="ID", help="A stored dataset, in place of FILE.")
]
By = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Also measure each value of this column.")
]
Options = Annotated[
    str, typer.Option(metavar="JSON", help="Other options of the request, or for reading the file.")
]


class TargetKind(StrEnum):
    category = "category"
    number = "number"


def register(cli: typer.Typer) -> None:
    for command in (train, predict, evaluate, compare, drift, models, datasets, aliases):
        cli.command()(command)


def train(
    file: OptionalFile = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column to predict.")
    ] = None,
    dataset: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A stored dataset, in place of FILE. Repeatable."),
    ] = None,
    algorithm: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Such as linear, logistic or poisson. By default it is chosen, with --auto.",
        ),
    ] = None,
    target_kind: Annotated[
        TargetKind | None, typer.Option(help="Whether the target holds classes or an amount.")
    ] = None,
    like: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Take the target, algorithm and options of this model."),
    ] = None,
    auto: Annotated[
        bool | None, typer.Option(help="Whether the server chooses curves, pairs and penalties.")
    ] = None,
    random_split: Annotated[
        bool, typer.Option("--random-split", help="Test on random rows, though there are dates.")
    ] = False,
    spec: Annotated[
        str, typer.Option(metavar="JSON", help="Other fields of the training request.")
    ] = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Train a model on a running server, and summarise it."""
    from app.cli import terminal

    if (file is None) == (not dataset):
        raise typer.BadParameter("Give either FILE or --dataset.")
    fields = json_object(spec, "--spec")
    flags = {
        ("target",): target,
        ("algorithm",): algorithm,
        ("like",): like,
        ("dataset_id",): dataset or None,
        ("transform", "auto"): auto,
        ("validation", "random"): random_split or None,
    }
    for path, value in flags.items():
        _state(fields, path, value)
    if not fields.get("target") and (target_kind or not fields.get("like")):
        reason = "--target-kind needs it." if target_kind else "It is required without --like."
        raise typer.BadParameter(reason, param_hint="--target")
    if target_kind:
        _state(fields, ("columns", fields["target"], "kind"), target_kind.value)
    with terminal.connected(url, key) as client:
        terminal.show_model(client, terminal.train_with_progress(client, file, fields))


def predict(
    model: ModelName,
    file: File,
    probability: Annotated[
        bool, typer.Option("--probability", help="Add each class's probability.")
    ] = False,
    quantile: Annotated[
        list[float] | None,
        typer.Option(metavar="LEVEL", help="For a regression, add this quantile. Repeatable."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy to the output. Repeatable."),
    ] = None,
    options: Options = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Score a file of any size on a running server, and print the predictions as CSV."""
    from app.cli import terminal

    fields = {"probability": probability, "keep": keep or [], **json_object(options, "--options")}
    if quantile:
        fields["quantiles"] = quantile
    with terminal.connected(url, key, may_store=True) as client:
        with terminal.csv_output() as output:
            warnings = client.score_file(model, file, output, **fields)
        terminal.show_warnings(warnings, err=True)


def evaluate(
    model: ModelName,
    file: OptionalFile = None,
    dataset: DatasetId = None,
    by: By = None,
    options: Options = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Measure a model on labelled rows."""
    from app.cli import terminal

    _check_one_source(file, dataset)
    request = _request(options, dataset) | ({} if by is None else {"by": by})
    with terminal.connected(url, key, may_store=True) as client:
        terminal.show_evaluation(client.evaluate(model, file, **request), by)


def compare(
    first: Annotated[str, typer.Argument(metavar="FIRST", help="A model's ID, or an alias.")],
    second: Annotated[str, typer.Argument(metavar="SECOND", help="Its rival.")],
    file: OptionalFile = None,
    dataset: DatasetId = None,
    options: Options = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Say which of two models is better on the same labelled rows."""
    from app.cli import terminal

    _check_one_source(file, dataset)
    request = _request(options, dataset)
    with terminal.connected(url, key, may_store=True) as client:
        terminal.show_comparison(client.compare(first, second, file, **request), (first, second))


def drift(
    model: ModelName,
    file: OptionalFile = None,
    dataset: DatasetId = None,
    hours: Annotated[
        int | None, typer.Option(min=1, help="With no rows: how far back to look. By default, 24.")
    ] = None,
    options: Options = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Say how a file, or else the model's live traffic, differs from its training rows."""
    from app.cli import terminal

    if sum(source is not None for source in (file, dataset, hours)) > 1:
        raise typer.BadParameter("Give only one of FILE, --dataset and --hours.")
    request = _request(options, dataset)
    is_live = file is None and dataset is None
    if is_live and request:
        raise typer.BadParameter("It needs FILE or --dataset.", param_hint="--options")
    with terminal.connected(url, key, may_store=True) as client:
        if is_live:
            terminal.show_drift(client.monitor(model, hours=hours))
        else:
            terminal.show_drift(client.drift(model, file, **request))


def models(
    status: Exactly = None,
    algorithm: Exactly = None,
    name: Exactly = None,
    target: Exactly = None,
    parent: Annotated[
        str | None, typer.Option(metavar="ID", help="List only those trained like this model.")
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:VALUE", help="List only models with this tag. Repeatable."),
    ] = None,
    limit: Limit = 100,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """List a running server's models, the newest first."""
    from app.cli import terminal

    filters = {"status": status, "algorithm": algorithm, "name": name, "target": target}
    with terminal.connected(url, key) as client:
        # One more than is shown tells whether the list was cut.
        terminal.show_models(
            client.models(limit=limit + 1, tag=tag, parent_id=parent, **filters), limit
        )


def datasets(limit: Limit = 100, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """List a running server's datasets, the newest first."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        terminal.show_datasets(client.datasets(limit=limit + 1), limit)


def aliases(url: Url = DEFAULT_URL, key: Key = None) -> None:
    """List a running server's aliases."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        terminal.show_aliases(client.aliases())


def json_object(text: str, option: str) -> dict[str, Any]:
    """The value of an option that takes a JSON object."""
    try:
        value = json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"This is not JSON. {error}.", param_hint=option) from None
    if not isinstance(value, dict):
        raise typer.BadParameter("Give a JSON object, in braces.", param_hint=option)
    return value


def _state(fields: dict[str, Any], path: tuple[str, ...], value: object) -> None:
    """Sets a field of the request from a flag, unless the flag was not given."""
    if value is None:
        return
    name, *rest = path
    if fields.get(name) is None:
        fields[name] = {} if rest else value
    if rest and isinstance(fields[name], dict):
        _state(fields[name], tuple(rest), value)
    elif rest or fields[name] != value:
        raise typer.BadParameter(f"Its `{name}` conflicts with a flag.", param_hint="--spec")


def _check_one_source(file: object, dataset: str | None) -> None:
    if (file is None) == (dataset is None):
        raise typer.BadParameter("Give either FILE or --dataset.")


def _request(options: str, dataset: str | None) -> dict[str, Any]:
    return json_object(options, "--options") | ({} if dataset is None else {"dataset_id": dataset})
