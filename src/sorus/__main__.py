"""`python -m sorus`."""

from sorus.cli import main

if __name__ == "__main__":
    main()
