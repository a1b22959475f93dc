"""`sorus cache`."""

import typer

from sorus.cli import text
from sorus.errors import SorusError


def cache(context: typer.Context) -> None:
    """Show the cache of compiled models, or clear it."""
    if context.invoked_subcommand:
        return
    from sorus.executable import cache

    entries = cache.entries()
    text.table(
        [
            ["Location", str(cache.directory())],
            ["Entries", f"{len(entries):,}"],
            ["Size", text.size(sum(entry.nbytes for entry in entries))],
            ["Limit", text.size(cache.limit())],
        ]
    )


def clear() -> None:
    """Remove every entry. Other files in the folder stay."""
    from sorus.executable import cache

    entries = cache.entries()
    for entry in entries:
        try:
            entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise SorusError(f"can't remove {str(entry.path)!r}: {error.strerror}") from None
    cache.trim(0)  # For the files that a process left half written.
    freed = text.size(sum(entry.nbytes for entry in entries))
    text.say(f"Removed {text.counted(len(entries), 'entry', 'entries')} ({freed}).")
