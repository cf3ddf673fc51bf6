"""Models that people train, with the libraries that they train them with."""

import numpy as np
from numpy.testing import assert_allclose

FINE_TUNING = """
    import hashlib
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed
    from transformers import DataCollatorForLanguageModeling

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    texts = ["A node is one operation.", "Tensors flow.", "The loss went down again today.", "Press F5."]
    quietly = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    settings = TrainingArguments("output", max_steps=3, per_device_train_batch_size=2, **quietly)
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    Trainer(model, settings, collator, [tokenizer(text) for text in texts]).train()  # @train
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(weight.detach().numpy().tobytes())
    print("weights", digest.hexdigest())
"""


def test_fine_tuning_distilgpt2(debug, run_plain, write):
    script = write(FINE_TUNING)
    weights = run_plain(script).splitlines()[-1]
    d = debug(script, nodes=[{"name": "transformer.h.3.attn/*softmax", "hitCondition": "2"}])
    assert d.stop()["line"] == script.line("train")
    name, scores, probabilities = d.node, d.array("inputs[0]"), d.array("out")
    assert (name, d.text("run"), scores.shape[:2]) == ("transformer.h.3.attn/_safe_softmax", "2", (2, 12))
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    assert_allclose(probabilities, powers / powers.sum(axis=-1, keepdims=True), atol=1e-6)
    # No token attends to a later one.
    assert not np.triu(probabilities, 1).any()
    assert d.text("model") == "GPT2LMHeadModel 76 tensors, 81,912,576 elements"

    d.break_on_nodes(f"gradients/{name}/*")
    assert d.go()["name"].startswith(f"gradients/{name}/_softmax_backward_data")
    assert d.frames[1]["name"].startswith(f"forward: {name} ")
    assert_allclose(d.array("out", frame=1), probabilities)
    incoming = d.array("inputs[0]")
    slope = probabilities * (incoming - (incoming * probabilities).sum(axis=-1, keepdims=True))
    assert_allclose(d.array("out"), slope, atol=1e-7, rtol=1e-4)

    graph = d.request("graphView", action="draw", frameId=d.frames[0]["id"])
    [transformer] = [box for box in graph["boxes"] if box["label"] == "transformer"]
    blocks = [box for box in transformer["children"] if box["label"].startswith("h.")]
    assert [(box["label"], box["children"]) for box in blocks] == [(f"h.{n}", []) for n in range(6)]
    labels = {(arrow["from"], arrow["to"]): arrow["label"] for arrow in graph["arrows"]}
    assert labels[blocks[0]["id"], blocks[1]["id"]].endswith(",768]") and len(labels) < 60
    assert [box["label"] for box in graph["boxes"] if "current" in box["marks"]] == ["gradients"]

    # The last step is watched from end to end as well.
    d.break_on_nodes({"name": "*", "condition": "False"})
    assert weights.startswith("weights ") and weights in d.finish()
