"""Run `python -m scripts.host_round_trip HOST --help` in the environment of that host."""

import argparse
from importlib import import_module

HOSTS = ("openpi", "lerobot")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m scripts.host_round_trip",
        description="Teach a tiny policy a few chunks with a host's own trainer, serve it from a "
        "new process, and check the chunks that the host's own client gets.",
    )
    parser.add_argument("host", choices=HOSTS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the host's own; try --help")
    options = parser.parse_args()
    # The hosts pin different libraries, so no environment can import both.
    import_module(f".{options.host}_run", __package__).main(options.arguments)


if __name__ == "__main__":
    main()
