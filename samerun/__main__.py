"""The `samerun` command. No user's code runs in this process, so both names are ours here."""

import gc

from samerun._packages import load


def main() -> None:
    load("toolkit", "toolkit")
    load("recipes", "recipes")
    from recipes import cli

    # The host's time goes into imports, which leave no garbage. This spares a fifth of it.
    gc.set_threshold(100_000)
    try:
        cli.main(prog_name="samerun")
    finally:
        gc.freeze()  # and this the last collection, at exit


if __name__ == "__main__":
    main()
