"""The action space: [steering, throttle] in ±1, or a grid over that square."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from framework.core.errors import UserError

_HOLDING_BRAKE, _FULL_BRAKE_SPEED = 0.04, 2.0


class Actions:
    """Turns actions into a car's controls. docs/metadrive.md explains the settings."""

    def __init__(
        self,
        grid: tuple[int, int] | None,
        multi_discrete: bool,
        brake_exponent: float = 1.0,
        half_steering_speed: float | None = None,
    ) -> None:
        self._grid, self._brake_exponent, self._half_steering_speed = (
            grid,
            brake_exponent,
            half_steering_speed,
        )
        self.space: Space = Box(-1.0, 1.0, (2,))
        if grid and grid[0] % 2 == 0:
            raise UserError(
                f"{grid[0]} steering steps leave out straight ahead. Use an odd number, like {grid[0] + 1}.",
                "suite_metadrive.load.action_grid",
            )
        if grid:
            self.space = MultiDiscrete(list(grid)) if multi_discrete else Discrete(grid[0] * grid[1])
        elif multi_discrete:
            raise UserError(
                "multi_discrete needs a grid. Add suite_metadrive.load.action_grid = (5, 5), say.",
                "suite_metadrive.load.multi_discrete",
            )

    @property
    def metadata(self) -> dict[str, Any]:
        """How a scorecard names the actions, and which constant ones are worth trying."""
        if self._grid is None:
            # Steering without throttle is only another way to stand still.
            constants = [(0.0, -1.0), (0.0, 0.3), (0.0, 1.0), (-0.1, 0.3), (0.1, 0.3)]
            return {"action_names": ["steering", "throttle"], "constant_actions": constants}
        if isinstance(self.space, MultiDiscrete):
            return {"action_names": ["steering", "throttle"]}
        controls = map(self._in_square, range(self._grid[0] * self._grid[1]))
        return {"action_names": ["steering {:.2f}, throttle {:.2f}".format(*each) for each in controls]}

    def controls(self, action: Any, speed: float | np.ndarray = 0.0) -> np.ndarray:
        """Return [..., (steering, throttle)] for an action or a batch of them, taken at `speed` in m/s."""
        steering, throttle = np.moveaxis(self._in_square(action).clip(-1, 1), -1, 0)
        if self._half_steering_speed:
            steering = steering * self._half_steering_speed / (self._half_steering_speed + speed)
        if self._brake_exponent > 1:
            # Under more braking than it takes to stop, MetaDrive's car judders and slowly turns on the spot.
            braking = np.minimum(
                abs(throttle) ** self._brake_exponent, _HOLDING_BRAKE + speed / _FULL_BRAKE_SPEED
            )
            throttle = np.where(throttle < 0, -braking, throttle)
        return np.stack([steering, throttle], -1)

    def action_for(self, controls: Any, speed: float | np.ndarray) -> Any:
        """Return the action that comes nearest to [..., (steering, throttle)] at `speed` in m/s."""
        steering, throttle = np.moveaxis(np.clip(np.asarray(controls, float), -1, 1), -1, 0)
        if self._half_steering_speed:
            steering = steering * (self._half_steering_speed + speed) / self._half_steering_speed
        throttle = np.where(throttle < 0, -(abs(throttle) ** (1 / self._brake_exponent)), throttle)
        square = np.stack([steering, throttle], -1).clip(-1, 1)
        if self._grid is None:
            return square.astype(np.float32)
        choices = np.rint((square + 1) / 2 * (np.asarray(self._grid) - 1)).astype(np.int64)
        return choices if isinstance(self.space, MultiDiscrete) else choices @ [1, self._grid[0]]

    def _in_square(self, action: Any) -> np.ndarray:
        """Return the action as two numbers. Discrete ones count steering first, as in MetaDrive."""
        if self._grid is None:
            return np.asarray(action, dtype=np.float64)
        if isinstance(self.space, Discrete):
            action = np.stack(np.unravel_index(action, self._grid, order="F"), -1)
        return 2 * np.asarray(action) / (np.asarray(self._grid) - 1) - 1
