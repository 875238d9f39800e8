"""Fit methods with overridden constants, in a new process. Prints the test C values as JSON.

Usage: python -m benchmarks.tuning.worker REQUEST.pickle

A constant is overridden while its module is imported, directly after its assignment. Patching it
later would miss the values that are derived from it and the modules that import it by name.
"""

import ast
import json
import pickle
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

PACKAGE = "nnsurv_sim.methods"


def override_assignments(source, values):
    """Parse `source`, and reassign each name in `values` after its module-level assignment."""
    tree, body, unassigned = ast.parse(source), [], set(values)
    for statement in tree.body:
        body.append(statement)
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for node in ast.walk(statement):
                is_target = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                if is_target and node.id in values:
                    body.append(ast.parse(f"{node.id} = 0").body[0])
                    body[-1].value = ast.Constant(values[node.id])
                    unassigned.discard(node.id)
    if unassigned:
        raise ValueError(f"the module does not assign {sorted(unassigned)}")
    tree.body = body
    return ast.fix_missing_locations(tree)


class OverrideFinder:
    """Import hook that applies `constants`, a mapping from `package.module.NAME` to a number."""

    def __init__(self, constants):
        self.values_by_module = {}
        for path, value in constants.items():
            module, _, name = f"{PACKAGE}.{path}".rpartition(".")
            self.values_by_module.setdefault(module, {})[name] = value

    def find_spec(self, module, path, target=None):
        if not (values := self.values_by_module.get(module)):
            return None

        class OverrideLoader(SourceFileLoader):
            def get_code(self, name):  # bypasses the bytecode cache
                return compile(
                    override_assignments(self.get_source(name), values), self.path, "exec"
                )

        spec = PathFinder.find_spec(module, path)
        spec.loader = OverrideLoader(module, spec.origin)
        return spec


def score_methods(datasets, methods, options):
    """Yield each data set's test C by method; NaN for a failed fit."""
    from nnsurv_sim import FitError, make_method
    from nnsurv_sim.metrics import harrell_c

    for seed, (train, (X, time, event)) in enumerate(datasets):
        scores = []
        for name in methods:
            try:
                model = make_method(name, **options).fit(*train, seed)
                scores.append(harrell_c(time, event, model.predict_risk(X)))
            except FitError:
                scores.append(float("nan"))
        yield scores


if __name__ == "__main__":
    datasets, methods, options, constants = pickle.loads(Path(sys.argv[1]).read_bytes())
    sys.meta_path.insert(0, OverrideFinder(constants))
    print(json.dumps(list(score_methods(datasets, methods, options))))
