"""A nightly extract, transform and load of a shop's orders, with one shard for each of its eight stores."""

import os
import random
import sys
from collections import Counter
from pathlib import Path
from typing import TypedDict

import orjson

PRODUCTS = ["tea", "coffee", "cocoa", "juice"]


class Order(TypedDict):
    product: str
    cents: int


def read_orders(date: str, store: int) -> list[Order]:
    """Stands in for a query of the store's database. A date always gives the same orders."""
    source = random.Random(f"{date}/{store}")
    return [{"product": source.choice(PRODUCTS), "cents": source.randint(100, 2000)} for _ in range(500)]


def sum_by_product(orders: list[Order], min_cents: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for order in orders:
        if order["cents"] >= min_cents:
            totals[order["product"]] += order["cents"]
    return totals


def write(name: str, content: object) -> None:
    Path(os.environ["BELFRY_OUTPUT_DIR"], name).write_bytes(orjson.dumps(content))


def extract() -> None:
    write("orders.json", read_orders(os.environ["BELFRY_SCHEDULED_DATE"], int(os.environ["BELFRY_SHARD"])))


def transform() -> None:
    orders = Path(os.environ["BELFRY_INPUT_DIR"], "extract", os.environ["BELFRY_SHARD"], "orders.json")
    min_cents = int(os.environ["BELFRY_PARAM_MIN_CENTS"])
    write("totals.json", sum_by_product(orjson.loads(orders.read_bytes()), min_cents))


def load() -> None:
    date = os.environ["BELFRY_SCHEDULED_DATE"]
    parts = list(Path(os.environ["BELFRY_INPUT_DIR"]).glob("transform/*/totals.json"))
    totals: Counter[str] = Counter()
    for part in parts:
        totals.update(orjson.loads(part.read_bytes()))
    write("report.json", {"date": date, "totals": totals})
    print(f"{date}: {totals.total()} cents from {len(parts)} stores")


if __name__ == "__main__":
    {"extract": extract, "transform": transform, "load": load}[sys.argv[1]]()
