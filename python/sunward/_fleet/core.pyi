from enum import Enum
from typing import TypeAlias

class Mode(Enum):
    sync = 0
    lazy = 1
    continuous = 2

class Setting:
    speed: float
    mode: Mode
    latency: float
    horizon: int
    rate: float
    def __init__(
        self, speed: float, mode: Mode, latency: float, horizon: int, rate: float, /
    ) -> None: ...
    def steps(self) -> int: ...
    def requests_per_second(self) -> float: ...

class Action:
    chunk: int
    index: int

class Controller:
    def __init__(self, setting: Setting, /) -> None: ...
    def should_ask(self) -> bool: ...
    def ask(self, latency: float, /) -> None: ...
    def act(self) -> Action | None: ...

class Trial:
    setting: Setting
    episodes: int
    successes: int
    def __init__(self, setting: Setting, episodes: int, successes: int, /) -> None: ...

class Estimate:
    mean: float
    low: float
    high: float

class SuccessModel:
    def __init__(self, trials: list[Trial], /) -> None: ...
    def predict(self, setting: Setting, /) -> Estimate: ...
    def chance_of_plain(self) -> float: ...
    def cost_of_age(self) -> Estimate: ...
    def cost_of_idling(self) -> Estimate: ...
    def trials(self) -> list[Trial]: ...

class Role(Enum):
    safety = 0
    monitor = 1
    planner = 2
    action = 3

class Servers:
    name: str
    count: int
    machine: str
    device: str
    threads: int
    models: list[int]

class Field:
    shape: list[int]
    dtype: str

class Model:
    name: str
    backend: str
    source: str
    most_batch: int
    inputs: dict[str, Field]
    seconds: dict[int, float]
    served_name: str
    key_variable: str
    most_tokens: int

class Stage:
    role: Role
    model: int
    rate: float
    least_rate: float
    deadline: float
    on_miss: str

class Lag:
    results: str
    task: str
    setting: Setting

class Task:
    name: str
    weight: float
    stages: list[Stage]
    lag: Lag | None
    robots: int

class Fleet:
    servers: list[Servers]
    models: list[Model]
    tasks: list[Task]

class Stream:
    task: int
    stage: Stage

class Problem:
    streams: list[Stream]
    times: list[list[list[float]]]
    def __init__(self, streams: list[Stream], times: list[list[list[float]]], /) -> None: ...

class Share:
    robots: int
    batch: int
    load: float

class Plan:
    robots: list[int]
    rates: list[float]
    placement: list[list[Share]]
    work: float

class Room:
    at_least_rates: int
    at_full_rates: int
    limiting_stream: int
    is_limited_by_deadline: bool

class Pacer:
    def plan(self, rate: float, place: int, robots: int, /) -> None: ...
    def take_turn(self, now: float, /) -> bool: ...
    def next_turn(self, now: float, /) -> float: ...

class Batch:
    stream: int
    requests: list[int]

class Batcher:
    def __init__(self, problem: Problem, is_controlled: bool, /) -> None: ...
    def follow(self, placement: list[list[Share]], /) -> None: ...
    def add(self, id: int, stream: int, arrival: float, is_planned: bool, /) -> None: ...
    def cancel(self, stream: int, id: int, /) -> None: ...
    def next(self, server: int, now: float, /) -> Batch | None: ...

class SimulationOptions:
    def __init__(
        self,
        seconds: float,
        warm_up: float = ...,
        jitter: float = ...,
        handling: float = ...,
        transit: float = ...,
        is_controlled: bool = ...,
        robots_wait: bool = ...,
        stagger: float = ...,
        seed: int = ...,
    ) -> None: ...

class Outcome:
    requests: float
    timely: float

Worth: TypeAlias = list[list[float]]
RATE_LEVELS: int

def are_finite(floats: bytes, width: int, /) -> bool: ...
def find_mode(name: str, /) -> Mode: ...
def parse_fleet(text: bytes, /) -> Fleet: ...
def rate_at(stage: Stage, level: int, /) -> float: ...
def streams_of(fleet: Fleet, /) -> list[Stream]: ...
def interpolated(known: dict[int, float], most_batch: int, /) -> list[float]: ...
def plan_rates(problem: Problem, worth: Worth, robots: list[int], /) -> Plan | None: ...
def plan_fleet(problem: Problem, worth: Worth, wanted: list[int], /) -> Plan: ...
def find_room(problem: Problem, mix: list[int], /) -> Room: ...
def simulate(problem: Problem, plan: Plan, options: SimulationOptions, /) -> list[Outcome]: ...
