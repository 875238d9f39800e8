"""Random designs, on which the methods' tuning constants are chosen and then evaluated.

A design is a deterministic function of its number. Numbers below `FIRST_HELD_OUT` are for choosing
constants (see benchmarks/tuning/). The current constants were chosen on numbers 0 to 959, on 600
from 1,000 up with `strength=1.7`, and on 1,200 from 2,004 up with `noise_covariates=False`, of
which every other block of twelve had that strength. The results in the manual use numbers from
`FIRST_HELD_OUT` up. The constants of growth were chosen on numbers 0 to 287, and on those of
`draw_complex_design`: 0 to 79, and 0 to 9 with `is_large`.
"""

import re

import numpy as np

FIRST_HELD_OUT = 100_000


class TermSampler:
    """Draws one design's covariates, and terms that each consume covariates not yet used."""

    def __init__(self, rng):
        self.rng = rng
        count = round(np.exp(rng.uniform(np.log(4), np.log(24))))
        kinds = rng.choice(
            ["normal", "uniform", "lognormal", "bernoulli"], count, p=[0.5, 0.15, 0.1, 0.25]
        )
        kinds[:3] = np.where(kinds[:3] == "bernoulli", "normal", kinds[:3])
        self.covariates, self.unused = {}, []
        for j, kind in enumerate(rng.permutation(kinds).tolist(), 1):
            self.covariates[f"x{j}"], standardised = self._draw_covariate(f"x{j}", kind)
            self.unused.append((standardised, kind != "bernoulli"))
        self.unused = [self.unused[j] for j in rng.permutation(count)]

    def _draw_covariate(self, name, kind):
        """Return the covariate's settings and an expression for it with mean 0 and SD 1."""
        if kind == "bernoulli":
            p = round(self.rng.uniform(0.2, 0.6), 2)
            return {"distribution": kind, "p": p}, f"(({name} - {p})/{np.sqrt(p * (1 - p)):.2f})"
        if kind == "uniform":
            return {"distribution": kind}, f"(({name} - 0.5)*3.46)"
        if kind == "lognormal":  # as with most markers, risk follows the logarithm
            sd = round(self.rng.uniform(0.3, 1.1), 2)
            return {"distribution": kind, "sdlog": sd}, f"(log({name})/{sd})"
        return {"distribution": kind}, name

    def take_continuous(self):
        index = next(k for k, (_, is_continuous) in enumerate(self.unused) if is_continuous)
        return self.unused.pop(index)[0]

    def take_covariate(self):
        return self.unused.pop()[0]

    def draw_coefficient(self, low, high):
        return f"({self.rng.choice([-1, 1]) * self.rng.uniform(low, high):.3f})"

    def draw_linear_terms(self, min_count, max_count, low=0.2, high=0.6):
        count = min(self.rng.integers(min_count, max_count + 1), len(self.unused))
        return [f"{self.draw_coefficient(low, high)}*{self.take_covariate()}" for _ in range(count)]

    def draw_curve(self):
        x, shift = self.take_continuous(), self.draw_coefficient(0, 0.7)
        forms = [
            f"0.6*({x} - {shift})^2",
            f"1.5*abs({x} - {shift})",
            f"1.3*sin({self.rng.uniform(1.2, 2.5):.2f}*{x} + {shift})",
            f"1.6*max({x} - {shift}, 0)",
            f"1.3*tanh(2*({x} - {shift}))",
            f"0.7*exp(0.7*min({x}, 3))",
        ]
        return f"{self.draw_coefficient(0.3, 0.7)}*{self.rng.choice(forms)}"

    def draw_step(self):
        x, operator = self.take_continuous(), self.rng.choice(["<", ">"])
        return f"({x} {operator} {self.draw_coefficient(0, 0.6)})"


def _sum_log_hazard(terms):
    return {"log_hazard": " + ".join(terms)}


def draw_few_linear(sampler):
    return _sum_log_hazard(sampler.draw_linear_terms(2, 4, 0.25, 0.8))


def draw_many_weak(sampler):
    size = sampler.rng.uniform(0.5, 0.9) / np.sqrt(len(sampler.unused))
    return _sum_log_hazard(sampler.draw_linear_terms(99, 99, 0.4 * size, 1.5 * size))


def draw_additive_curves(sampler):
    return _sum_log_hazard(
        [sampler.draw_curve() for _ in range(sampler.rng.integers(1, 4))]
        + sampler.draw_linear_terms(0, 2)
    )


def draw_products(sampler):
    used = [
        sampler.take_covariate()
        for _ in range(min(sampler.rng.integers(3, 6), len(sampler.unused)))
    ]
    pairs = {tuple(sorted(sampler.rng.choice(used, 2, replace=False))) for _ in range(3)}
    main_effects = [f"{sampler.draw_coefficient(0.1, 0.6)}*{x}" for x in used]
    return _sum_log_hazard(
        main_effects + [f"{sampler.draw_coefficient(0.2, 0.55)}*{a}*{b}" for a, b in sorted(pairs)]
    )


def draw_fading(sampler):
    term = f"{sampler.draw_coefficient(0.7, 1.4)}*{sampler.take_covariate()}"
    decay = f"exp(-{sampler.rng.uniform(1, 4):.2f}*t)"
    return _sum_log_hazard([f"{term}*{decay}", *sampler.draw_linear_terms(1, 3)])


def draw_bump(sampler):
    distance = " + ".join(
        f"({sampler.take_continuous()} - {sampler.draw_coefficient(0, 0.6)})^2" for _ in range(2)
    )
    gaussian = (
        f"{sampler.draw_coefficient(1.5, 2.8)}*exp(-({distance})/{sampler.rng.uniform(1, 2.5):.2f})"
    )
    return _sum_log_hazard([gaussian, *sampler.draw_linear_terms(1, 2)])


def draw_bent_mixture(sampler):
    mixture = " + ".join(
        f"{sampler.draw_coefficient(0.4, 0.75)}*{sampler.take_continuous()}" for _ in range(3)
    )
    nonlinearity = sampler.rng.choice(
        ["1.5*abs({})", "0.6*({})^2", "1.8*max({}, 0)", "1.3*tanh(2*({}))"]
    )
    return _sum_log_hazard(
        [
            f"{sampler.draw_coefficient(0.5, 0.9)}*{nonlinearity.format(mixture)}",
            *sampler.draw_linear_terms(0, 2),
        ]
    )


def draw_joint_thresholds(sampler):
    first, second, third = sampler.draw_step(), sampler.draw_step(), sampler.draw_step()
    joint = f"{sampler.draw_coefficient(1, 1.8)}*{first}*{second}"
    return _sum_log_hazard(
        [joint, f"{sampler.draw_coefficient(0.4, 1)}*{third}", *sampler.draw_linear_terms(0, 2)]
    )


def draw_accelerated(sampler):
    terms = [sampler.draw_curve() for _ in range(sampler.rng.integers(0, 2))]
    terms += sampler.draw_linear_terms(2, 5, 0.1, 0.5)
    error = {"distribution": str(sampler.rng.choice(["normal", "logistic"])), "scale": 0.8}
    return {"log_time": " + ".join(terms), "error": error}


def draw_crossing(sampler):
    terms = [sampler.draw_curve() for _ in range(sampler.rng.integers(0, 2))]
    shape = f"1.2*exp({sampler.draw_coefficient(0.2, 0.5)}*tanh({sampler.take_covariate()}))"
    baseline = {"distribution": "weibull", "shape": shape}
    return _sum_log_hazard(terms + sampler.draw_linear_terms(1, 3)) | {"baseline": baseline}


def draw_clinical(sampler):
    """One or two strong predictors, a tail of weak ones, and at most mild curvature."""
    mild = [f"0.5*{sampler.draw_curve()}" for _ in range(sampler.rng.integers(0, 3))]
    return _sum_log_hazard(
        mild + sampler.draw_linear_terms(1, 2, 0.25, 0.6) + sampler.draw_linear_terms(2, 10, 0, 0.2)
    )


def draw_single_steps(sampler):
    steps = [
        f"{sampler.draw_coefficient(0.6, 1.3)}*{sampler.draw_step()}"
        for _ in range(sampler.rng.integers(1, 3))
    ]
    return _sum_log_hazard(steps + sampler.draw_linear_terms(1, 3))


FAMILIES = [
    draw_few_linear,
    draw_many_weak,
    draw_additive_curves,
    draw_products,
    draw_fading,
    draw_bump,
    draw_bent_mixture,
    draw_joint_thresholds,
    draw_accelerated,
    draw_crossing,
    draw_clinical,
    draw_single_steps,
]


def draw_design(number, strength=1, noise_covariates=True):
    """Return the effect family's name and the `data` section of a design file.

    `strength` scales all effects. `noise_covariates=False` omits covariates without an effect.
    """
    rng = np.random.default_rng([2012, number])
    family, sampler = FAMILIES[number % len(FAMILIES)], TermSampler(rng)
    data = {
        "n_train": round(np.exp(rng.uniform(np.log(120), np.log(1500)))),
        "n_test": 2000,
        "covariates": sampler.covariates,
        "censoring": {
            "distribution": str(rng.choice(["exponential", "uniform"])),
            "proportion": round(rng.uniform(0.15, 0.75), 2),
        },
    }
    if rng.random() < 0.5:
        structure = str(rng.choice(["ar1", "exchangeable"]))
        data["correlation"] = {"structure": structure, "rho": round(rng.uniform(0.1, 0.5), 2)}
    model = family(sampler)
    predictor = "log_time" if "log_time" in model else "log_hazard"
    model[predictor] = f"{strength}*({model[predictor]})"
    if not noise_covariates:
        used = re.findall(r"x\d+", str(model))
        data["covariates"] = {
            name: sampler.covariates[name] for name in sampler.covariates if name in used
        }
    return family.__name__.removeprefix("draw_"), data | model


def _draw_mixture(rng, names, count):
    """Return a random linear combination of `count` of `names`, with unit norm."""
    weights = rng.normal(size=count)
    weights = np.sign(weights) * (0.3 + np.abs(weights))
    pairs = zip(weights / np.linalg.norm(weights), rng.choice(names, count, False), strict=True)
    return " + ".join(f"({weight:.3f})*{name}" for weight, name in pairs)


def draw_oblique_term(rng, names):
    mixture = _draw_mixture(rng, names, rng.integers(2, min(len(names), 6) + 1))
    forms = ["1.7*max({}, 0)", "1.4*sin(2*({}))", "1.2*tanh(3*({}))", "2*({} > 0)", "1.6*abs({})"]
    return rng.choice(forms).format(f"{mixture} + ({rng.uniform(-0.7, 0.7):.2f})")


def draw_higher_order_term(rng, names):
    forms = ["{}", "{}", "{}", "1.5*tanh({})", "1.4*sin(1.5*{})"]
    factors = rng.choice(names, rng.choice([2, 3, 3]), False)
    return "*".join(rng.choice(forms).format(name) for name in factors)


def draw_oscillating_term(rng, names):
    return f"1.4*sin({rng.uniform(1, 6):.2f}*{rng.choice(names)} + {rng.uniform(0, 6):.2f})"


def draw_rule_term(rng, names):
    factors = rng.choice(names, rng.integers(2, 4), False)
    steps = (f"({x} {rng.choice(['<', '>'])} ({rng.uniform(-0.7, 0.7):.2f}))" for x in factors)
    return "2.7*" + "*".join(steps)


def draw_local_term(rng, names):
    factors = rng.choice(names, rng.integers(2, 4), False)
    distance = " + ".join(f"({x} - ({rng.uniform(-1, 1):.2f}))^2" for x in factors)
    return f"4*exp(-({distance})/{rng.uniform(0.8, 2):.2f})"


TERM_FAMILIES = [
    draw_oblique_term,
    draw_higher_order_term,
    draw_oscillating_term,
    draw_rule_term,
    draw_local_term,
]


def draw_complex_design(number, is_large=False):
    """Return the family's name and the `data` section of a sum of terms with an SD near 1 each.

    A small design has 300 to 2,500 patients and up to 3 terms. A large one has 4,000 to 25,000
    patients and 6 to 24 terms.
    """
    rng = np.random.default_rng([2013, int(is_large), number])
    family = TERM_FAMILIES[number % len(TERM_FAMILIES)]
    ranges = [(4000, 25_000), (10, 24), (6, 24)] if is_large else [(300, 2500), (4, 12), (1, 3)]
    size, covariate_count, term_count = (round(np.exp(rng.uniform(*np.log(r)))) for r in ranges)
    names = [f"x{j}" for j in range(1, covariate_count + 1)]
    scale = rng.uniform(0.6, 1.2) / np.sqrt(term_count)
    terms = [
        f"({rng.choice([-1, 1]) * rng.uniform(0.6, 1.3) * scale:.3f})*{family(rng, names)}"
        for _ in range(term_count)
    ]
    terms.append(f"{rng.uniform(0, 0.5):.2f}*({_draw_mixture(rng, names, 3)})")
    data = {
        "n_train": size,
        "n_test": 4000 if is_large else 2000,
        "covariates": {"x": {"distribution": "normal", "count": covariate_count}},
        "correlation": {"structure": "ar1", "rho": round(rng.uniform(0, 0.5), 2)},
        "censoring": {
            "distribution": "exponential",
            "proportion": round(rng.uniform(0.15, 0.6), 2),
        },
    }
    return family.__name__.removeprefix("draw_").removesuffix("_term"), data | _sum_log_hazard(
        terms
    )
