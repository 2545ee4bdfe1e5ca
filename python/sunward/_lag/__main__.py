"""Says what latency costs a robot's task."""

import argparse
import itertools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sunward import _core
from sunward._commands import (
    add_command,
    print_json,
    progress,
    run_command,
    table_text,
    write_whole,
)
from sunward._errors import InputError
from sunward._fleet import core
from sunward._lag import results
from sunward._lag.fitting import Chooser, Fit, estimate_json, worthwhile_deadline
from sunward._lag.report import filmstrip, report_html
from sunward._serve import need

_TASKS = "press", "insert", "pick", "polish"


def _amount(unit: str, example: str, most: float) -> Callable[[str], float]:
    """A time needs its unit, unless it is 0."""

    def parse(text: str) -> float:
        is_bare = text.strip()[-1:].isdigit() and (unit != "s" or text.strip() == "0")
        value = _core.parse_quantity(text + unit * is_bare, unit)
        if value is None or not 0 <= value <= most:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not an amount such as {example}, up to {most:g} {unit}"
            )
        return value

    return parse


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def _each(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: list(dict.fromkeys(map(parse, text.split(","))))


_TIME, _SPEED = _amount("s", "120ms", 60), _amount("m/s", "0.2", 1000)


def run(options: argparse.Namespace) -> None:
    """Runs episodes of a simulated task under latency"""
    need("mujoco", "robots")
    script = Path(options.policy.rpartition(":")[0])
    results.refuse_to_overwrite(options.html, options.output, options.latencies, script)
    from sunward._lag.sweep import Job, sweep

    names = (
        _TASKS if options.task.lower() == "all" else dict.fromkeys(options.task.lower().split(","))
    )
    if unknown := set(names) - set(_TASKS):
        raise InputError(
            f"there is no task {unknown.pop()!r}; there are {', '.join(_TASKS)} and all"
        )
    drawn = results.read_latencies(options.latencies) if options.latencies else ()
    latencies = [sum(drawn) / len(drawn)] if drawn else options.latency
    modes = dict.fromkeys(core.find_mode(own.strip()).name for own in options.mode.split(","))
    grid = names, options.speed, modes, [round(1000 * own, 6) for own in latencies], options.horizon
    common = options.policy, options.seed, drawn, range(options.episodes)
    jobs = [Job._make((*own, *common)) for own in itertools.product(*grid)]
    line = "{task}, {speed} m/s, {mode}, {latency_ms} ms, horizon {horizon}: {successes}/{episodes}"
    workers = _core.thread_count(options.jobs)
    rows = sweep(
        jobs, options.output, workers, options.ray, lambda row: progress(line.format_map(row))
    )
    if options.html:
        write_whole(
            options.html, report_html(Fit(options.output), filmstrip(jobs[len(jobs) // 2])).encode()
        )
    episodes, successes = (sum(int(row[name]) for row in rows) for name in results.RESULT[-2:])
    if options.json:
        print_json(
            {
                "file": str(options.output),
                "settings": len(rows),
                "episodes": episodes,
                "successes": successes,
            }
        )
    else:
        plural = "s" * (len(rows) != 1)
        print(f"{successes} of {episodes} episodes succeed, in {len(rows)} setting{plural}")


def clone(options: argparse.Namespace) -> None:
    """Trains a small policy from the scripted expert, and compiles it"""
    need("mujoco", "robots")
    need("torch", "torch")
    from sunward._lag.clone import clone

    progress(f"Training {options.policy} for {options.steps} steps")
    model, error = clone(options.policy, options.steps, options.seed)
    model.save(options.output)
    if options.json:
        print_json({"artifact": str(options.output), "mean_error_metres": error})
    else:
        print(f"Its actions are {1000 * error:.2f} mm from the expert's on average")


def _interval(own: dict[str, Any], name: str = "success", form: str = ".0%") -> str:
    return f"{own[name]:{form}} ({own['low']:{form}} to {own['high']:{form}})"


def _say_doubts(task: str, doubts: list[str]) -> None:
    for doubt in doubts:
        progress(f"For {task!r}, {doubt}, so some predictions are little more than guesses")


def _predictions(fitted: Fit, file: Path, rows: list[results.Row]) -> list[dict[str, Any]]:
    found = []
    for line, task, own, *_ in rows:
        values = task, own.speed, own.mode.name, round(1000 * own.latency, 6), own.horizon, own.rate
        try:
            estimate = fitted.task(task).predict(own)
        except InputError as error:
            raise InputError(f"{str(file)!r} line {line}: {error}") from None
        found.append(dict(zip(results.SETTING, values, strict=True)) | estimate_json(estimate))
    return found


def fit(options: argparse.Namespace) -> None:
    """Fits the model of success to results, and predicts other settings"""
    results.refuse_to_overwrite(options.html, options.results, options.predict)
    fitted = Fit(options.results)
    asked = results.read_rows(options.predict, results.SETTING) if options.predict else []
    predictions = _predictions(fitted, options.predict, asked)
    tasks: list[dict[str, Any]] = [
        {
            "task": own.name,
            "settings": len(own.model.trials()),
            "age": estimate_json(own.model.cost_of_age(), "value"),
            "idle": estimate_json(own.model.cost_of_idling(), "value"),
            "chance_of_plain": own.model.chance_of_plain(),
            "rms_error": own.error(),
            "doubts": own.doubts(row.setting for row in asked if fitted.task(row.task) is own),
        }
        for own in fitted.tasks.values()
    ]
    for own in tasks:
        _say_doubts(own["task"], own["doubts"])
    if options.html:
        write_whole(options.html, report_html(fitted).encode())
    if options.json:
        return print_json({"tasks": tasks, "predictions": predictions})
    rows = [
        [
            own["task"],
            own["settings"],
            *(_interval(own[name], "value", ".2f") for name in ("age", "idle")),
            f"{100 * own['rms_error']:.1f} points",
        ]
        for own in tasks
    ]
    print(table_text([["Task", "Settings", "Cost of age", "Cost of idling", "RMS error"], *rows]))
    if predictions:
        rows = [[*(own[name] for name in results.SETTING), _interval(own)] for own in predictions]
        print("", table_text([[*results.SETTING, "predicted success"], *rows]), sep="\n")
    return None


def choose(options: argparse.Namespace) -> None:
    """Chooses the mode and the horizon for a latency"""
    fitted = Fit(options.results)
    tasks = [fitted.task(options.task)] if options.task else list(fitted.tasks.values())
    chooser = Chooser(tasks, options.speed, options.horizon, options.throughput)
    choices = chooser.options(options.latency)
    staircase = chooser.staircase(options.latency)
    if not choices or not staircase:
        raise InputError(
            f"every setting asks more than {options.throughput:g} times a second; "
            "allow a longer --horizon"
        )
    best, step = choices[0], worthwhile_deadline(staircase)
    advised = [
        core.Setting(0, core.find_mode(own["mode"]), 0, own["horizon"], chooser.rate)
        for own in (best, step)
    ]
    for task in tasks:
        _say_doubts(task.name, task.doubts(advised))
    if options.json:
        more = {"deadline_ms": step["latency_ms"], "options": choices, "staircase": staircase}
        return print_json({"latency_ms": 1000 * options.latency} | best | more)
    print(
        f"Use {best['mode']} mode with a horizon of {best['horizon']}, "
        f"for a predicted {_interval(best)}."
    )
    reason = (
        "No shorter latency gains two points"
        if step is staircase[0]
        else f"It would give {_interval(step)}"
    )
    print(f"Aim for `sunward bound MODEL --deadline {step['latency_ms']:g}ms`. {reason}.\n")
    rows = [
        [
            f"{own['latency_ms']:g} ms",
            own["mode"],
            own["horizon"],
            f"{own['requests_per_second']:.3g}",
            _interval(own),
        ]
        for own in staircase
    ]
    print(
        table_text(
            [["Latency up to", "Mode", "Horizon", "Requests a second", "Predicted success"], *rows]
        )
    )
    return None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sunward lag", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    horizons, seed = _each(_whole(1, 1000)), _whole(0, 2**32)
    add = add_command(commands, run).add_argument
    add("task", metavar="TASK", help=f"{', '.join(_TASKS)}, several of them, or all")
    add("--policy", required=True, help="expert, an artifact, ws://HOST:PORT or file.py:function")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="which it adds to")
    add("--speed", type=_each(_SPEED), default="0.03,0.06,0.12,0.25,0.5", help="in m/s")
    add("--mode", default="sync,lazy,continuous", help="default: all three")
    add("--latency", type=_each(_TIME), default="0,100ms,200ms", help="default: 0,100ms,200ms")
    add("--latencies", type=Path, metavar="FILE", help="draw from these, in ms, one on each line")
    add("--horizon", type=horizons, default="5", help="the actions to run from each chunk")
    add("--episodes", type=_whole(1, 10**6), default=50, help="for each setting; default: 50")
    add("--seed", type=seed, default=0)
    add("--jobs", type=_whole(1, 1024), help="processes; default: one for each usable core")
    add("--ray", metavar="ADDRESS", help="spread the settings over this cluster")
    add("--html", type=Path, metavar="FILE", help="write curves and a filmstrip")
    add = add_command(commands, clone).add_argument
    add("policy", choices=["tracker", "follower"], help="only the first sees the velocity")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER")
    add("--steps", type=_whole(10, 10**7), default=6000, help="of training; default: 6000")
    add("--seed", type=seed, default=0)
    add = add_command(commands, fit).add_argument
    add("results", type=Path, metavar="RESULTS.csv")
    add("--predict", type=Path, metavar="SETTINGS.csv")
    add("--html", type=Path, metavar="FILE", help="write curves of success against latency")
    add = add_command(commands, choose).add_argument
    add("results", type=Path, metavar="RESULTS.csv")
    add("--latency", type=_TIME, required=True, metavar="TIME")
    add(
        "--throughput",
        type=_amount("Hz", "4Hz", 1e6),
        default=math.inf,
        help="the most requests a second",
    )
    add("--task", help="default: the mean over all")
    add("--speed", type=_SPEED, help="in m/s; default: the mean over those of the results")
    add(
        "--horizon",
        type=horizons,
        default=[],
        help="to choose among; default: those of the results",
    )
    return parser


if __name__ == "__main__":
    sys.exit(run_command(_parser()))
