"""The tasks of this site. The plans are model-written."""

from typing import Any

from task import having, task
from web import Data


@task(
    "mail",
    "How many messages are in the inbox?",
    """
    result = len(open_folder(folder="inbox")["messages"])
    """,
)
def count(data: Data) -> Any:
    return len(having(data["messages"], folder="inbox"))


@task(
    "mail",
    'Send "I am away" to team@example.org with the subject "Friday".',
    """
    send(to="team@example.org", subject="Friday", text="I am away")
    """,
)
def send(data: Data) -> None:
    letter = {"to": "team@example.org", "subject": "Friday", "text": "I am away"}
    data["messages"].append(
        letter | {"id": 110, "sender": "me@example.org", "folder": "sent", "starred": False}
    )


@task(
    "mail",
    'Answer the message "Planning" in the inbox with "I will come".',
    """
    found = [
        one
        for one in open_folder(folder="inbox")["messages"]
        if one["subject"] == "Planning"
    ]
    open_message(id=found[0]["id"])
    reply(text="I will come")
    """,
)
def answer(data: Data) -> None:
    letter = {"to": "team@example.org", "subject": "Re: Planning", "text": "I will come"}
    data["messages"].append(
        letter | {"id": 110, "sender": "me@example.org", "folder": "sent", "starred": False}
    )


@task(
    "mail",
    "Archive all messages from news@example.org.",
    """
    for one in open_folder(folder="inbox")["messages"]:
        if one["sender"] == "news@example.org":
            open_message(id=one["id"])
            archive()
    """,
)
def archive(data: Data) -> None:
    for one in having(data["messages"], sender="news@"):
        one["folder"] = "archive"


@task(
    "mail",
    'Star each message whose text has the word "urgent".',
    """
    for one in open_folder(folder="inbox")["messages"]:
        if "urgent" in open_message(id=one["id"])["text"]:
            star()
    """,
)
def star(data: Data) -> None:
    for one in having(data["messages"], text="urgent"):
        one["starred"] = True


@task(
    "mail",
    "Add up the amounts at the ends of the messages from billing@example.org.",
    """
    result = 0
    for one in open_folder(folder="inbox")["messages"]:
        if one["sender"] == "billing@example.org":
            result += int(open_message(id=one["id"])["text"].split()[-1])
    """,
)
def invoices(data: Data) -> Any:
    return sum(
        int(one["text"].removeprefix("Amount due: "))
        for one in having(data["messages"], sender="billing@")
    )


@task(
    "mail",
    'Delete the messages whose subjects have "digest".',
    """
    for one in open_folder(folder="inbox")["messages"]:
        if "digest" in one["subject"]:
            open_message(id=one["id"])
            delete()
    """,
)
def delete(data: Data) -> None:
    for one in having(data["messages"], subject="digest"):
        one["folder"] = "deleted"


@task(
    "mail",
    "Give the subject of the longest message in the inbox.",
    """
    letters = [open_message(id=one["id"]) for one in open_folder(folder="inbox")["messages"]]
    result = max(letters, key=lambda letter: len(letter["text"]))["subject"]
    """,
)
def longest(data: Data) -> Any:
    return max(data["messages"], key=lambda one: len(one["text"]))["subject"]
