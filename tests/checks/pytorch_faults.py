"""`# expect: CHECK PASS` marks the line to blame, and `# says:` gives a part of the explanation."""

PRELUDE = """
import numpy as np, torch
from torch import nn
import torch.nn.functional as F
torch.manual_seed(0)
model, x = nn.Linear(4, 3), torch.randn(6, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def train(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

FAULTS = {
    "the overflow, and not the NaN that came of it": """
        powers = torch.exp(model(x).abs() * 500)  # expect: nonfinite forward
        train((powers / powers.sum(1, keepdim=True)).mean())
        # says: gives Inf in
    """,
    "a harmless NaN comes first, in the same tensor": """
        y = model(x).abs()
        roots = torch.sqrt(torch.tensor([-1.0, 0.0, 4.0]))
        logs = torch.log(roots)  # expect: nonfinite forward
        train((y * torch.where(torch.tensor([False, True, True]), logs, 0.0)).sum())
        # says: log of 0 gives -Inf in 2 of 3 elements, one at [1]; reaches the loss through where, mul, sum
    """,
    "under a transform of torch.func": """
        def logs_of(row):
            return torch.log(row * 0)  # expect: nonfinite forward
        train((torch.func.vmap(logs_of)(x) + model(x).sum()).sum())
        # says: log of 0 gives -Inf in 24 of 24
    """,
    "under a dispatch mode of the script's": """
        from torch.utils.flop_counter import FlopCounterMode
        with FlopCounterMode(display=False) as counter:
            logs = torch.log(model(x) * 0)  # expect: nonfinite forward
            train(logs.sum())
        print(counter.get_total_flops())
        # says: log of 0 gives -Inf
    """,
    "a discarded branch poisons the gradient": """
        y = model(x)
        roots = torch.sqrt(y)  # expect: nonfinite forward
        train(torch.where(y > 0, roots, 0.0).sum())
        # says: That result is discarded
    """,
    "a literal Inf in a scalar loss, before it is scaled": """
        loss = model(x).sum() + float("inf")  # expect: nonfinite forward
        train(loss / 4)
        # says: reaches the loss through div
    """,
    "a discarded log of zero": """
        p = F.relu(model(x)) + model.bias * 0
        logs = torch.log(p)  # expect: nonfinite forward
        train(torch.where(p > 0, logs, 0.0).sum())
        # says: That result is discarded
    """,
    "acos at one": """
        cosine = model(x) * 0 + 1
        angle = torch.acos(cosine)  # expect: nonfinite backward
        train(angle.sum())
        # says: the gradient of acos at 1 is infinite in 18 of 18 elements
    """,
    "gradient accumulation and clipping": """
        for micro in range(4):
            y = model(x)
            distance = (y - y.detach() + abs(micro - 1)).square().sum(1).sqrt()  # expect: nonfinite backward
            distance.mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        # says: the gradient of sqrt at 0 is infinite
    """,
    "half precision": """
        with torch.autocast("cpu", dtype=torch.float16):
            y = model(x) * 0 + 300
            energy = y * y  # expect: nonfinite forward
        train(energy.float().mean())
        # says: float16 ends at 65504
    """,
    "gradients that are still bad at scale 1": """
        scaler = torch.amp.GradScaler("cpu", init_scale=16.0)
        for count in range(8):
            optimizer.zero_grad()
            loss = torch.sqrt(model(x) * 0).sum()  # expect: nonfinite backward
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        # says: a gradient that is applied
        # step: 4
    """,
    "a row of the dataset": """
        table = np.ones((40, 4), "float32")
        table[17, 2] = np.nan
        features = torch.from_numpy(table)
        for batch in features.split(8):
            y = model(batch)  # expect: nonfinite forward
            train(y.sum())
        # says: the input features holds NaN in 1 of 160 elements, first at [17, 2], in row 17
    """,
    "data that is normalised in place": """
        pixels = torch.from_numpy(np.array([[1, 2, np.nan, 4]], "float32"))
        pixels /= 255  # expect: nonfinite forward
        train(model(pixels).sum())
        # says: the input pixels holds NaN
    """,
    "in place, through a view, in a loop": """
        states = torch.zeros(5, 4)
        for t in range(5):
            states[t] = torch.ones(4) / (t - 3)  # expect: nonfinite forward
        states[0] = torch.log(-torch.ones(4))
        train(model(states[1:]).sum())
        # says: div of 1 gives Inf
    """,
    "made in an earlier run": """
        with torch.no_grad():
            targets = torch.log(model(x))  # expect: nonfinite forward
        train(model(x).sum())
        train(F.mse_loss(model(x), targets))
        # says: reaches the loss
    """,
    "a masked logit enters the loss": """
        logits = model(x).masked_fill(torch.tensor([True, False, False]), float("-inf"))
        logs = logits.log_softmax(1)
        loss = F.nll_loss(logs, torch.tensor([0, 1, 1, 2, 2, 1]))  # expect: nonfinite forward
        train(loss)
        # says: on purpose
    """,
    "Adam's epsilon underflows": """
        weight = nn.Parameter(torch.ones(3, dtype=torch.float16))
        adam = torch.optim.Adam([weight])
        (weight * torch.tensor([1.0, 0.0, 1.0])).sum().backward()
        adam.step()  # expect: nonfinite update
        # says: reaches the weights
    """,
    "Adam's state overflows in a later step": """
        adam = torch.optim.Adam(model.parameters())
        for step in range(5):
            adam.zero_grad()
            (model(x).sum() * (1e25 if step == 3 else 1)).backward()
            adam.step()  # expect: nonfinite update
        # says: reaches the optimizer's state
    """,
    "a step written by hand": """
        model(x).sum().backward()
        with torch.no_grad():
            change = model.weight.grad / model.bias.abs().floor()[:, None]  # expect: nonfinite forward
            model.weight -= change
        # says: reaches the weights
    """,
    "what the script prints": """
        with torch.no_grad():
            accuracy = model(x)[x[:, 0] > 100].mean()  # expect: nonfinite forward
        print(f"{accuracy:.2f}")
        # says: The mean of no elements
    """,
    "a custom backward": """
        class Clip(torch.autograd.Function):
            @staticmethod
            def forward(ctx, y):
                return y.clone()
            @staticmethod
            def backward(ctx, slope):
                return slope / (slope - 1)  # expect: nonfinite backward
        train(Clip.apply(model(x)).sum())
        # says: div of 1 and 0
    """,
    "compiled with dropout": """
        @torch.compile
        def loss_of(x):
            kept = F.dropout(model(x).exp(), 0.5)
            logs = torch.log(kept)  # expect: nonfinite forward
            return logs.mean()
        train(loss_of(x))
        # says: log of 0 gives -Inf
    """,
    "compiled, backward": """
        @torch.compile(backend="aot_eager")
        def loss_of(x):
            y = model(x)
            length = torch.sqrt((y - y).square().sum(1))  # expect: nonfinite backward
            return length.mean()
        train(loss_of(x))
        # says: the gradient of sqrt at 0
    """,
    "a step between the forward and the backward pass": """
        first = nn.Linear(4, 4)
        loss = model(first(x)).sum()
        for _ in range(2):
            model(x).sum().backward()
            optimizer.step()  # expect: overwrite update
        loss.backward()
        # says: overwrites f32[4,3]
    """,
    "a column of predictions in a loss": """
        loss = F.mse_loss(nn.Linear(4, 1)(x), x[:, 0])  # expect: broadcast forward
        # says: f32[6,1] and f32[6]
    """,
    "rounding cuts the gradient": """
        levels = torch.round(model(x) * 4)  # expect: cut-gradient forward
        train((levels / 4).square().mean())
        # says: the loss depends on
    """,
}

HEALTHY = {
    "masks, pairs and stops that are meant": """
        y = model(x)
        pairs = y[:, 0, None] - y[:, 0] + (y.square().sum(1, keepdim=True) + y.square().sum(1))
        scores = y.masked_fill(y < y.max(1, keepdim=True).values, float("-inf"))
        straight = y + (y.round() - y).detach()
        ratio = torch.nan_to_num(torch.zeros(3) / torch.zeros(3))
        labels = torch.tensor([0, 1, -100, 2, 2, 1])
        train(F.cross_entropy(straight + ratio, labels) + pairs.mean() + scores.softmax(1).square().sum())
        print(scores.tolist(), model.weight.tolist())
    """,
    "a scaler whose gradient norm is logged": """
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
        for _ in range(9):
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype=torch.float16):
                loss = model(x).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            print(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
            scaler.step(optimizer)
            scaler.update()
    """,
    "negated views, and an op that PyTorch refuses them": """
        z = torch.randn(3, 3, dtype=torch.cfloat, requires_grad=True)
        for scope in (torch.enable_grad, torch.inference_mode):
            with scope():
                lazy = (z * 2).conj().imag
                assert lazy.is_neg()
                print(lazy.mul(3).tolist(), torch.cat([lazy, lazy.T]).sum().item(), lazy.clone().tolist())
                print(lazy.add_(1).is_neg(), lazy.tolist(), lazy[0, 0].item())
                print(torch.linalg.solve_triangular(lazy, lazy, upper=True).tolist())
        print(torch.autograd.grad(z.conj().imag.exp().sum(), z)[0].tolist())
        print(torch.func.grad(lambda v: v.conj().imag.exp().sum())(z.detach()).tolist())
        with torch.library._scoped_library("mixed", "FRAGMENT") as library:
            library.define("count(Tensor(a!) seen, Tensor(b) x) -> Tensor(b)")
            library.impl("count", lambda seen, x: (seen.add_(1), x[:])[1], "CompositeExplicitAutograd")
            print(torch.ops.mixed.count(torch.zeros(1), x).sum().item())
    """,
    "silenced on its line": """
        train(torch.log(model(x)).sum())  # tensordbg: ignore
        print(model(x).sum().item())
    """,
}
