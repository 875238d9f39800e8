import hashlib
import pickle

import numpy as np

from nnsurv_sim.sources.streams import Streams

DESIGN = """
n_train: 3
covariates: {x: bernoulli, z: normal}
log_hazard: x + z
censoring: {distribution: exponential, scale: 2}
"""


def test_a_stream_is_the_documented_seed_sequence():
    digest = hashlib.sha256(b'[["a",0.2],["n_train",100]]').digest()
    words = [int.from_bytes(digest[k : k + 4], "big") for k in range(0, 32, 4)]
    streams = Streams(7, {"n_train": 100, "a": 0.2})
    generators = [
        streams.make_calibration_rng(),
        streams.make_training_rng(5),
        streams.make_test_rng(5),
        streams.make_fitting_rng(5),
    ]
    for rng, tail in zip(generators, [(0, 0), (5, 1), (5, 2), (5, 3)], strict=True):
        expected = np.random.default_rng(np.random.SeedSequence(7, spawn_key=(*words, *tail)))
        assert rng.random() == expected.random()


def test_released_designs_keep_their_data(make_source):
    """If this fails, published studies no longer reproduce."""
    table = make_source(DESIGN).build_table(1)
    expected = [
        [0.131827, 1.0, 0.0, 1.833],
        [0.00281379, 1.0, 1.0, 0.233441],
        [0.08872, 0.0, 1.0, -1.44559],
    ]
    np.testing.assert_allclose(table, expected, rtol=1e-5)


def test_replicate_is_independent_of_other_draws(make_source):
    source = make_source(DESIGN)
    first = source.build_table(2)
    source.generate_replicate(1)
    assert first.equals(pickle.loads(pickle.dumps(source)).build_table(2))
    assert first.equals(make_source(DESIGN, n_test=17).build_table(2))
    assert not first.equals(make_source(DESIGN, seed=2).build_table(2))
    assert not first.equals(make_source(DESIGN, n_test=3).build_table(2, "test"))
