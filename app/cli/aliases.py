"""`linserve alias`: the commands that move an alias, set it up, and work with its log."""

from typing import Annotated, Any

import typer

from app.cli.commands import DEFAULT_URL, By, File, Key, ModelName, Url, json_object

AliasName = Annotated[str, typer.Argument(metavar="NAME", help="The alias.")]
Days = Annotated[int | None, typer.Option(min=1, help="How far back to look in the log.")]

cli = typer.Typer(no_args_is_help=True, help="Move an alias, set it up, or work with its log.")


@cli.command("set")
def set_alias(
    name: AliasName,
    model: ModelName,
    require: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE", help="Switch only if it is compatible, or better. Repeatable."
        ),
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="The rows on which it must be better. By default, the log's."
        ),
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Point an alias at a ready model."""
    from app.cli import terminal

    guard = {"require": require, "dataset_id": dataset}
    with terminal.connected(url, key) as client:
        given = {field: value for field, value in guard.items() if value}
        terminal.show_alias(client.set_alias(name, model, **given))


@cli.command("history")
def alias_history(name: AliasName, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """List an alias's switches, the newest first."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        terminal.show_switches(client.alias_history(name))


@cli.command("rollback")
def roll_back_alias(
    name: AliasName,
    from_model: Annotated[
        str | None, typer.Option("--from", metavar="ID", help="Only if it names this model now.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Point an alias at its previous model."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        terminal.show_alias(client.rollback_alias(name, from_model=from_model))


@cli.command("delete")
def delete_alias(
    name: AliasName,
    force: Annotated[bool, typer.Option("--force", help="Even if its log has answers.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Delete an alias and its log. Its model stays."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        client.delete_alias(name, force=force)


@cli.command()
def show(name: AliasName, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Show an alias's model and settings."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        terminal.show_settings(client.alias(name))


@cli.command()
def update(
    name: AliasName,
    log: Annotated[
        str | None, typer.Option(metavar="ID_COLUMN", help="Log each answer, by this column.")
    ] = None,
    days: Annotated[int | None, typer.Option(min=1, help="How long the log keeps a row.")] = None,
    no_log: Annotated[bool, typer.Option("--no-log", help="Stop logging.")] = False,
    challenger: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Try this model, by default in shadow.")
    ] = None,
    share: Annotated[
        float | None, typer.Option(min=0, max=1, help="The share of IDs that it answers.")
    ] = None,
    no_challenger: Annotated[bool, typer.Option("--no-challenger", help="End the trial.")] = False,
    strict: Annotated[
        bool | None, typer.Option(help="Whether a doubtful row is refused for every caller.")
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Change an alias's settings. What is not given stays."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        now = client.alias(name)
        settings: dict[str, Any] = {} if strict is None else {"strict": strict}
        own_log = now.log.model_dump(include={"id_column", "days"}) if now.log else None
        settings |= _changed("log", own_log, no_log, id_column=log, days=days)
        # A new challenger starts in shadow, whatever share the last one had earned.
        kept = {"model_id": now.challenger.model_id} if now.challenger else None
        settings |= _changed("challenger", kept, no_challenger, model_id=challenger, share=share)
        terminal.show_settings(client.update_alias(name, **settings))


@cli.command()
def outcomes(
    name: AliasName,
    file: File,
    read: Annotated[str, typer.Option(metavar="JSON", help="How to read the file.")] = "{}",
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Send what really happened: a file with the log's ID column and the target."""
    from app.cli import terminal

    options = json_object(read, "--read")
    with terminal.connected(url, key) as client:
        terminal.show_outcomes(client.send_outcomes(name, file, **options))


@cli.command()
def performance(
    name: AliasName, days: Days = None, by: By = None, url: Url = DEFAULT_URL, key: Key = None
) -> None:
    """Say how good the logged answers were, and whether the challenger does better."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        terminal.show_performance(client.performance(name, days=days, by=by), by)


@cli.command()
def dataset(name: AliasName, days: Days = None, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Store the logged rows that have outcomes as a dataset, and print its ID."""
    from app.cli import terminal

    with terminal.connected(url, key) as client:
        stored = client.dataset_from_log(name, days=days)
        terminal.say(stored.id)
        terminal.show_warnings(stored.warnings, err=True)


def _changed(
    setting: str, present: dict[str, Any] | None, is_off: bool, **flags: object
) -> dict[str, Any]:
    """The setting as the flags leave it, or nothing if none was given. The first one is needed."""
    given = {field: value for field, value in flags.items() if value is not None}
    if is_off and given:
        raise typer.BadParameter(
            f"It cannot go with a new {setting}.", param_hint=f"--no-{setting}"
        )
    if is_off or not given:
        return {setting: None} if is_off else {}
    changed = (present or {}) | given
    if next(iter(flags)) not in changed:
        raise typer.BadParameter(f"The alias has no {setting} yet.", param_hint=f"--{setting}")
    return {setting: changed}
