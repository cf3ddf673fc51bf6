"""`tensordbg check`: its report, its exit codes, and healthy training of real models."""

import pytest

from checking import check
from dap_client import Script

FAULTY = """
import sys, torch
with open("log.txt", "w") as log:
    log.write("closed")
    名 = torch.log(torch.tensor([1.0, 0.0]))  # @log
    try:
        print(名.sum().item())
    except Exception:
        pass
print("went on")
"""


def test_the_report_of_a_file_as_users_save_it(python, folder):
    (folder / "训练 it.py").write_bytes(b"\xef\xbb\xbf" + FAULTY.replace("\n", "\r\n").encode())
    script = Script(folder / "训练 it.py")
    outcome = check(python, script)
    message = (
        "log of 0 gives -Inf in 1 of 2 elements, first at [1]; reaches a value that the script reads through "
        "sum. Use log_softmax, log_sigmoid or a loss that takes logits, or clamp the input away from 0."
    )
    where = {"file": str(script.path), "line": 5}
    assert outcome.findings == [
        {
            "check": "nonfinite",
            "node": "log",
            "op": "log",
            "pass": "forward",
            "run": 1,
            **where,
            "message": message,
        }
    ]
    assert outcome.stdout.split("\n")[1:3] == [
        "训练 it.py:5: nonfinite at log, forward pass of run 1",
        "     5 |     名 = torch.log(torch.tensor([1.0, 0.0]))  # @log",
    ]
    assert "f32[2] [1.0, 0.0]" in outcome.stdout and "went on" not in outcome.stdout
    assert (outcome.code, outcome.stderr, (folder / "log.txt").read_text()) == (1, "", "closed")
    for silencing in (["--ignore", "l*"], ["--no-check", "nonfinite"]):
        assert check(python, script, *silencing)[:2] == (0, "-inf\nwent on\ntensordbg: No finding.\n")


@pytest.mark.parametrize(
    ("text", "options", "code", "said"),
    [
        ("import torch\ntorch.ones(2, 3) @ torch.ones(2, 3)", [], 1, "error at matmul"),
        ("import torch\nraise KeyError", [], 3, "the script exited with 1"),
        ("print('no tensors')", [], 3, "imported no supported framework"),
        ("import os\nos._exit(0)", [], 3, "ended abruptly"),
        ("import os\nos.kill(os.getpid(), 9)", [], 3, "signal 9"),
        ("print('ran')", ["--check", "nan"], 2, "no check named 'nan'"),
        ("print('ran')", ["--json", "missing/out.json"], 2, "Cannot write missing/out.json"),
        ("print('ran')", ["--chek"], 2, "The option --chek does not exist"),
    ],
)
def test_exit_codes(python, write, text, options, code, said):
    outcome = check(python, write(text), *options)
    assert (outcome.code, said in outcome.stdout + outcome.stderr) == (code, True), outcome
    assert "ran" not in outcome.stdout


REAL_MODELS = {
    "distilgpt2 with padded batches": """
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer
        tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        tokenizer.pad_token = tokenizer.eos_token
        model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
        for side in ("left", "right", "left"):
            texts = ["A node is one operation of a graph.", "Press F5."]
            batch = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
            loss = model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print("loss", loss.item())
        print(model.generate(**batch, max_new_tokens=3, do_sample=True, top_k=5).shape)
    """,
    "Keras in mixed precision": """
        import keras, numpy as np
        keras.utils.set_random_seed(0)
        keras.mixed_precision.set_global_policy("mixed_float16")
        tokens = keras.Input((6,), dtype="int32")
        x = keras.layers.Embedding(20, 16, mask_zero=True)(tokens)
        x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 8, dropout=0.1)(x, x))
        model = keras.Model(tokens, keras.layers.Dense(3, dtype="float32")(keras.layers.LSTM(8)(x)))
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), initial_scale=2.0**28)
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["acc"])
        data = np.random.randint(1, 20, (128, 6)) * (np.arange(6) < np.random.randint(1, 7, (128, 1)))
        history = model.fit(data, data[:, 0] % 3, batch_size=8, epochs=2, validation_split=0.25, verbose=0)
        assert 1 < float(optimizer.dynamic_scale.numpy()) < 2.0**28 and int(optimizer.inner_optimizer.iterations.numpy())
        print("loss", history.history["loss"], model.predict(data, verbose=0).shape)
    """,
    "a Flax transformer with masks": """
        import jax, jax.numpy as jnp, optax
        from flax import linen as nn
        from flax.training.train_state import TrainState
        class Model(nn.Module):
            @nn.compact
            def __call__(self, tokens):
                mask = nn.combine_masks(nn.make_attention_mask(tokens > 0, tokens > 0), nn.make_causal_mask(tokens))
                x = nn.Embed(20, 16)(tokens)
                for _ in range(2):
                    x += nn.MultiHeadAttention(2, dropout_rate=0.1)(nn.LayerNorm()(x), mask=mask, deterministic=False)
                    x += nn.Dense(16)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x))))
                return jnp.where(jnp.arange(20) > 0, nn.Dense(20)(x), -jnp.inf)
        @jax.jit
        def step(state, tokens, key):
            def loss_of(weights):
                logits = state.apply_fn(weights, tokens[:, :-1], rngs={"dropout": key})
                losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:])
                return losses.mean(where=tokens[:, 1:] > 0), logits
            (loss, logits), slopes = jax.value_and_grad(loss_of, has_aux=True)(state.params)
            return state.apply_gradients(grads=slopes), loss, logits
        key = jax.random.key(0)
        tokens = jax.random.randint(key, (4, 7), 1, 20) * (jnp.arange(7) < jnp.array([[7], [4], [2], [0]]))
        weights = jax.jit(Model().init)(key, tokens[:, :-1])
        state = TrainState.create(apply_fn=Model().apply, params=weights, tx=optax.adamw(1e-2))
        for each in jax.random.split(key, 20):
            state, loss, logits = step(state, tokens, each)
            print("loss", float(loss))
    """,
}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_healthy_training_of_a_real_model_has_no_finding(python, write, name):
    outcome = check(python, write(REAL_MODELS[name]))
    assert (outcome.code, outcome.findings) == (0, []), outcome
    assert outcome.stdout.startswith("loss") and "nan" not in outcome.stdout
