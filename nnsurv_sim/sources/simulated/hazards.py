"""A population's cause-specific hazards, and the quadrature mesh of the time-varying ones."""

import numpy as np

from nnsurv_sim.core.data import Floats
from nnsurv_sim.core.errors import attribute_to_key
from nnsurv_sim.sources.parameters import Values
from nnsurv_sim.sources.simulated.baselines import SubdistributionBaseline
from nnsurv_sim.sources.simulated.settings import PopulationSettings
from nnsurv_sim.sources.simulated.time_varying import Mesh, TimeVaryingEffects
from nnsurv_sim.sources.truth import CauseDistributions, SubdistributionCauses

# Panels in the finest mesh, whose nodes are less than 1/2,000 of follow-up apart.
MAX_PANELS = 512
CANDIDATE_PANEL_COUNTS = (0, 8, 16, 32, 64, 128, 256)
MESH_SHIFTS = np.arange(8) / 4
MESH_TOLERANCE, MIN_SURVIVAL = 1e-5, 1e-100


class Hazards:
    def __init__(self, settings: PopulationSettings) -> None:
        self._causes, self._mesh = list(settings.iter_causes()), Mesh()
        self._discontinuities = np.empty(0)
        self._is_mixture = settings.subdistribution is not None
        if settings.subdistribution and settings.baseline:
            baseline = SubdistributionBaseline.model_construct(
                inner=settings.baseline, p=settings.subdistribution.p
            )
            self._causes[0] = (), settings.model_copy(update={"baseline": baseline})
        self.uses_time = any(model.uses_time for _, model in self._causes)

    def build_distributions(self, values: Values, patient_count: int) -> CauseDistributions:
        distributions = []
        for key, model in self._causes:
            with attribute_to_key(*key):
                distributions.append(model.build_distribution(values, patient_count, self._mesh))
        return SubdistributionCauses(distributions) if self._is_mixture else distributions

    def split_at_shared_discontinuities(self, values: Values, patient_count: int) -> None:
        """Add mesh edges where all patients' hazards are discontinuous, as in a seasonal effect."""
        self._discontinuities = np.concatenate(
            [
                distribution.find_shared_discontinuities()
                for distribution in self._build_time_varying_distributions(values, patient_count)
            ]
        )
        self._mesh = self._mesh.split_at(self._discontinuities)

    def fit_mesh(self, values: Values, patient_count: int, follow_up: float) -> bool:
        """Select the coarsest mesh whose cumulative hazards match those on the finest mesh.

        Adaptive quadrature cannot detect a peak between its nodes. To rule out agreement by
        coincidence, each mesh is tested at half its density, at several offsets. Returns whether
        panels were added.
        """
        required_edges = [
            distribution.find_required_edges(follow_up)
            for distribution in self._build_time_varying_distributions(values, patient_count)
        ]
        merged = Mesh(np.unique(np.concatenate(required_edges)))
        # An evaluation time is also a mesh edge, so each offset uses its own, after follow-up.
        times = follow_up * (1 + MESH_SHIFTS / 8)

        def build_mesh(panel_count: int) -> Mesh:
            return merged.split_at(np.linspace(0, times[-1], panel_count + 1)[1:])

        def compute_cumulative_hazards(mesh: Mesh, ends: Floats) -> Floats:
            self._mesh = mesh.split_at(self._discontinuities)
            curves = np.array(
                [
                    distribution.compute_survival(ends)
                    for distribution in self.build_distributions(values, patient_count)
                ]
            )
            return -np.log(np.maximum(curves, MIN_SURVIVAL))

        def is_accurate(mesh: Mesh) -> bool:
            for k, shift in enumerate(MESH_SHIFTS):
                trial = compute_cumulative_hazards(mesh.coarsen(shift), times[[k]])
                if not np.allclose(trial, reference[:, [k]], MESH_TOLERANCE, MESH_TOLERANCE):
                    return False
            return True

        reference = compute_cumulative_hazards(build_mesh(MAX_PANELS), times)
        panel_count = next(
            (count for count in CANDIDATE_PANEL_COUNTS if is_accurate(build_mesh(count))),
            MAX_PANELS,
        )
        self._mesh = build_mesh(panel_count).split_at(self._discontinuities)
        return panel_count > 0

    def _build_time_varying_distributions(
        self, values: Values, patient_count: int
    ) -> list[TimeVaryingEffects]:
        return [
            distribution
            for distribution in self.build_distributions(values, patient_count)
            if isinstance(distribution, TimeVaryingEffects)
        ]
