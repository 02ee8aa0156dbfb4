"""Which scenario each env drives in `evaluate`: an env takes the next one as soon as its episode ends."""

import numpy as np

from routegym.envs.engine.batch import Batch
from routegym.reward import Outcome

IDLE = -1


class Schedule:
    """Deals every scenario of a batch's pool once, in order. `episode` has each env's index in the set, or `IDLE`."""

    def __init__(self, batch: Batch):
        """Start the first episodes."""
        self._batch, self._pool = batch, batch.pool
        self.episode = np.full(batch.count, IDLE)
        self._places = np.zeros(batch.count, int)
        self._dealt = 0
        self._loaded = 0 if self._pool.streams else len(self._pool.scenarios)
        self._deal()
        batch.start(self._places)

    def ended(self) -> list[int]:
        """The envs whose episodes ended at the batch's last step."""
        outcome = self._batch.rows[self._batch.at.state.outcome]
        return np.flatnonzero((outcome != Outcome.RUNNING) & (self.episode != IDLE)).tolist()

    def replace(self, ended: list[int]) -> None:
        """Have the batch's next step begin new episodes in these envs, and in idle ones, while there are any."""
        self.episode[ended] = IDLE
        free = self.episode == IDLE
        if free.any():
            self._deal()
            rows, at = self._batch.rows, self._batch.at.state
            rows[at.scenario, free] = self._places[free]
            rows[at.outcome, free] = Outcome.ENV_ENDED

    def _deal(self) -> None:
        pool = self._pool
        while len(free := np.flatnonzero(self.episode == IDLE)) and (self._dealt < self._loaded or self._load()):
            envs = free[: self._loaded - self._dealt]
            self.episode[envs] = self._dealt + np.arange(len(envs))
            self._places[envs] = pool.first + self.episode[envs] - (self._loaded - pool.count)
            self._dealt += len(envs)
        self._places[free] = pool.first  # an idle env still steps, so it needs a scenario that is in the pool

    def _load(self) -> bool:
        """Put the next scenarios into the pool's other half, unless there are none or an episode still runs there."""
        pool, running = self._pool, self.episode[self.episode != IDLE]
        if self._loaded == len(pool.scenarios) or (running < self._loaded - pool.count).any():
            return False
        self._loaded += pool.load(np.arange(self._loaded, min(self._loaded + pool.size, len(pool.scenarios))))
        return True
