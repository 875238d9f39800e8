"""`save_model` and `load_model`."""

from importlib.metadata import version
from os import PathLike
from pathlib import Path

from nnsurv_sim.core.disclosure import MIN_PATIENT_COUNT
from nnsurv_sim.core.errors import InputError
from nnsurv_sim.methods.model import Model, TrainingSummary
from nnsurv_sim.methods.spec import MethodSpec, read_method
from nnsurv_sim.model_file.codec import Attribute, Codec, Kind, make_lazy
from nnsurv_sim.model_file.container import pack_document, read_document
from nnsurv_sim.model_file.kinds import KINDS
from nnsurv_sim.results.atomic_io import write_atomically

# Other methods hold a library's objects or a user's code, and naming one may import that code.
STORABLE_METHODS = (
    *("cox", "cox_interactions", "cox_lasso", "fine_gray"),
    *("cox_splines", "splines_laa", "splines_bj"),
    *("mlp_fs", "mlp_laa", "mlp_bj", "rbf_fs", "rbf_laa", "rbf_bj"),
)
_SUMMARY_KIND = Kind(
    TrainingSummary,
    {
        "covariate_limits": "covariate_limits",
        "last_time": "last_time",
        "has_entry": "has_entry",
        "patient_count": "patient_count",
        "first_time": Attribute("first_time", is_optional=True),
        "strata_columns": Attribute("strata_columns", is_optional=True),
        "stratum_follow_up": Attribute("stratum_follow_up", is_optional=True),
    },
)


def require_storable(method_name: str) -> None:
    if method_name not in STORABLE_METHODS:
        raise InputError(
            f"a model file cannot hold the method {method_name}; it holds the built-in regressions "
            f"and networks: {', '.join(STORABLE_METHODS)}"
        )


def _export_model(model: Model) -> dict:
    names, factors, imputes_missing = model._columns
    return {"columns": names, "factors": factors, "imputes_missing": imputes_missing}


def _restore_model(model: Model, node: dict) -> None:
    factors = {name: tuple(columns) for name, columns in node["factors"]}
    model._columns = tuple(node["columns"]), factors, node["imputes_missing"]


_MODEL_FIELDS: dict[str, str | Attribute] = {
    "frame_columns": "_frame_columns",
    "cause_count": "_cause_count",
    "training": Attribute("_training_summary", make_lazy),
    "formula": "_method",
}
_CODEC = Codec(
    KINDS
    | {
        "training": _SUMMARY_KIND,
        "model": Kind(Model, _MODEL_FIELDS, _export_model, _restore_model),
    }
)


def save_model(model: Model, path: str | PathLike) -> None:
    """Write a fitted model of `make_method` to `path`, atomically."""
    if not isinstance(model, Model):
        raise InputError(f"model must come from make_method, not be a {type(model).__name__}")
    require_storable(model._spec.name)
    if model._method is None:
        raise InputError("call fit before save_model")
    options = _export_options(model)
    _reject_patient_centers(options.get("centers"), model.get_training_summary().patient_count)
    document = {
        "written_by": f"nnsurv-sim {version('nnsurv-sim')}",
        "method": model._spec.name,
        "options": options,
        "table": model.table_settings,
        "model": _CODEC.encode_value(model),
    }
    write_atomically(Path(path), pack_document(document))


def _reject_patient_centers(centers: int | str | None, patient_count: int) -> None:
    limit = patient_count // MIN_PATIENT_COUNT
    if centers == "all" or (isinstance(centers, int) and centers > limit):
        raise InputError(
            f"with `centers: {centers}` the centres are patients' rows, which a model file may not "
            f"hold; use at most {limit:,}"
        )


def _export_options(model: Model) -> dict:
    """With `tune`, return the selected options. The grid and its metric are not stored."""
    spec, method = model._spec, model._method
    options = getattr(getattr(method, "inner", None), "options", spec.options)
    wrapper_keys = spec.wrapper_settings.model_fields_set & {"missing", "ignore_entry"}
    return options.model_dump(mode="json", exclude_unset=True) | spec.wrapper_settings.model_dump(
        include=wrapper_keys
    )


def load_model(path: str | PathLike) -> Model:
    """Return the model in a file of `save_model` or `nnsurv-sim fit`."""
    document = read_document(Path(path))
    try:
        model = _CODEC.decode_value(document["model"])
        spec = _read_spec(document["method"], document["options"])
        model._spec, model.options, model.table_settings = spec, spec.options, document["table"]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from None
    return model


def _read_spec(name: str, options: dict) -> MethodSpec:
    require_storable(name)
    if options.keys() & {"tune", "tune_by"}:  # a metric may be a user's code
        raise InputError("a model file's options cannot include `tune` or `tune_by`")
    return read_method(name, options, {})
