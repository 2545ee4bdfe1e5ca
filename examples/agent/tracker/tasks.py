"""The tasks of this site. The plans are model-written."""

from typing import Any

from task import having, task
from web import Data

# The start of each plan that needs every page of the list.
ALL_ISSUES = """
    listing = list_issues()
    issues = listing["issues"]
    for _ in range(2):
        if listing["has_next"]:
            listing = next_page()
            issues = issues + listing["issues"]"""


@task(
    "tracker",
    "Which team has issue 4?",
    """
    result = open_issue(id=4)["team"]
    """,
)
def team(data: Data) -> Any:
    return data["issues"][3]["team"]


@task(
    "tracker",
    'Comment "Seen on staging too" on issue 9.',
    """
    open_issue(id=9)
    comment(text="Seen on staging too")
    """,
)
def comment(data: Data) -> None:
    data["issues"][8]["comments"].append("Seen on staging too")


@task(
    "tracker",
    'Create the issue "Logout is missing", and give it to Web.',
    """
    create_issue(title="Logout is missing")
    assign(team="Web")
    """,
)
def create(data: Data) -> None:
    own = {"id": 17, "title": "Logout is missing", "status": "open"}
    data["issues"].append(own | {"team": "Web", "points": 1, "comments": []})


@task(
    "tracker",
    'Close issue 2 with the comment "Fixed".',
    """
    open_issue(id=2)
    comment(text="Fixed")
    close_issue()
    """,
)
def close(data: Data) -> None:
    data["issues"][1] |= {"status": "closed", "comments": ["Fixed"]}


@task(
    "tracker",
    "How many issues are open?",
    ALL_ISSUES
    + """
    result = len([one for one in issues if one["status"] == "open"])
    """,
)
def count(data: Data) -> Any:
    return len(having(data["issues"], status="open"))


@task(
    "tracker",
    "Add up the points of all issues.",
    ALL_ISSUES
    + """
    result = sum(open_issue(id=one["id"])["points"] for one in issues)
    """,
)
def points(data: Data) -> Any:
    return sum(one["points"] for one in data["issues"])


@task(
    "tracker",
    'Give each issue whose title has "Export" to Core.',
    ALL_ISSUES
    + """
    for one in issues:
        if "Export" in one["title"]:
            open_issue(id=one["id"])
            assign(team="Core")
    """,
)
def assign(data: Data) -> None:
    for one in having(data["issues"], title="Export"):
        one["team"] = "Core"


@task(
    "tracker",
    "Count the issues of each team on the first page.",
    """
    result = {}
    for one in list_issues()["issues"]:
        team = open_issue(id=one["id"])["team"]
        result[team] = result.get(team, 0) + 1
    """,
)
def teams(data: Data) -> Any:
    teams = [one["team"] for one in data["issues"][:6]]
    return {team: teams.count(team) for team in teams}
