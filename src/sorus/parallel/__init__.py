"""Training on several ranks of an MPI job."""

__all__: list[str] = []
