"""A shop. Signing in takes the password in SHOP_PASSWORD."""

import os
import random
import secrets

from web import App, Data, Page, Redirect, by_id, facts, form, link, table


def make_data() -> Data:
    draws = random.Random(1)
    names = [
        f"{finish} {thing}"
        for thing in ("Kettle", "Lamp", "Mug")
        for finish in ("Steel", "Glass", "Copper", "Travel", "Retro", "Mini", "Stone", "Large")
    ]
    prices, ratings = draws.sample(range(500, 9000), 24), draws.sample(range(20, 50), 24)
    products = [
        {"id": i + 1, "name": name, "price": prices[i] / 100, "rating": ratings[i] / 10}
        | {"stock": 0 if i % 5 == 3 else draws.randint(4, 30)}
        for i, name in enumerate(names)
    ]
    return {"products": products, "cart": {}, "orders": [], "sessions": []}


app = App(
    make_data,
    link("/", "Home")
    + link("/cart", "Cart")
    + link("/account", "Account")
    + form("/search", "Search", "Query", method="get"),
)


@app.route("GET /")
def home(data: Data, fields: Data) -> Page:
    return Page("home", "<p>Kettles, lamps and mugs.</p>")


@app.route("GET /search")
def search(data: Data, fields: Data) -> Page:
    found = [one for one in data["products"] if fields["query"].lower() in one["name"].lower()]
    return Page(
        "results",
        table(found, "id name price", lambda one: link(f"/products/{one['id']}", one["name"])),
    )


@app.route(r"GET /products/(\d+)")
def product(data: Data, fields: Data, number: str) -> Page:
    own = by_id(data["products"], number)
    return Page(
        "product",
        facts(own, "name price stock rating") + form(f"/cart/{number}", "Add to cart", "Quantity"),
        {"id": own["id"]},
    )


@app.route(r"POST /cart/(\d+)")
def add(data: Data, fields: Data, number: str) -> Redirect:
    own = by_id(data["products"], number)
    quantity = data["cart"].get(own["name"], 0) + int(fields["quantity"])
    if not 0 < quantity <= own["stock"]:
        raise ValueError("the stock does not have that many")
    data["cart"][own["name"]] = quantity
    return Redirect("/cart")


@app.route("GET /cart")
def cart(data: Data, fields: Data) -> Page:
    items = [
        one | {"quantity": data["cart"][one["name"]]}
        for one in data["products"]
        if one["name"] in data["cart"]
    ]
    lines = table(
        items,
        "name price quantity",
        lambda one: form(f"/cart/{one['id']}/remove", f"Remove {one['name']}"),
    )
    return Page("cart", lines + form("/orders", "Place order", "Address"))


@app.route(r"POST /cart/(\d+)/remove")
def remove(data: Data, fields: Data, number: str) -> Redirect:
    del data["cart"][by_id(data["products"], number)["name"]]
    return Redirect("/cart")


@app.route("GET /account")
def account(data: Data, fields: Data) -> Page:
    return Page("account", form("/account", "Sign in", "Password"))


@app.route("POST /account")
def sign_in(data: Data, fields: Data) -> Redirect:
    if not fields["password"] or fields["password"] != os.getenv("SHOP_PASSWORD"):
        raise ValueError("the password is wrong")
    data["sessions"].append(secrets.token_hex())
    return Redirect("/", session=data["sessions"][-1])


@app.route("POST /orders")
def place_order(data: Data, fields: Data) -> Redirect:
    if fields["session"] not in data["sessions"] or not data["cart"]:
        raise ValueError("sign in, and fill the cart")
    data["orders"].append(
        {"id": len(data["orders"]) + 1, "address": fields["address"], "items": data["cart"]}
    )
    data["cart"] = {}
    return Redirect(f"/orders/{len(data['orders'])}")


@app.route(r"GET /orders/(\d+)")
def order(data: Data, fields: Data, number: str) -> Page:
    return Page("order", facts(by_id(data["orders"], number), "id address"))
