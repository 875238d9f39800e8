"""Root finding for increasing polynomials."""

from nnsurv_sim.core.data import Floats
from nnsurv_sim.kernels.compiler import kernel

TOLERANCE, MAX_ITERATIONS = 1e-9, 60


@kernel(vector_math=False, allocates=False)
def solve_increasing_polynomials(points: Floats, coefficients: Floats, targets: Floats) -> None:
    """Solve p_i(x) = `targets[i]`, starting from `points` and updating them in place.

    Column i of `coefficients` holds p_i, which increases over [−1, 1], lowest power first. Uses
    Newton's method, with bisection wherever a step would leave the bracket.
    """
    for i in range(len(points)):
        point, low, high = points[i], -1.0, 1.0
        for _ in range(MAX_ITERATIONS):
            value, derivative, power = coefficients[0, i], 0.0, 1.0
            for k in range(1, len(coefficients)):
                derivative += coefficients[k, i] * k * power
                power *= point
                value += coefficients[k, i] * power
            residual = value - targets[i]
            if not abs(residual) > TOLERANCE:
                break
            low, high = (point, high) if residual < 0 else (low, point)
            newton_point = point - residual / derivative
            point = newton_point if low < newton_point < high else (low + high) / 2
        points[i] = point
