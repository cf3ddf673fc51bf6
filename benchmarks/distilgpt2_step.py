"""One training step of distilgpt2."""

import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
tokens = torch.randint(50_000, (2, 16))

loss = model(tokens, labels=tokens).loss
loss.backward()
optimizer.step()
print(loss.item())
