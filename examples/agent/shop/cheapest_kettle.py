# ruff: noqa: F821
# A plan: the site's tools are its only functions.
in_stock = [
    kettle
    for kettle in search(query="Kettle")["products"]
    if open_product(id=kettle["id"])["stock"] > 0
]
cheapest = min(in_stock, key=lambda kettle: kettle["price"])
open_product(id=cheapest["id"])
add_to_cart(quantity=2)
result = cheapest["name"]
