"""A method of one's own, for own_method.yaml: the outcomes of the most similar patients."""

import numpy as np
from scipy.spatial import KDTree


class NearestNeighbours:
    def __init__(self, neighbours=30):
        self.neighbours = neighbours

    def fit(self, X, time, event, rng=None):
        self.scale = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        self.tree = KDTree(X / self.scale)
        self.time, self.event = time, event
        return self

    def predict_risk(self, X):
        """The neighbours' event rate: higher means an earlier event."""
        _, near = self.tree.query(X / self.scale, k=min(self.neighbours, len(self.time)))
        near = near.reshape(len(X), -1)
        return self.event[near].sum(axis=1) / self.time[near].sum(axis=1)

    def predict_survival(self, X, times):
        """Optional: a row per patient and a column per time."""
        return np.exp(-np.outer(self.predict_risk(X), times))
