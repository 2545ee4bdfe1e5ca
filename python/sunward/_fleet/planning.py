"""`fleet plan`, and what both commands say of a plan."""

from typing import Any

from sunward._commands import progress
from sunward._fleet import core
from sunward._fleet.declared import Declared
from sunward._fleet.links import links_for
from sunward._fleet.profiles import Profile, measure, predict, problem_of

Table = list[list[object]]


async def _profile_group(declared: Declared, group: int) -> dict[int, Profile]:
    known = {model: predict(declared, group, model) for model in declared.models_of(group)}
    profiles = {model: own for model, own in known.items() if own}
    if len(profiles) < len(known):
        progress(f"Timing the models of {declared.fleet.servers[group].name!r}")
        [link] = links_for(declared.fleet, [group], None)
        await link.start()
        try:
            for model in sorted(known.keys() - profiles.keys()):
                profiles[model] = await measure(link, declared, group, model)
        finally:
            await link.stop()
    return profiles


def describe(declared: Declared, plan: core.Plan) -> dict[str, Any]:
    def stage_of(stream: int) -> dict[str, Any]:
        task, stage = declared.tasks[declared.streams[stream].task], declared.streams[stream].stage
        return {
            "task": task.name,
            "role": stage.role.name,
            "model": declared.models[stage.model].name,
        }

    rates, robots = plan.rates, plan.robots
    return {
        "useful_work": plan.work,
        "stages": [
            stage_of(place)
            | {
                "robots": robots[own.task],
                "rate_hz": rates[place],
                "deadline_ms": 1000 * own.stage.deadline,
            }
            for place, own in enumerate(declared.streams)
        ],
        "placement": [
            {"server": name}
            | stage_of(stream)
            | {"robots": own.robots, "batch": own.batch, "load": own.load}
            for name, shares in zip(declared.server_names, plan.placement, strict=True)
            for stream, own in enumerate(shares)
            if own.robots
        ],
    }


async def plan_file(declared: Declared) -> dict[str, Any]:
    profiles = [
        await _profile_group(declared, group) for group in range(len(declared.fleet.servers))
    ]
    problem = problem_of(declared, [profiles[group] for group in declared.groups])
    wanted = [task.robots for task in declared.tasks]
    plan, room = core.plan_fleet(problem, declared.worth, wanted), core.find_room(problem, wanted)
    described = describe(declared, plan)
    limit = {
        name: described["stages"][room.limiting_stream][name] for name in ("task", "role", "model")
    }
    return {
        "robots": sum(wanted),
        "admitted": sum(plan.robots),
        "robots_that_fit": room.at_least_rates,
        "robots_at_full_rates": room.at_full_rates,
        "limit": limit | {"kind": "deadline" if room.is_limited_by_deadline else "time"},
        **described,
        "profiles": [
            {
                "servers": servers.name,
                "model": declared.models[model].name,
                "timing": own.timing,
                "seconds": own.times,
                "scatter": own.scatter,
            }
            for servers, each in zip(declared.fleet.servers, profiles, strict=True)
            for model, own in sorted(each.items())
        ],
    }


def verdict(plan: dict[str, Any]) -> list[str]:
    stage = "the {role} model of {task!r}".format_map(plan["limit"])
    return [
        f"{plan['admitted']} of {plan['robots']} robots are admitted, "
        f"for {plan['useful_work']:.1f} useful actions a second.",
        f"In this mix {plan['robots_that_fit']} fit, "
        f"and {plan['robots_at_full_rates']} at their full rates.",
        f"The deadline of {stage} sets that limit."
        if plan["limit"]["kind"] == "deadline"
        else f"The servers' time sets that limit, and {stage} takes the most.",
    ]


def tables_of(plan: dict[str, Any]) -> dict[str, Table]:
    tables: dict[str, Table] = {
        "Stages": [["Task", "Role", "Model", "Robots", "Rate", "Deadline"]],
        "Placement": [["Server", "Task", "Role", "Robots", "Batch", "Load"]],
    }
    for own in plan["stages"]:
        figures = own["robots"], f"{own['rate_hz']:.3g} Hz", f"{own['deadline_ms']:g} ms"
        tables["Stages"].append([own["task"], own["role"], own["model"], *figures])
    for own in plan["placement"]:
        figures = own["robots"], own["batch"], f"{own['load']:.0%}"
        tables["Placement"].append([own["server"], own["task"], own["role"], *figures])
    for own in plan.get("profiles", ()):
        first, last = (f"{1000 * own['seconds'][at]:.3g} ms" for at in (0, -1))
        table = tables.setdefault(
            "Models", [["Servers", "Model", "Timing", "One request", "A full batch"]]
        )
        table.append(
            [
                own["servers"],
                own["model"],
                own["timing"],
                first,
                f"{last} for {len(own['seconds'])}",
            ]
        )
    return tables
