"""Four tasks for a hand on a gantry, whose target rides on a wandering carrier."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from sunward._lag.camera import Camera

VERSION = 2  # Results of different versions of the tasks must not be added up.
RATE = 20  # Of control, in Hz.
_SUBSTEPS = 5
# Of the hand's tip. With one height, every episode would touch down at the same point of a chunk.
_START_HEIGHTS = 0.06, 0.2
OPEN = 0.045  # Of each finger, from the middle.
# The carrier's rate of turning has this deviation in rad/s, and keeps this share in each step.
_TURNING, _STEADINESS = 2.5, 0.6
# No two parts are alike. Their widths have this deviation, as a share, and these limits.
_WIDTHS, _WIDTH_LIMITS = 0.2, (0.5, 1.5)
_CALIBRATION = 0.002  # The deviation in metres of an episode's error in where it sees the target.

_SCENE = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast" cone="elliptic" impratio="10">
    <flag midphase="disable"/>
  </option>
  <visual><headlight ambient=".5 .5 .5"/><quality shadowsize="0" offsamples="0"/></visual>
  <default><geom contype="1" conaffinity="2"/></default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" rgb1=".8 .8 .8"
             rgb2=".7 .7 .7" width="64" height="64"/>
    <material name="floor" texture="tiles" texrepeat="40 40"/>
  </asset>
  <worldbody>
    <geom type="plane" pos="0 0 -.03" size="4 4 1" material="floor" contype="0" conaffinity="0"/>
    <body name="hand" gravcomp="1">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <inertial pos="0 0 .05" mass="1" diaginertia=".01 .01 .01"/>
      <geom type="cylinder" size=".012 .08" pos="0 0 .14"
            rgba=".3 .3 .35 1" contype="0" conaffinity="0"/>
      {tool}
    </body>
    <body name="carrier" gravcomp="1">
      <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>
      <geom name="deck" type="cylinder" size=".14 .01" pos="0 0 -.01"
            mass="1e4" rgba=".35 .5 .7 1"/>
      <camera name="front" mode="track" pos="0 -.42 .27" xyaxes="1 0 0 0 .45 .9"/>
      <body name="part">{fixture}</body>
    </body>
    {loose}
  </worldbody>
  {actuators}
</mujoco>"""
_OF_TOOL = 'contype="2" conaffinity="1" rgba=".9 .6 .2 1"'
_RED = 'rgba=".85 .2 .2 1"'
_PEG = f"""<geom name="tool" type="capsule" size=".006 .027" pos="0 0 .033"
  friction=".1" priority="1" {_OF_TOOL}/>"""
_FINGERS = "".join(
    f'<body gravcomp="1"><joint name="finger{side}" type="slide" axis="{side} 0 0" armature=".1"/>'
    f'<geom type="box" size=".004 .012 .03" pos="{0.004 * side} 0 .03" '
    f'friction="2" {_OF_TOOL}/></body>'
    for side in (1, -1)
)
_RIM = "".join(
    f'<geom name="rim{x}{y}" type="box" size="{0.01 if x else 0.04} {0.01 if y else 0.04} .015" '
    f'pos="{0.03 * x} {0.03 * y} .015" {_RED}/>'
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
)
_CUBE = f"""<body name="cube" pos="0 0 .015"><freejoint/>
  <geom type="box" size=".015 .015 .015" contype="3" conaffinity="3" {_RED}/></body>"""


@dataclass(frozen=True)
class Task:
    instruction: str
    steps: int  # After which it has failed.
    judge: Callable[["World"], bool | None]  # None until the outcome is known.
    tool: str = _PEG
    fixture: str = ""
    loose: str = ""


def _press(world: "World") -> bool | None:
    touched = world.touched()
    return True if "button" in touched else False if touched else None


def _insert(world: "World") -> bool | None:
    if world.hand()[2] < 0.015 and world.offset() < 0.02 * world.width:
        return True
    return False if world.touched() else None


def _pick(world: "World") -> bool | None:
    if world.data.qpos[-5] > 0.06:
        return True
    return False if world.opening() < 0.008 else None


def _polish(world: "World") -> bool | None:
    touched = world.touched()
    world.tally += "pad" in touched
    if "deck" in touched or (world.tally and world.offset() > 0.05 * world.width):
        return False
    return world.tally >= 30 or None


TASKS = {
    "press": Task(
        "press the red button",
        60,
        _press,
        fixture=f'<geom name="button" type="cylinder" size=".025 .002" pos="0 0 0" {_RED}/>',
    ),
    "insert": Task("put the peg in the hole without touching its rim", 60, _insert, fixture=_RIM),
    "pick": Task("pick up the red cube", 90, _pick, tool=_FINGERS, loose=_CUBE),
    "polish": Task(
        "keep the tool on the red pad",
        90,
        _polish,
        fixture=f'<geom name="pad" type="cylinder" size=".05 .005" pos="0 0 .005" {_RED}/>',
    ),
}


def _scene_of(task: Task) -> str:
    servos = [("x", 2500, 60), ("y", 2500, 60), ("z", 2500, 60)]
    servos += [(f"finger{side}", 600, 12) for side in (1, -1) if task.tool is _FINGERS]
    actuators = "".join(f'<position joint="{name}" kp="{p}" kv="{v}"/>' for name, p, v in servos)
    return _SCENE.format(
        tool=task.tool,
        fixture=task.fixture,
        loose=task.loose,
        actuators=f"<actuator>{actuators}</actuator>",
    )


class World:
    """An action is where the hand's tip should be, and how far each finger is from the middle."""

    def __init__(self, name: str) -> None:
        self.name, self.task = name, TASKS[name]
        self.model = mujoco.MjModel.from_xml_string(_scene_of(self.task))
        self.data = mujoco.MjData(self.model)
        self._carrier = self.model.nu  # Its joints follow the hand's.
        self._names = [self.model.geom(geom).name for geom in range(self.model.ngeom)]
        self._kind = [float(own == name) for own in TASKS]
        self._camera: Camera | None = None
        self._parts = np.flatnonzero(self.model.geom_bodyid == self.model.body("part").id)
        self._drawn = self.model.geom_pos[self._parts], self.model.geom_size[self._parts]
        self.model.geom_rbound[self._parts] *= _WIDTH_LIMITS[1]

    def _widen_the_part(self) -> None:
        """A cylinder's second size is its height."""
        is_box = self.model.geom_type[self._parts] == mujoco.mjtGeom.mjGEOM_BOX
        places, sizes = self._drawn
        self.model.geom_pos[self._parts, :2] = places[:, :2] * self.width
        self.model.geom_size[self._parts, 0] = sizes[:, 0] * self.width
        self.model.geom_size[self._parts, 1] = sizes[:, 1] * np.where(is_box, self.width, 1)

    def reset(self, speed: float, random: np.random.Generator) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.tally, self._steps, self._speed = 0, 0, speed
        self._heading = random.uniform(0, 2 * math.pi)
        self._turning = random.normal(0, _TURNING)
        self._swerves = random.normal(0, _TURNING * math.sqrt(1 - _STEADINESS**2), self.task.steps)
        self.width = float(np.clip(random.normal(1, _WIDTHS), *_WIDTH_LIMITS))
        self._widen_the_part()
        self._miscalibration = random.normal(0, _CALIBRATION, 2)
        self._aim = np.array(
            [*random.uniform(-0.06, 0.06, 2), random.uniform(*_START_HEIGHTS), OPEN, OPEN]
        )[: self.model.nu]
        self.data.qpos[: self.model.nu] = self.data.ctrl[:] = self._aim
        self._drive()
        if self.task.loose:
            self.data.qvel[-6:-4] = self._velocity()

    def _velocity(self) -> list[float]:
        return [self._speed * math.cos(self._heading), self._speed * math.sin(self._heading)]

    def _drive(self) -> None:
        self.data.qvel[self._carrier : self._carrier + 2] = self._velocity()

    def step(self, action: Any | None) -> bool | None:
        """Without an action the hand stays. Gives the outcome once there is one."""
        before = self._aim
        if action is not None:
            self._aim = action[[0, 1, 2, 3, 3][: self.model.nu]]
            self._aim[3:] = np.minimum(self._aim[3:], before[3:])  # A pick has one try.
        for part in range(1, _SUBSTEPS + 1):  # The servos move evenly to their new aim.
            self.data.ctrl[:] = before + (self._aim - before) * (part / _SUBSTEPS)
            mujoco.mj_step(self.model, self.data)
        self._heading += self._turning / RATE
        self._turning = _STEADINESS * self._turning + self._swerves[self._steps]
        self._steps += 1
        self._drive()
        outcome = self.task.judge(self)
        return False if outcome is None and self._steps == self.task.steps else outcome

    def hand(self) -> Any:
        return self.data.qpos[:3]

    def opening(self) -> float:
        return float(self.data.qpos[3] + self.data.qpos[4]) / 2 if self.task.loose else OPEN

    def target(self) -> Any:
        first = self._carrier + (2 if self.task.loose else 0)
        return self.data.qpos[first : first + 2]

    def offset(self) -> float:
        return math.dist(self.hand()[:2], self.target())

    def touched(self) -> set[str]:
        """What the tool touches."""
        return {self._names[geom] for geom in self.data.contact.geom.flat} - {"tool"}

    def state(self) -> Any:
        """The hand, its opening, the target's place and velocity, and which task it is."""
        seen = self.target() + self._miscalibration
        fields = [*self.hand(), self.opening(), *seen, *self._velocity(), *self._kind]
        return np.array(fields, np.float32)

    def image(self) -> Any:
        self._camera = self._camera or Camera(_scene_of(self.task))
        return self._camera.image(self.model, self.data)
