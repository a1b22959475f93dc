"""Files on the Hugging Face Hub, named hf://owner/repo/path/in/repo."""

import posixpath
from pathlib import Path

from sorus.errors import ModelError, UnsupportedError

SCHEME = "hf://"


class HubFile:
    """A file in the local hub cache, which is downloaded only if it isn't there. Asking the Hub
    for a newer one would make each start slow, and far slower on a network that drops packets."""

    def __init__(self, url: str) -> None:
        parts = url.removeprefix(SCHEME).split("/")
        if len(parts) < 3 or any(part in ("", ".", "..") for part in parts):
            raise ModelError(f"{url!r} must have the form hf://owner/repo/path/in/repo")
        self._repo, self._name = "/".join(parts[:2]), "/".join(parts[2:])
        self.path = _fetch(self._repo, self._name, None)
        # The cache keeps a file at snapshots/<commit>/<path in the repository>.
        self._commit = Path(self.path).parents[len(parts) - 3].name

    def sibling(self, location: str) -> str:
        """The local path of a file that lies at `location` from this one, in the same commit."""
        name = posixpath.normpath(posixpath.join(posixpath.dirname(self._name), location))
        return _fetch(self._repo, name, self._commit)


def _fetch(repo: str, name: str, commit: str | None) -> str:
    try:
        from huggingface_hub import constants
    except ImportError:
        raise UnsupportedError(
            f"an {SCHEME} address needs the extra sorus[hub]: pip install huggingface_hub"
        ) from None
    return _cached(Path(constants.HF_HUB_CACHE), repo, name, commit) or _download(
        repo, name, commit
    )


def _cached(cache: Path, repo: str, name: str, commit: str | None) -> str | None:
    """The library's own look-up imports its HTTP client, which takes as long as a warm start."""
    folder = cache / f"models--{repo.replace('/', '--')}"
    try:
        commit = commit or (folder / "refs" / "main").read_text().strip()
        path = folder / "snapshots" / commit / name
        return str(path) if path.is_file() else None
    except (OSError, ValueError):
        return None


def _download(repo: str, name: str, commit: str | None) -> str:
    from huggingface_hub import errors, hf_hub_download

    url = f"{SCHEME}{repo}/{name}"
    try:
        return hf_hub_download(repo, name, revision=commit)
    except errors.LocalEntryNotFoundError:
        problem = "the Hub can't be reached or won't serve it, and it is not in the local cache"
    except errors.GatedRepoError:
        problem = f"{repo!r} is gated: ask for access on its page, then run `hf auth login`"
    except errors.RepositoryNotFoundError:
        problem = f"there is no repository {repo!r}, or it is private and needs `hf auth login`"
    except errors.EntryNotFoundError:
        problem = f"the repository {repo!r} has no file {name!r}"
    except Exception as error:  # The HTTP client's errors share no narrower base.
        raise ModelError(f"can't download {url!r}: {error}") from error
    raise ModelError(f"can't download {url!r}: {problem}")
