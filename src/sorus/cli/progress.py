"""A line on the terminal that says what is taking time, and is erased afterwards."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(*, animated: bool = True, after: int = 0) -> Iterator[Callable[[str], None]]:
    """Gives a function to tell of each stage. Nothing shows for the first `after` stages.

    Animation takes a thread, which would disturb a timing.
    """
    if not sys.stderr.isatty():
        yield lambda stage: None
        return

    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    live = Live(
        spinner,
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=animated,
        transient=True,
        redirect_stdout=False,
    )

    def show(stage: str) -> None:
        nonlocal after
        after -= 1
        if after < 0:
            spinner.update(text=Text(stage))
            live.start()
            live.refresh()

    try:
        yield show
    finally:
        live.stop()
