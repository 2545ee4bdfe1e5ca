from collections.abc import Callable, Sequence
from enum import Enum
from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

from sunward._arrays import Bits

# The model's file, the range of each dimension, inputs in order and by name, and for a traced model
# its operator list and buffers.
_Request: TypeAlias = tuple[
    bytes, dict[str, tuple[int, int]], list[Bits], dict[str, Bits], str, list[Bits]
]

# An address on a GPU, a type and a shape.
_OnDevice: TypeAlias = Sequence[tuple[int, str, list[int]]]

# The JSON document, HTML for a notebook, and the whole page.
_Forms: TypeAlias = tuple[str, str, str]

version: str

class OptimizeSettings:
    def __init__(
        self,
        *,
        target: str,
        budget: float,
        threads: int | None,
        cpu: str,
        prefix: str | None,
        direct: bool,
        arch: str,
        tf32: bool,
        runner: str,
        kernels: dict[str, bytes],
        knowledge: bytes,
        llm: str,
        llm_model: str,
        precision: str,
        just_in_time: int | None = None,
    ) -> None: ...

class ListedGraph:
    def __init__(self, operators: str, buffers: Sequence[Bits], /) -> None: ...

class Trials:
    def __init__(self, graph: ListedGraph, example: Sequence[Bits], /) -> None: ...
    def troubles(self) -> list[str]: ...
    def in_fp64(self) -> bool: ...
    def has_constraints(self) -> bool: ...
    def draw(self, trouble: str, seed: int, cautious: bool, /) -> list[NDArray[Any]]: ...

class Artifact:
    def run(self, inputs: Sequence[Bits], /) -> list[NDArray[Any] | None]: ...
    def run_plain(self, inputs: list[NDArray[Any]], /) -> list[NDArray[Any]] | None: ...
    def run_tensors(self, inputs: tuple[Any, ...], are_guarded: bool, /) -> list[Any] | None: ...
    def borrow_threads(self, team: int, /) -> None: ...
    def run_on_device(
        self, inputs: _OnDevice, outputs: _OnDevice, workspace: int, stream: int, /
    ) -> list[list[int]]: ...
    def outputs_for(self, inputs: _OnDevice, /) -> list[tuple[str, str, list[int]]]: ...
    def workspace_bytes(self) -> int: ...
    def target(self) -> str: ...
    def updates(self) -> dict[int, int]: ...
    def save(self, folder: bytes, /) -> None: ...
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str, list[int]]]: ...
    def threads(self) -> int: ...

def fingerprints(tensors: list[Any], /) -> list[str]: ...
def supported_operators(dialect: str, /) -> list[str]: ...
def interpret(request: _Request, inputs: Sequence[Bits], /) -> list[NDArray[Any]]: ...
def check_import(request: _Request, /) -> None: ...
def load(folder: bytes, threads: int | None, /) -> Artifact: ...
def optimize(
    request: _Request, settings: OptimizeSettings, progress: bool, /
) -> tuple[Artifact, str, str]: ...
def kernel(
    source: str | None, origin: bytes, target: str, threads: int | None, cpu: str, arch: str, /
) -> tuple[Artifact, str]: ...
def bound(
    request: _Request,
    machines: list[bytes],
    cache: str,
    threads: int | None,
    backward: bool,
    precision: str,
    phase: str,
    deadline: str,
    /,
) -> _Forms: ...
def profile(
    request: _Request,
    runtime: str,
    traces: list[bytes],
    machine: bytes,
    threads: int | None,
    recorded: bytes,
    /,
) -> _Forms: ...
def disturb(arrays: Sequence[Bits], trouble: str, seed: int, half_range: bool, /) -> None: ...
def with_finite_outliers(array: Bits, sign: float, /) -> NDArray[Any]: ...
def thread_count(threads: int | None, /) -> int: ...

class Sampling:
    temperature: float
    top_p: float
    top_k: int
    seed: int
    frequency_penalty: float
    presence_penalty: float
    bias: dict[int, float]
    alternatives: int

class GenerationRequest:
    prompt: list[int]
    branches: list[list[int]]
    max_tokens: int
    end_tokens: list[int]
    sampling: Sampling
    is_constrained: bool

class Scored:
    token: int
    log_probability: float

class Event:
    request: int
    branch: int
    chosen: Scored
    alternatives: list[Scored]
    cached_tokens: int
    end: str  # Empty, "end_token", "length" or "fault".
    cause: str

class Engine:
    def check(self, request: GenerationRequest, /) -> None: ...
    def add(self, request: GenerationRequest, /) -> int: ...
    def cancel(self, request: int, branch: int | None = None) -> None: ...
    def allow(self, request: int, branch: int, bits: bytes, /) -> None: ...
    def has_work(self) -> bool: ...
    def step(self) -> list[Event]: ...
    def require_sound(self) -> None: ...
    def figures(self) -> dict[str, float]: ...
    def context(self) -> int: ...
    def vocabulary(self) -> int: ...

def start_engine(
    model: PathLike[str],
    precision: str,
    target: str,
    threads: int,
    kv_bytes: int,
    context: int,
    branches: str,
    token_seconds: float | None,
    drafts: bool,
    progress: bool,
    sparse_tokens: int,
    resident_tokens: int,
    shared_layers: int,
    kv_folder: PathLike[str] | None,
    placement: str,
    ranks: int,
    follower_command: list[str],
    experts: str,
    expert_bytes: int | None,
    expert_threshold: int | None,
) -> Engine: ...

class Collective:
    all_reduce: Collective
    all_gather: Collective
    reduce_scatter: Collective
    all_to_all: Collective
    broadcast: Collective
    reduce: Collective
    gather: Collective
    scatter: Collective
    barrier: Collective

# The members of these two have the names that messages give them, such as "max" and "float32".
class Operation(Enum):
    sum = ...

class ElementType(Enum):
    uint8 = ...

class Message:
    peer: int

class Group:
    def run(
        self,
        collective: Collective,
        type: ElementType,
        input: int,
        output: int,
        count: int,
        operation: Operation,
        root: int,
        input_counts: list[int] | None,
        output_counts: list[int] | None,
        timeout: float | None,
    ) -> None: ...
    def all_reduce_norm(
        self,
        type: ElementType,
        sums: int,
        residual: int,
        weight: int,
        normed: int,
        rows: int,
        width: int,
        epsilon: float,
        /,
    ) -> None: ...
    def start_send(self, data: int, bytes: int, to: int, tag: int, /) -> Message: ...
    def start_receive(self, data: int, bytes: int, sender: int, tag: int, /) -> Message: ...
    def is_done(self, message: Message, /) -> bool: ...
    def wait(self, message: Message, timeout: float | None) -> None: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def announce_leaving(self) -> None: ...
    def abort(self, reason: str, /) -> None: ...

def join_group(
    rank: int,
    global_ranks: list[int],
    exchange: Callable[[str], list[str]],
    address: str,
    timeout: float,
    uses_cuda: bool,
    /,
) -> Group: ...
def follow() -> None: ...

class Run:
    expert: int
    rows: int

class Replica:
    expert: int
    rank: int

class Placement:
    def replicas(self) -> list[Replica]: ...
    def owner_of(self, expert: int, /) -> int: ...
    def tokens_on(self, rank: int, /) -> list[int]: ...

class Dispatch:
    sent: list[int]
    received: list[int]
    runs: list[Run]
    def sent_choices(self) -> Any: ...
    def arrivals(self) -> Any: ...

class ExpertShape: ...

class ExpertCall:
    def __init__(self, jobs: Sequence[Any], /, **fields: int) -> None: ...

class ExpertLayer:
    sums_length: int
    def scratch_bytes(self, call: ExpertCall, /) -> int: ...
    def run(self, call: ExpertCall, scratch: int, /) -> None: ...

class CudaPlanner:
    @staticmethod
    def scratch_bytes(experts: int, ranks: int, replicas: int, block: int, /) -> int: ...
    def plan(self, tokens: int, /, *sizes_then_table_scratch_and_stream: int) -> None: ...

def expert_shape(
    width: int, inner: int, type: str, activation: str, is_transposed: bool, /
) -> ExpertShape: ...
def cpu_experts(shape: ExpertShape, threads: int, team: int | None, /) -> ExpertLayer: ...
def cuda_experts(shape: ExpertShape, /) -> ExpertLayer: ...
def first_expert_of(rank: int, ranks: int, experts: int, /) -> int: ...
def histogram_of(chosen: Any, experts: int, /) -> list[int]: ...
def plan_replicas(tokens: list[int], ranks: int, replicas: int, block: int, /) -> Placement: ...
def plan_if_it_pays(
    tokens: list[int], ranks: int, replicas: int, block: int, moving: float, /
) -> Placement: ...
def dispatch_for(
    rank: int, chosen: Any, histograms: list[list[int]], placement: Placement, /
) -> Dispatch: ...

# A name, the first byte and the bytes of that tensor, an encoding, an address and a fingerprint.
_Piece: TypeAlias = tuple[str, int, int, int, int, int | None]
# A tensor, its first and end elements, bytes of state and of compute for each, and a popularity.
_Operator: TypeAlias = tuple[int, int, int, int, int, float]
snapshot_version: int
longest_window: int

class Snapshot:
    run: int
    first: int
    last: int
    step: int
    rank: int
    size: int
    def pieces(self) -> list[_Piece]: ...

class RecoveryPlan:
    target: int
    def logs_for(self, rank: int, step: int, /) -> list[int]: ...
    def first_of(self, rank: int, /) -> int: ...

class Recovery:
    plan: RecoveryPlan
    replay: list[Snapshot]
    logs: dict[int, Snapshot]
    source: str

class SnapshotCopy:
    file: PathLike[str]
    snapshot: Snapshot | None
    fault: str
    tier: str
    def verify(self) -> bool: ...

class SnapshotPlaces:
    rank: int
    ranks: int
    def is_in_use(self) -> bool: ...
    def copies(self) -> list[SnapshotCopy]: ...

class SnapshotStore:
    def sample(self) -> Snapshot | None: ...
    def recover(self, uses_logs: bool, /) -> Recovery | None: ...
    def begin_run(self, recovered_run: int, /) -> None: ...
    def all_to_all(self, messages: list[bytes], /) -> list[bytes]: ...
    def write(
        self,
        step: int,
        first: int,
        length: int,
        is_between_steps: bool,
        is_broken: bool,
        neighbours: list[int],
        partners: list[int],
        pieces: list[_Piece],
        wanted_length: int,
        /,
    ) -> int: ...
    def settle(self) -> int: ...
    def latest_snapshots(self) -> list[Snapshot]: ...
    def close(self, pieces: list[_Piece], /) -> None: ...
    def leave(self, pieces: list[_Piece], is_restarting: bool, /) -> None: ...
    def take_warnings(self) -> list[str]: ...
    def abort(self) -> None: ...
    def release(self) -> None: ...

def open_snapshot_store(
    folder: PathLike[str],
    replicates: bool,
    threads: int,
    rank: int,
    ranks: int,
    exchange: Callable[[str], list[str]],
    address: str,
    timeout: float,
    /,
) -> SnapshotStore: ...
def snapshot_places(folder: PathLike[str], /) -> list[SnapshotPlaces]: ...
def plan_recovery(snapshots: list[Snapshot], ranks: int, /) -> RecoveryPlan | None: ...
def checksum(address: int, bytes: int, /) -> int: ...
def bytes_text(bytes: int, /) -> str: ...
def schedule_window(
    operators: list[_Operator], length: int, once_bytes: int, /
) -> tuple[list[tuple[int, int, int, int]], list[int]]: ...
def choose_window(operators: list[_Operator], budget: float, once_bytes: int, /) -> int: ...
def has_shifted(before: list[float], now: list[float], /) -> bool: ...
def simulate_failures(
    failures: list[float],
    duration: float,
    step: float,
    snapshot: float,
    interval: int,
    window: int,
    commit: float,
    restart: float,
    replayed_step: float,
) -> float: ...

class TableExpression:
    @staticmethod
    def column(index: int, format: str, /) -> TableExpression: ...
    @staticmethod
    def literal(value: float | str | None, format: str, /) -> TableExpression: ...
    @staticmethod
    def call(
        function: str, format: str, arguments: list[TableExpression], constants: tuple[Any, ...], /
    ) -> TableExpression: ...

class TableThreads:
    def __init__(self, threads: int, /) -> None: ...

class TableResult:
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...
    def rows(self) -> int: ...
    def memory(self) -> tuple[int, int]: ...
    def on_cpu(self) -> list[str]: ...
    def operators(self) -> list[tuple[str, str, str, str, int, int, int, int, float, bool]]: ...

class TableOnGpu:
    def rows(self) -> int: ...
    def columns(self) -> list[tuple[int, int]]: ...
    def operators(self) -> list[tuple[str, str, str, str, int, int, int, int, float, bool]]: ...

class TableGpu:
    def name(self) -> str: ...
    def bytes_per_second(self) -> float: ...
    def keep_at_most(self, bytes: int, /) -> None: ...
    def compute(
        self,
        plan: TablePlan,
        inputs: list[tuple[TablePlan, int, list[tuple[int, int]]]],
        join: str,
        group_by: str,
        /,
    ) -> TableOnGpu: ...

class TablePlan:
    @staticmethod
    def scan(sources: list[Any], rows: int, label: str, /) -> TablePlan: ...
    @staticmethod
    def empty(formats: list[str], /) -> TablePlan: ...
    @staticmethod
    def concatenate(inputs: list[TablePlan], /) -> TablePlan: ...
    def filter(self, predicate: TableExpression, label: str, /) -> TablePlan: ...
    def project(self, outputs: list[TableExpression], label: str, /) -> TablePlan: ...
    def join(
        self,
        right: TablePlan,
        type: int,
        left_keys: list[int],
        right_keys: list[int],
        predicate: TableExpression | None,
        nulls_equal: bool,
        keeps_order: bool,
        label: str,
        /,
    ) -> TablePlan: ...
    def group_by(
        self,
        keys: list[TableExpression],
        aggregates: list[tuple[str, TableExpression | None, float]],
        keeps_order: bool,
        label: str,
        /,
    ) -> TablePlan: ...
    def sort(self, keys: list[tuple[int, bool, bool]], limit: int, label: str, /) -> TablePlan: ...
    def slice(self, offset: int, length: int, /) -> TablePlan: ...
    def with_row_index(self) -> TablePlan: ...
    def execute(
        self,
        names: list[str],
        threads: TableThreads,
        memory_limit: int,
        spill_folder: str,
        join: str,
        group_by: str,
        /,
        gpu: TableGpu | None = None,
        may_use_cpu: bool = True,
        payloads: str = "",
        sort: str = "",
        expressions: str = "",
    ) -> TableResult: ...

def query_report(
    form: str,
    threads: int,
    seconds: float,
    rows: int,
    peak_bytes: int,
    spilled_bytes: int,
    operators: list[Any],
    lacks: list[str],
    gpu: str,
    gpu_bytes_per_second: float,
    on_cpu: list[str],
    /,
) -> str: ...
def start_allocator(gpu: int, /) -> tuple[float, float]: ...

class SparseCache:
    def add_prompts(self, layer: int, counts: list[int], x: list[Any], /) -> None: ...
    def add_generated(self, layer: int, x: list[Any], scores: Any) -> None: ...
    def last_choice(self, layer: int, /) -> list[list[int]]: ...
    def tally(self) -> tuple[int, int]: ...

def start_sparse_cache(
    sequences: int,
    heads: int,
    key_heads: int,
    width: int,
    type: str,
    softcap: float,
    windows: list[int],
    context: int,
    threads: int,
    sparse_tokens: int,
    resident_tokens: int,
    shared_layers: int,
    kv_folder: PathLike[str] | None,
) -> SparseCache: ...
def gguf_metadata(file: PathLike[str], /) -> str: ...
def parse_quantity(text: str, unit: str, /) -> float | None: ...
