"""A forum."""

import random

from web import App, Data, Page, Redirect, by_id, facts, form, link, table

BOARDS = ("garden", "cooking", "cycling")
MEMBERS = ("Alder", "Birch", "Cedar", "Hazel", "Rowan")


def make_data() -> Data:
    draws = random.Random(2)
    votes = draws.sample(range(60), 18)
    subjects = ("First steps", "Tools", "Winter", "Mistakes", "Bargains", "Photos")
    topics = [
        {"id": i + 1, "board": BOARDS[i // 6], "title": f"{subjects[i % 6]} in {BOARDS[i // 6]}"}
        | {"author": MEMBERS[i % 5], "votes": votes[i], "locked": False}
        | {
            "posts": [
                {"author": draws.choice(MEMBERS), "text": f"Note {n}"} for n in range(i * 7 % 4)
            ]
        }
        for i in range(18)
    ]
    return {
        "topics": topics,
        "members": {name: 2010 + (3 * i) % 7 for i, name in enumerate(MEMBERS)},
    }


app = App(make_data, "".join(link(f"/boards/{board}", board) for board in BOARDS))


@app.route("GET /")
def home(data: Data, fields: Data) -> Page:
    return Page("home", "<p>Choose a board.</p>")


@app.route(f"GET /boards/({'|'.join(BOARDS)})")
def board(data: Data, fields: Data, name: str) -> Page:
    own = [one for one in data["topics"] if one["board"] == name]
    listing = table(own, "id title author", lambda one: link(f"/topics/{one['id']}", one["title"]))
    return Page("board", listing + form(f"/boards/{name}", "Start topic", "Title"))


@app.route(f"POST /boards/({'|'.join(BOARDS)})")
def start_topic(data: Data, fields: Data, name: str) -> Redirect:
    topic = {"id": len(data["topics"]) + 1, "board": name, "title": fields["title"], "author": "Me"}
    data["topics"].append(topic | {"votes": 0, "locked": False, "posts": []})
    return Redirect(f"/topics/{topic['id']}")


@app.route(r"GET /topics/(\d+)")
def topic(data: Data, fields: Data, number: str) -> Page:
    own, path = by_id(data["topics"], number), f"/topics/{number}"
    forms = (
        form(f"{path}/reply", "Reply", "Text")
        + form(f"{path}/upvote", "Upvote")
        + form(f"{path}/lock", "Lock")
    )
    return Page(
        "topic",
        facts(own, "title author votes locked") + table(own["posts"], "author text") + forms,
        {"id": own["id"]},
    )


@app.route(r"POST /topics/(\d+)/(reply|upvote|lock)")
def change(data: Data, fields: Data, number: str, action: str) -> Redirect:
    own = by_id(data["topics"], number)
    if own["locked"]:
        raise ValueError("the topic is locked")
    if action == "reply":
        own["posts"].append({"author": "Me", "text": fields["text"]})
    own["votes"] += action == "upvote"
    own["locked"] = action == "lock"
    return Redirect(f"/topics/{number}")


@app.route(r"GET /members/(\w+)")
def member(data: Data, fields: Data, name: str) -> Page:
    return Page("member", facts({"name": name, "joined": data["members"][name]}, "name joined"))
