"""`python -m neurojax`."""

import argparse

from neurojax.cli.demo import demo


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m neurojax")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("demo", help="simulate a coupled population and fit it")
    command.add_argument("--seed", type=int, default=0)
    demo(parser.parse_args().seed)


if __name__ == "__main__":
    main()
