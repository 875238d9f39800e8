"""The source of a learned population, which can also resample the pilot that it came from."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self, cast

from nnsurv_sim.sources.sampling import SamplingSource
from nnsurv_sim.sources.streams import Streams

if TYPE_CHECKING:
    from nnsurv_sim.sources.learned.generator import LearnedProcess


class LearnedSource(SamplingSource):
    def resample_pilot(self, index: int) -> Self:
        """Return the population that is learned from the pilot's bootstrap resample `index`.

        Its streams are unchanged, which gives common random numbers. Raises FitError if the true
        model cannot be fitted to the resample.
        """
        rng = Streams(self.streams.seed, {"=pilot": index}).make_calibration_rng()
        process = cast("LearnedProcess", self._train.process).learn_from_resample(rng)
        resampled = copy.copy(self)
        resampled._train = resampled._test = replace(self._train, process=process)
        return resampled
