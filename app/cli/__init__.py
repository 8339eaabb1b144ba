"""The `linserve` command. Each command imports what it needs, so that `--help` is quick."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from app.cli import aliases, commands
from app.processes import lifecycle

if TYPE_CHECKING:
    from app.settings import Settings

cli = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"linserve {version('linserve')}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train and serve linear models over HTTP. Settings come from LINSERVE_* variables."""


@cli.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="API processes.")] = 1,
    trainers: Annotated[int, typer.Option(min=0, help="Jobs at a time; 0 for API only.")] = 1,
    allow_no_keys: Annotated[
        bool, typer.Option("--allow-no-keys", help="Serve other machines without API keys.")
    ] = False,
) -> None:
    """Migrate the database, then run the API and the trainers."""
    with lifecycle.loading():
        from app.logs import log
        from app.supervisor import supervise

    settings = _settings()
    open_to_all = allow_no_keys or bool(settings.all_keys)
    with _bind(host, port, loopback_only=not open_to_all) as listener, _plain_errors():
        _prepare_storage(settings)
        log.configure(settings, "supervisor")
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info("serving", url=url, docs=f"{url}/docs", data_dir=str(settings.data_dir.absolute()))
        supervise(settings, listener, workers, trainers)


@cli.command()
def trainer() -> None:
    """Migrate the database, then run one trainer and no API."""
    with lifecycle.loading():
        from app.jobs.trainer import run_trainer
        from app.logs import log

    settings = _settings()
    with _plain_errors():
        _prepare_storage(settings)
        log.configure(settings, "trainer")
        run_trainer(settings)


@cli.command()
def migrate() -> None:
    """Create the database's tables, or bring them up to date."""
    with lifecycle.loading():
        from app.db import migration

    with _plain_errors():
        typer.echo(f"The database is at revision {migration.migrate(_settings())}.")


commands.register(cli)
cli.add_typer(aliases.cli, name="alias")


def main() -> None:
    cli(prog_name="linserve")


def _settings() -> "Settings":
    from pydantic import ValidationError

    from app.settings import Settings

    try:
        return Settings()
    except ValidationError as error:
        faults = error.errors(include_input=False)  # The input may be a secret.
        _quit(" ".join(f"LINSERVE_{str(f['loc'][0]).upper()}: {f['msg']}." for f in faults))


def _prepare_storage(settings: "Settings") -> None:
    from app.db import migration

    if settings.dataset_url and "://" in settings.dataset_url:
        from fsspec import get_filesystem_class

        try:
            get_filesystem_class(settings.dataset_url.partition("://")[0])
        except (ImportError, ValueError) as error:
            _quit(f"LINSERVE_DATASET_URL: {error}")
    migration.migrate(settings)


def _bind(host: str, port: int, loopback_only: bool) -> socket.socket:
    """Bound but not yet listening, so that a connection succeeds only once a worker is up."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])  # IPv4 first.
        if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
            _quit(
                f"On {host}, anyone who can reach this machine could train and delete. "
                "Set LINSERVE_API_KEYS, or pass --allow-no-keys."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        _quit(f"Cannot listen on {host} port {port}: {reason}. Choose another --host or --port.")
    return listener


@contextmanager
def _plain_errors() -> Iterator[None]:
    from app.db.database import UnusableDatabase
    from app.supervisor import CannotServe

    try:
        yield
    except (UnusableDatabase, CannotServe) as error:
        _quit(str(error))
    except OSError as error:
        _quit(f"Cannot use {error.filename or 'the data folder'}: {error.strerror}.")


def _quit(message: str) -> NoReturn:
    typer.echo(f"linserve: {message}", err=True)
    raise typer.Exit(1)
