"""Prints a made-up month of card payments as JSON Lines, for cards.yaml."""

import argparse
import json

from stream_ad.demo.cards import payments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": 0, "cards": 2_000, "days": 30, "frauds": 30}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for payment in payments(**vars(parser.parse_args())):
        print(json.dumps(payment))


if __name__ == "__main__":
    main()
