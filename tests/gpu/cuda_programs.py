"""PyTorch as it is used on a GPU. The marks are those of `pytorch_faults`."""

PRELUDE = """
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 16)).cuda()
x = torch.randn(8, 16).cuda()
def fit(model, loss_of, optimizer=None, steps=5):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        print(loss.item())
    print([each.double().sum().item() for each in model.parameters()], torch.rand(1, device="cuda").item())
def keep_busy():
    torch.cuda._sleep(200_000_000)
"""

SCALED = """
    optimizer = torch.optim.Adam(model.parameters(), %s)
    scaler = torch.amp.GradScaler(init_scale=2.0**24)
    for _ in range(12):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        %s
        scaler.step(optimizer)
        scaler.update()
    print(loss.item())
    assert 1 < scaler.get_scale() < 2**24
"""
CLIPPING = "scaler.unscale_(optimizer), print(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())"

HEALTHY = {
    "a scaler, foreach, clipping": SCALED % ("foreach=True", CLIPPING),
    "a scaler, fused": SCALED % ("fused=True", ""),
    "a scaler, fused, clipping": SCALED % ("fused=True", CLIPPING),
    "cuDNN's convolution, batch norm and LSTM": """
        # Memory that a kernel leaves unwritten then holds NaN.
        [torch.full((size,), torch.nan, device="cuda") for size in [128] * 500 + [200_000] * 20]
        net = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(2),
            nn.LSTM(49, 8, 2, batch_first=True),
        ).cuda()
        images = torch.randn(4, 3, 16, 16).cuda().to(memory_format=torch.channels_last)
        fit(net, lambda: net(images)[0].square().mean())
        print(net.eval()(images)[0].sum().item())
    """,
    "each kernel of attention": """
        from torch.nn.attention import SDPBackend as B, sdpa_kernel
        def loss_of(mask):
            with torch.autocast("cuda", torch.bfloat16):
                q = model(x.repeat(10, 1)).view(2, 2, 20, 16)
                return F.scaled_dot_product_attention(q, q, q, mask, 0.1, mask is None).square().mean()
        for backend in (B.FLASH_ATTENTION, B.EFFICIENT_ATTENTION, B.CUDNN_ATTENTION, B.MATH):
            for mask in [None, torch.ones(20, 20).tril().bool().cuda()][: 1 + (backend != B.FLASH_ATTENTION)]:
                with sdpa_kernel(backend):
                    fit(model, lambda: loss_of(mask), steps=2)
    """,
    "pinned memory and a side stream": """
        side = torch.cuda.Stream()
        batches = iter(torch.utils.data.DataLoader(torch.randn(40, 16), 8, pin_memory=True))
        def loss_of():
            with torch.cuda.stream(side):
                batch = next(batches).cuda(non_blocking=True) * 2
            torch.cuda.current_stream().wait_stream(side)
            batch.record_stream(torch.cuda.current_stream())
            return model(batch).square().mean()
        fit(model, loss_of)
    """,
    "waiting for the device is forbidden": """
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(4):
                model(x).square().mean().backward()
                optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        print(model(x).sum().item())
    """,
    "checkpoints and float8": """
        from torch.utils.checkpoint import checkpoint
        fit(model, lambda: checkpoint(model, x, use_reentrant=False).square().mean())
        fit(model, lambda: checkpoint(model, x.requires_grad_(), use_reentrant=True).square().mean())
        print(x.detach().to(torch.float8_e4m3fn).float().sum().item())
    """,
}

COMPILED = {
    "Inductor": """
        compiled = torch.compile(model)
        fit(model, lambda: compiled(x).square().mean())
    """,
    "Inductor's CUDA graphs": """
        compiled = torch.compile(lambda x: model(x).square().mean(), mode="reduce-overhead")
        fit(model, lambda: compiled(x), steps=8)
        with torch.no_grad():
            print([compiled(x).item() for _ in range(4)])
    """,
}

# `%s` is the model's forward pass.
CAPTURED = """
    forward, optimizer = %s, torch.optim.Adam(model.parameters(), capturable=True)
    def step():
        optimizer.zero_grad()
        y = forward(x)
        loss = y.square().mean().sqrt()  # @loss
        loss.backward()
        optimizer.step()
        return loss.detach()
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        loss = step()
        done = True  # @captured
    for _ in range(3):
        graph.replay()
        print(loss.item())  # @replayed
"""

FAULTS = {
    "an overflow under autocast": """
        def loss_of():
            with torch.autocast("cuda", torch.float16):
                big = model(x) * 0 + 300
                energy = big @ big.T  # expect: nonfinite forward
                return energy.softmax(1).square().mean()
        fit(model, loss_of)
        # says: float16 ends at 65504
    """,
    "a gradient that a fused optimizer would apply": """
        def loss_of():
            return torch.sqrt(model(x) * 0).sum()  # expect: nonfinite backward
        fit(model, loss_of, torch.optim.AdamW(model.parameters(), fused=True))
        # says: the gradient of sqrt at 0
    """,
    "a fused optimizer's state": """
        adam = torch.optim.Adam(model.parameters(), fused=True)
        for step in range(5):
            adam.zero_grad()
            (model(x).sum() * (1e25 if step == 3 else 1)).backward()
            adam.step()  # expect: nonfinite update
        # says: reaches the optimizer's state
    """,
    "through attention, which pads with Inf": """
        def loss_of():
            q = model(x).view(1, 1, 8, 16)
            mixed = F.scaled_dot_product_attention(q, q, q)
            return torch.sqrt(mixed * 0).sum()  # expect: nonfinite backward
        fit(model, loss_of)
        # says: the gradient of sqrt at 0
    """,
    "through a convolution and a batch norm": """
        net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True)).cuda()
        images = torch.rand(4, 3, 16, 16).cuda()
        images[2, 1, 5, 5] = 0
        logs = images.log()  # expect: nonfinite forward
        fit(net, lambda: net(logs).mean())
        # says: log of 0 gives -Inf
    """,
    "made on the host": """
        logs = torch.zeros(8, 16).log()  # expect: nonfinite forward
        fit(model, lambda: model(logs.pin_memory().cuda(non_blocking=True)).mean())
        # says: log of 0 gives -Inf
    """,
    "on a side stream": """
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            keep_busy()
            logs = x.log()  # expect: nonfinite forward
        torch.cuda.current_stream().wait_stream(side)
        fit(model, lambda: model(logs).mean())
        # says: log of
    """,
}

COMPILED_FAULTS = {
    "a later replay of Inductor's CUDA graph": """
        model.eval()
        @torch.compile(mode="reduce-overhead")
        def loss_of(x, floor):
            logs = torch.log(model(x) * 0 + floor)  # expect: nonfinite forward
            return logs.mean()
        floors = iter(torch.tensor([1.0] * 5 + [0.0] * 2).cuda())
        fit(model, lambda: loss_of(x, next(floors).clone()), steps=7)
        # says: log of 0 gives -Inf
    """,
    "a later replay of Inductor's CUDA graph, backward": """
        model.eval()
        @torch.compile(mode="reduce-overhead")
        def loss_of(x, floor):
            roots = torch.sqrt(model(x) * 0 + floor)  # expect: nonfinite backward
            return roots.mean()
        floors = iter(torch.tensor([1.0] * 5 + [0.0] * 2).cuda())
        fit(model, lambda: loss_of(x, next(floors).clone()), steps=7)
        # says: the gradient of sqrt at 0
    """,
}
