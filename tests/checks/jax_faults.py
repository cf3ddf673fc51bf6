"""As in `pytorch_faults`."""

PRELUDE = """
import functools
import jax, jax.numpy as jnp, numpy as np, optax
x = jax.random.normal(jax.random.key(0), (6, 4))
w = jnp.full((4, 3), 0.1)
"""

FAULTS = {
    "a discarded branch poisons the gradient": """
        def loss_of(w):
            y = x @ w
            roots = jnp.sqrt(y)  # expect: nonfinite forward
            return jnp.where(y > 0, roots, 0.0).sum()
        jax.jit(lambda w: w - jax.grad(loss_of)(w))(w)
        # says: That result is discarded
    """,
    "a harmless NaN comes first, through a transpose": """
        @jax.jit
        def score(a):
            roots = jnp.sqrt(a - 1)
            logs = jnp.log(a)  # expect: nonfinite forward
            both = jnp.stack([roots, logs]).T
            return both[:, 1].sum() + jnp.var(a)
        score(jnp.array([2.0, 0.0, 3.0]))
        # says: log of 0 gives -Inf in 1 of 3 elements, first at [1]
    """,
    "in a scan": """
        @jax.jit
        def unroll(steps):
            def cell(h, t):
                unused = jnp.log(-t)
                gate = 1 / (t - 3)  # expect: nonfinite forward
                return h * 0.5, (h * gate, unused)
            return jax.lax.scan(cell, 1.0, steps)[1][0].sum()
        unroll(jnp.arange(1.0, 6.0))
        # says: div of 1 and 0 gives Inf
        # top: iteration 2
    """,
    "in a while": """
        @jax.jit
        def grow(a):
            def body(state):
                return state[0] + 1, state[1] * state[1]  # expect: nonfinite forward
            return jax.lax.while_loop(lambda state: state[0] < 9, body, (0, a))[1]
        grow(jnp.float32(10))
        # says: mul of 1e+32 and 1e+32 gives Inf
    """,
    "a late step, with donated weights": """
        @functools.partial(jax.jit, donate_argnums=0)
        def step(w, t):
            return w + 1 / (w - t)  # expect: nonfinite forward
        w = jnp.zeros(3)
        for t in range(40):
            w = step(w, w[0] if t == 37 else jnp.float32(-100))
        # says: div of 1 and 0 gives Inf in 3 of 3
    """,
    "a callback is not called again": """
        calls = []
        def fetch(t):
            calls.append(t)
            return np.float32(3 - len(calls))
        @jax.jit
        def step(t):
            jax.debug.print("step {}", t)
            got = jax.pure_callback(fetch, jax.ShapeDtypeStruct((), "float32"), t)
            return jnp.log(got)  # expect: nonfinite forward
        for t in range(3):
            step(t)
        jax.effects_barrier()
        print(len(calls))
        # says: log of 0 gives -Inf
    """,
    "a row of the data": """
        batch = np.ones((6, 4), "float32")
        batch[4, 1] = np.nan
        predict = jax.jit(lambda w, batch: jnp.tanh(batch @ w))
        predict(w, batch)  # expect: nonfinite forward
        # says: the input batch holds NaN in 1 of 24 elements, first at [4, 1], in row 4
    """,
    "eager code feeds a compiled function": """
        scaled = x / (x - x[0])  # expect: nonfinite forward
        jax.jit(lambda a: a @ w)(scaled)
        # says: Inf in 4 of 24
    """,
    "Adam without an epsilon": """
        adam = optax.adam(0.1, eps=0.0)
        @jax.jit
        def step(w, state):
            slope = jax.grad(lambda w: (x @ w)[:, 0].sum())(w)
            change, state = adam.update(slope, state)  # expect: nonfinite update
            return optax.apply_updates(w, change), state
        step(w, adam.init(w))
        # says: div of 0 and 0 gives NaN
    """,
    "half precision under vmap": """
        def length(row):
            return jnp.sum(row * row)  # expect: nonfinite forward
        jax.jit(jax.vmap(length))((x * 300).astype(jnp.float16))
        # says: float16 ends at 65504
    """,
    "a fully masked row": """
        @jax.jit
        def attend(scores, mask):
            masked = jnp.where(mask, scores, -jnp.inf)
            return jax.nn.softmax(masked).sum()  # expect: nonfinite forward
        attend(x, jnp.arange(6)[:, None] != 2)
        # says: mask with a large finite number
    """,
    "a mask that is subtracted from itself": """
        @jax.jit
        def attend(scores, mask):
            masked = jnp.where(mask, scores, -jnp.inf)
            return jnp.exp(masked - masked.max(1, keepdims=True)).sum()  # expect: nonfinite forward
        attend(x, jnp.arange(6)[:, None] != 2)
        # says: on purpose
    """,
    "eager, backward": """
        def loss_of(w):
            y = x @ w
            return jnp.sqrt(jnp.square(y - y).sum(1)).sum()  # expect: nonfinite backward
        optax.apply_updates(w, jax.grad(loss_of)(w))
        # says: the gradient of sqrt at 0
    """,
    "eager, backward, a primitive": """
        def loss_of(w):
            return jax.lax.sqrt(w * 0).sum()  # expect: nonfinite backward
        print(w - jax.grad(loss_of)(w))
        # says: the gradient of sqrt at 0
    """,
    "eager, around a compiled function": """
        @jax.jit
        def angle(y):
            return jnp.arccos(y)  # expect: nonfinite backward
        print(jax.grad(lambda w: angle(w * 10).sum())(w).tolist())
        # says: the gradient of acos
    """,
    "eager, the loss": """
        def loss_of(w):
            return -jnp.log(jax.nn.relu(x @ w)).mean()  # expect: nonfinite forward
        jax.grad(loss_of)(w)
        # says: reaches the loss
    """,
    "targets against a column": """
        @jax.jit
        def loss_of(w, targets):
            predictions = x @ w[:, :1]
            return jnp.mean((predictions - targets) ** 2)  # expect: broadcast forward
        loss_of(w, x[:, 0])
        # says: f32[6,1] and f32[6]
    """,
    "a write that is dropped": """
        counts = jnp.zeros(5).at[jnp.array([1, 5, 2])].add(1)  # expect: index forward
        # says: has the index 5 where 4 is the highest in 1 of 3 elements, first at [1]; it is dropped
    """,
    "a label past the classes": """
        encode = jax.jit(lambda labels: jax.nn.one_hot(labels, 3))  # expect: index forward
        encode(jnp.array([0, -1, 2]))
        encode(jnp.array([0, 3, 2]))
        # says: has the index 3
    """,
    "argmax cuts the gradient": """
        def loss_of(weights):
            chosen = jnp.argmax(x @ weights["gate"], axis=1)  # expect: cut-gradient forward
            return (chosen * weights["scale"]).sum()
        jax.jit(jax.grad(loss_of))({"gate": w, "scale": 1.0})
        # says: depends on argument ['gate'] only
    """,
}

HEALTHY = {
    "masks, pairs, indices and stops that are meant": """
        @jax.jit
        def step(w, best):
            def loss_of(w):
                y = x @ w
                pairs = y[:, 0, None] - y[:, 0]
                masked = jnp.where(jnp.arange(3) > 0, y, -jnp.inf)
                straight = y + jax.lax.stop_gradient(jnp.round(y) - y)
                clipped = jnp.take(y, jnp.array([9]), axis=0, mode="clip")
                return jax.nn.logsumexp(masked) + pairs.mean() + straight[-1].sum() + clipped.sum(), masked
            slope, masked = jax.grad(loss_of, has_aux=True)(w)
            return w - 0.1 * slope, best, masked
        best = jnp.float32(jnp.inf)
        for _ in range(9):
            w, best, masked = step(w, best)
        print(w.tolist(), best, masked.tolist(), float(jnp.nanmean(jnp.log(x))))
    """,
}
