"""The entry point of `python -m offpolicy`."""

from offpolicy.cli.main import main

if __name__ == "__main__":
    main()
