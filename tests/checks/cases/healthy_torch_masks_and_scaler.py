"""Healthy: a causal -inf mask, and a loss scaler that overflows on purpose and skips the step."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
mask = nn.Transformer.generate_square_subsequent_mask(6)
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**32)
best = torch.tensor(float("inf"))
for _ in range(12):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = (model(torch.randn(4, 6, 16), src_mask=mask) - 1).square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    best = torch.minimum(best, loss.detach())
assert scaler.get_scale() < 2.0**32
print(best.item())
