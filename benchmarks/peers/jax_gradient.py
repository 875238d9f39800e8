"""The gradient of the partial likelihood through one tanh layer, batched and compiled by JAX."""

import jax
import jax.numpy as jnp


def compile_batched_gradient(X, event):
    """Rows are in descending time, without ties. Weights are (hidden, output) per network."""
    X, event = jnp.asarray(X, jnp.float32), jnp.asarray(event, jnp.float32)

    def compute_loss(weights):
        hidden, output = weights
        f = jnp.tanh(X @ hidden[:, :-1].T + hidden[:, -1]) @ output
        f = f - jax.lax.stop_gradient(f.max())
        return jnp.sum(event * (jnp.log(jnp.cumsum(jnp.exp(f))) - f))

    compiled = jax.jit(jax.vmap(jax.value_and_grad(compute_loss)))
    return lambda weights: jax.block_until_ready(compiled(weights))
