"""JAX on a GPU. Its other tests use the GPU too where there is one, but expect no device in a summary."""

import pytest

from checking import session_for
from gpus import needs_gpu, skip_without_gpu
from jax_faults import PRELUDE

pytestmark = [needs_gpu, pytest.mark.xdist_group("xla")]
HEALTHY = {
    "transfers are forbidden": """
        step = jax.jit(lambda w: w * 0.5, donate_argnums=0)
        with jax.transfer_guard("disallow"):
            for _ in range(5):
                w = jnp.sin(step(w))
        print(w.sum())
    """,
    "a result in the host's memory": """
        host = x.sharding.with_memory_kind("pinned_host")
        step = jax.jit(lambda w: (w * 2, w * 3), out_shardings=(x.sharding, host), donate_argnums=0)
        for _ in range(4):
            w, parked = step(w)
        print(np.asarray(parked).sum(), jax.device_put(w, jax.devices("cpu")[0]).sum())
    """,
    "cuDNN's attention in bfloat16": """
        q = jax.random.normal(jax.random.key(1), (2, 64, 2, 64), jnp.bfloat16)
        def loss_of(q):
            mixed = jax.nn.dot_product_attention(q, q, q, is_causal=True, implementation="cudnn")
            return mixed.astype("float32").var()
        for step in (jax.jit(jax.value_and_grad(loss_of)), jax.value_and_grad(loss_of)):
            print(step(q)[0])
    """,
}


@pytest.fixture
def d(shared_sessions, python):
    skip_without_gpu(python, "jax")
    return session_for(shared_sessions, python, "xla", ["nonfinite"])


@pytest.mark.parametrize(
    "nodes", [[], [{"name": "*", "condition": "out is None"}]], ids=["checked", "node by node"]
)
@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_results_are_unchanged(d, text, nodes):
    script = d.write_script(PRELUDE, text)
    d.start(script, nodes=nodes).finish()
    assert d.printed == d.run_plain(script) != ""
