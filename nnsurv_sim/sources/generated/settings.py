"""The `data` section of a design with a `generator`."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo

from nnsurv_sim.core.settings import Positive, validate_settings
from nnsurv_sim.sources.base import MAX_PATIENTS, DataSettings, Source
from nnsurv_sim.sources.generated.functions import PythonGenerator, RGenerator, UserGenerator
from nnsurv_sim.sources.streams import Streams

MIN_HORIZON_SAMPLE_SIZE = 200


def _parse_generator(raw_value: Any, info: ValidationInfo) -> Any:
    if isinstance(raw_value, str):
        raw_value = {"source": raw_value}
    if not isinstance(raw_value, dict):
        return raw_value
    source = str(raw_value.get("source")).casefold()
    is_r = any(path.strip().endswith(".r") for path in (source, source.rpartition(":")[0]))
    settings_class = RGenerator if is_r else PythonGenerator
    return validate_settings(settings_class, raw_value, info.context)


class GeneratorSettings(DataSettings):
    generator: Annotated[SerializeAsAny[UserGenerator], BeforeValidator(_parse_generator)]
    """A function that returns each replicate's training and test sets."""
    n_train: int = Field(ge=2, le=MAX_PATIENTS)
    """The number of patients in a training set."""
    n_test: int = Field(1000, ge=2, le=MAX_PATIENTS)
    """The number of patients in a test set."""
    horizon: Positive | None = None
    """The time horizon of the metrics. Default: the 90th percentile of follow-up."""
    known_at_baseline: tuple[str, ...] = ()
    """Covariates that are exempt from the check for columns that reveal the outcome."""

    @classmethod
    def accepts_settings(cls, raw_settings: dict[str, Any]) -> bool:
        return "generator" in raw_settings

    @classmethod
    def _describe_unknown_key(cls, key: str) -> str:
        return f"with a generator, `data` takes only {', '.join(cls.model_fields)}"

    def get_constants(self) -> tuple[dict[str, float], set[str]]:
        options = self.generator.options
        return {k: float(v) for k, v in options.items() if isinstance(v, int | float)}, set()

    def prepare_source(self, streams: Streams) -> Source:
        from nnsurv_sim.sources.generated.source import GeneratedSource  # imports pandas

        return GeneratedSource(
            self.generator,
            streams,
            n_train=self.n_train,
            n_test=self.n_test,
            horizon=self.horizon or self._find_common_horizon(streams),
            known_at_baseline=self.known_at_baseline,
            code_modules=self.list_code_modules(),
        )

    def _find_common_horizon(self, streams: Streams) -> float | None:
        """If `n_train` is varied, return one horizon for its levels, so that metrics compare."""
        if "n_train" not in streams.factors:
            return None
        factors = {name: level for name, level in streams.factors.items() if name != "n_train"}
        # A multiple of n_test, as the function may need sizes that its clusters divide.
        n_train = self.n_test * math.ceil(MIN_HORIZON_SAMPLE_SIZE / self.n_test)
        resized = self.model_copy(update={"n_train": n_train})
        return resized.prepare_source(Streams(streams.seed, factors)).horizon
