"""The tasks of this site. The plans are model-written."""

from typing import Any

from task import having, task
from web import Data


@task(
    "forum",
    "How many votes has topic 7?",
    """
    result = open_topic(id=7)["votes"]
    """,
)
def votes(data: Data) -> Any:
    return data["topics"][6]["votes"]


@task(
    "forum",
    'Reply "Thanks, that helped" to topic 3.',
    """
    open_topic(id=3)
    reply(text="Thanks, that helped")
    """,
)
def thank(data: Data) -> None:
    data["topics"][2]["posts"].append({"author": "Me", "text": "Thanks, that helped"})


@task(
    "forum",
    'Start the topic "Tyres for ice" on the cycling board.',
    """
    open_board(board="cycling")
    start_topic(title="Tyres for ice")
    """,
)
def start(data: Data) -> None:
    own = {"id": 19, "board": "cycling", "title": "Tyres for ice", "author": "Me"}
    data["topics"].append(own | {"votes": 0, "locked": False, "posts": []})


@task(
    "forum",
    "Give the title of the topic with most votes on the garden board.",
    """
    topics = [open_topic(id=one["id"]) for one in open_board(board="garden")["topics"]]
    result = max(topics, key=lambda topic: topic["votes"])["title"]
    """,
)
def top(data: Data) -> Any:
    return max(having(data["topics"], board="garden"), key=lambda one: one["votes"])["title"]


@task(
    "forum",
    "Upvote each topic on the cooking board that has no reply.",
    """
    for one in open_board(board="cooking")["topics"]:
        if not open_topic(id=one["id"])["replies"]:
            upvote()
    """,
)
def upvote(data: Data) -> None:
    for one in having(data["topics"], board="cooking", posts=[]):
        one["votes"] += 1


@task(
    "forum",
    "How many replies are there on the cycling board?",
    """
    result = sum(
        len(open_topic(id=one["id"])["replies"])
        for one in open_board(board="cycling")["topics"]
    )
    """,
)
def replies(data: Data) -> Any:
    return sum(len(one["posts"]) for one in having(data["topics"], board="cycling"))


@task(
    "forum",
    "Which author of a topic on the garden board joined last?",
    """
    authors = sorted(set(one["author"] for one in open_board(board="garden")["topics"]))
    members = [open_member(name=name) for name in authors]
    result = max(members, key=lambda one: one["joined"])["name"]
    """,
)
def newest(data: Data) -> Any:
    authors = {one["author"] for one in having(data["topics"], board="garden")}
    return max(authors, key=data["members"].get)


@task(
    "forum",
    "Lock the topics by Alder on the garden board.",
    """
    for one in open_board(board="garden")["topics"]:
        if one["author"] == "Alder":
            open_topic(id=one["id"])
            lock_topic(id=one["id"])
    """,
)
def lock(data: Data) -> None:
    for one in having(data["topics"], board="garden", author="Alder"):
        one["locked"] = True
