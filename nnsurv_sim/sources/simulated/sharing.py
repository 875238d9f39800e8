"""The draws that a replicate's patients share: its constants, and the effects of its clusters."""

import zlib
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.sources.simulated.variables import Member

CONSTANTS, TRAINING_CLUSTERS, NEW_CLUSTERS = range(3)


def draw_shared_normals(members: Sequence[Member], count: int, seed: int, purpose: int) -> Floats:
    """Return normals of shape (len(members), count), for one of the purposes above.

    Each entry of the design has its own stream, so a test population that overrides or removes one
    entry shares the draws of all others with the training population.
    """
    blocks = [np.empty((0, count))]
    for entry, group in groupby(members, key=lambda member: member.key[1]):
        rng = np.random.default_rng([seed, purpose, zlib.crc32(entry.encode())])
        blocks.append(rng.standard_normal((len(list(group)), count)))
    return np.vstack(blocks)
