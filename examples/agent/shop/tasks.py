"""The tasks of this site. The plans are model-written."""

from typing import Any

from task import having, task
from web import Data


@task(
    "shop",
    'What does the "Glass Kettle" cost?',
    """
    result = search(query="Glass Kettle")["products"][0]["price"]
    """,
)
def price(data: Data) -> Any:
    return having(data["products"], name="Glass Kettle")[0]["price"]


@task(
    "shop",
    'Add 3 of "Copper Lamp" to the cart.',
    """
    open_product(id=search(query="Copper Lamp")["products"][0]["id"])
    add_to_cart(quantity=3)
    """,
)
def add(data: Data) -> None:
    data["cart"]["Copper Lamp"] = 3


@task(
    "shop",
    'Name the best-rated "Mug".',
    """
    mugs = [open_product(id=mug["id"]) for mug in search(query="Mug")["products"]]
    result = max(mugs, key=lambda mug: mug["rating"])["name"]
    """,
)
def best_rated(data: Data) -> Any:
    return max(having(data["products"], name="Mug"), key=lambda one: one["rating"])["name"]


@task(
    "shop",
    'How many of all "Lamp" products are in stock together?',
    """
    result = 0
    for lamp in search(query="Lamp")["products"]:
        result += open_product(id=lamp["id"])["stock"]
    """,
)
def stock(data: Data) -> Any:
    return sum(one["stock"] for one in having(data["products"], name="Lamp"))


@task(
    "shop",
    'Order the cheapest "Kettle" to "1 Quay Street".',
    """
    sign_in()
    cheapest = min(search(query="Kettle")["products"], key=lambda one: one["price"])
    open_product(id=cheapest["id"])
    add_to_cart(quantity=1)
    place_order(address="1 Quay Street")
    """,
)
def order(data: Data) -> None:
    cheapest = min(having(data["products"], name="Kettle"), key=lambda one: one["price"])
    data["orders"].append({"id": 1, "address": "1 Quay Street", "items": {cheapest["name"]: 1}})


@task(
    "shop",
    "List the names of the sold-out products.",
    """
    result = [
        one["name"]
        for one in search(query="")["products"]
        if open_product(id=one["id"])["stock"] == 0
    ]
    """,
)
def sold_out(data: Data) -> Any:
    return [one["name"] for one in having(data["products"], stock=0)]


@task(
    "shop",
    'Put one of each "Copper" product into the cart, and say what the cart costs.',
    """
    for one in search(query="Copper")["products"]:
        if open_product(id=one["id"])["stock"] > 0:
            add_to_cart(quantity=1)
    result = round(sum(item["price"] * item["quantity"] for item in open_cart()["items"]), 2)
    """,
)
def fill_cart(data: Data) -> Any:
    copper = [one for one in having(data["products"], name="Copper") if one["stock"]]
    data["cart"] = {one["name"]: 1 for one in copper}
    return round(sum(one["price"] for one in copper), 2)


@task(
    "shop",
    'Put 2 of the dearest "Mug" that is in stock into the cart.',
    """
    for mug in sorted(search(query="Mug")["products"], key=lambda one: one["price"], reverse=True):
        if open_product(id=mug["id"])["stock"] > 0:
            add_to_cart(quantity=2)
            break
    """,
)
def dearest(data: Data) -> None:
    stocked = [one for one in having(data["products"], name="Mug") if one["stock"]]
    data["cart"][max(stocked, key=lambda one: one["price"])["name"]] = 2
