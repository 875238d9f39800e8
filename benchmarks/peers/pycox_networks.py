"""pycox's DeepSurv and LogisticHazard, untuned, with the interface of a plug-in method.

Two layers of 32 with batch norm and dropout 0.1; Adam at 0.01; early stopping on a fifth.
"""

import warnings

import numpy as np
import torch
import torchtuples
from pycox.models import CoxPH, LogisticHazard

torch.set_num_threads(1)


class InMemoryEarlyStopping(torchtuples.callbacks.EarlyStopping):
    """Early stopping that keeps the best weights in memory; the stock one writes files."""

    def __init__(self):
        super().__init__(checkpoint_model=False, load_best=False)
        self.best_weights = None

    def on_epoch_end(self):
        stop = super().on_epoch_end()
        if self._iter_since_best == 0:
            self.best_weights = {k: v.clone() for k, v in self.model.net.state_dict().items()}
        return stop

    def on_fit_end(self):
        if self.best_weights:
            self.model.net.load_state_dict(self.best_weights)


class PycoxNetwork:
    hidden = (32, 32)

    def fit(self, X, time, event, rng=None):
        rng = np.random.default_rng(rng)
        torch.manual_seed(int(rng.integers(2**31)))
        self.mean, self.sd = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        x, target = self.standardise(X), self.prepare(time, event)
        validation_rows, training_rows = np.split(rng.permutation(len(x)), [len(x) // 5])
        validation = x[validation_rows], tuple(part[validation_rows] for part in target)
        batch_size = 256 + (len(training_rows) % 256 == 1)  # batch norm cannot take a batch of one
        with warnings.catch_warnings(action="ignore"):
            self.model.fit(
                x[training_rows],
                tuple(part[training_rows] for part in target),
                batch_size,
                epochs=512,
                callbacks=[InMemoryEarlyStopping()],
                verbose=False,
                val_data=validation,
            )
        return self

    def standardise(self, X):
        return ((X - self.mean) / self.sd).astype("float32")

    def build_network(self, outputs, **options):
        return torchtuples.practical.MLPVanilla(
            len(self.mean), list(self.hidden), outputs, True, 0.1, **options
        )


class DeepSurv(PycoxNetwork):
    def prepare(self, time, event):
        self.model = CoxPH(self.build_network(1, output_bias=False), torchtuples.optim.Adam(0.01))
        return time.astype("float32"), event.astype("float32")

    def predict_risk(self, X):
        return self.model.predict(self.standardise(X))[:, 0].astype(float)


class WideDeepSurv(DeepSurv):
    hidden = (64, 64)


class LogisticHazardNetwork(PycoxNetwork):
    def prepare(self, time, event):
        labels = LogisticHazard.label_transform(10, scheme="quantiles")
        with warnings.catch_warnings(action="ignore"):
            target = labels.fit_transform(time, event.astype(int))
        self.cuts, self.restriction = labels.cuts, np.quantile(time, 0.9)
        self.model = LogisticHazard(
            self.build_network(len(self.cuts)), torchtuples.optim.Adam(0.01)
        )
        return target

    def predict_risk(self, X):
        """Minus the restricted mean of the interpolated curve, as the project's methods rank."""
        grid = np.linspace(0, self.restriction, 200)
        weights = [np.interp(grid, self.cuts, unit).mean() for unit in np.eye(len(self.cuts))]
        return -self.model.predict_surv(self.standardise(X)).astype(float) @ weights
