"""--keep leaves the notebook's objects as a plain cell would, with all that refers to them still tied."""

import textwrap

import pytest

SET_UP = """
    import collections, copy, dataclasses, io, pandas as pd, threading
    from torch import nn
    torch.manual_seed(0)
    x = torch.randn(8, 4)
    def train(model, opt, steps=2):
        for _ in range(steps):
            opt.zero_grad(); model(x).square().sum().backward(); opt.step()
"""
# Set-up, the names to keep, the cell, and an expression that looks through other references.
CASES = {
    "training": (
        """
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)); model[2].weight = model[0].weight
        opt = torch.optim.Adam(model.parameters()); schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
        head, row, calls = model[2], model[0].weight.detach()[0], []
        model[0].register_forward_hook(lambda *_: calls.append(1)); train(model, opt); schedule.step()
        """,
        "model,opt,calls",
        "train(model, opt); model.eval(); model[0].bias.requires_grad_(False)\n"
        "model[0].register_forward_hook(lambda *_: None)",
        "head.weight.grad.clone(), head.training, model[0].register_forward_hook(lambda *_: None) and 0,"
        " schedule.step(), train(model, opt), row, model.state_dict(), opt.state_dict(), calls,"
        " len(model[0]._forward_hooks)",
    ),
    "gradients go on accumulating": (
        "model = nn.Linear(4, 1); model(x).sum().backward(); grad = model.weight.grad",
        "model,new",
        "model(x).sum().backward(); new = nn.Linear(4, 1); new(x).sum().backward()",
        "grad, grad is model.weight.grad, new.weight.grad",
    ),
    "a new optimizer for the notebook's model": (
        "model = nn.Linear(4, 1)",
        "opt,schedule",
        "opt = torch.optim.SGD(model.parameters(), 0.1, 0.9); schedule = torch.optim.lr_scheduler.StepLR(opt, 1)\n"
        "train(model, opt)",
        "schedule.step(), train(model, opt), model.weight, opt.param_groups[0]['lr']",
    ),
    "lazy, cast, resized and reparametrised": (
        "model = nn.Sequential(nn.LazyLinear(2), nn.Linear(2, 2)); first = model[0]; also = grown = torch.ones(2)",
        "model,grown",
        "model(x); model.double(); grown.resize_(5).fill_(2); nn.utils.parametrizations.weight_norm(model[1])",
        "type(first), type(first.weight), first.weight, model(x.double()), also",
    ),
    "arrays": (
        """
        table = np.zeros((4, 4)); column = table[:, 1]; fortran = np.zeros((2, 3), order="F"); turned = fortran.T
        names = np.array(["a", None], object); same = [names]; strided = np.zeros(8)[::2]
        frozen = np.frombuffer(b"ab", "B")
        masked = np.ma.masked_array([1, 2], [0, 0]); alias = masked; one = np.array(1.0); two = [one]
        """,
        "table,fortran,names,strided,frozen,masked,one,row",
        "table += 1; fortran[0] = 3; names[1] = [1]; strided += 1; masked[0] = np.ma.masked; one += 1\nrow = table[0]",
        "row.fill(7), column, turned, same, strided, frozen, alias, two",
    ),
    "containers and objects": (
        """
        @dataclasses.dataclass(slots=True)
        class Best:
            loss: float
            where: list
        class Holder: pass
        state = Holder(); state.gone, state.best, state.text = 1, Best(9, []), io.StringIO()
        state.rest = {"d": collections.deque([1], 2), "o": collections.OrderedDict(a=1, b=2), "s": {1},
                      "b": bytearray(1), "c": collections.Counter("a"), "t": ([],), "f": pd.DataFrame({"a": [1]})}
        best, text, parts = state.best, state.text, list(state.rest.values())
        """,
        "state",
        """
        del state.gone; state.best.loss = 1; state.best.where.append(state); state.text.write("x"); r = state.rest
        r["d"] += [2, 3]; r["o"].move_to_end("a"); r["s"].add(2); r["b"] += b"x"; r["c"].update("ab")
        r["t"][0].append(1); r["f"]["b"] = 2; r["f"].loc[0, "a"] = 5
        """,
        "sorted(vars(state)), best.loss, best.where[0] is state, text.getvalue(), parts",
    ),
    "generators": (
        "a, b, c, d = rngs = [random.Random(0), np.random.default_rng(0), np.random.RandomState(0), torch.Generator()]",
        "rngs",
        "[rng.random() for rng in rngs[:3]], torch.rand(3, generator=rngs[3])",
        "a.random(), b.random(), c.random(), torch.rand(1, generator=d)",
    ),
    "classes and closures": (
        """
        class Config: best = 0
        class Trainer: history = []
        def counter(count=0):
            def step():
                nonlocal count
                return (count := count + 1)
            return step
        trainer, step = Trainer(), counter()
        """,
        "Config,trainer,step",
        "Config.best = 5; trainer.history.append(1); step()",
        "Config.best, Trainer.history, step()",
    ),
    "sparse and quantised": (
        "held = [torch.eye(2).to_sparse(), torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)]; sparse, small = held",
        "held",
        "held[0].mul_(3); held[1].copy_(x * 2)",
        "sparse, small",
    ),
}


@pytest.mark.parametrize("launch", ["fork", pytest.param("fresh", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("set_up", "names", "cell", "look"), CASES.values(), ids=CASES)
def test_the_notebook_ends_as_after_a_plain_cell(notebook, launch, set_up, names, cell, look):
    seen = []
    for magic in ("", f"%%dlrun --launch {launch} --keep {names}\n"):
        notebook.ok(textwrap.dedent(SET_UP) + textwrap.dedent(set_up))
        notebook.ok(magic + textwrap.dedent(cell).strip())
        seen.append(notebook.ok(f"print({look})").stdout)
        assert (
            not magic or [each["title"] for each in notebook.record()["findings"] if each["code"] == "not-kept"] == []
        )
    assert seen[1] == seen[0]


def test_a_scripted_model_and_a_loader_with_workers(notebook):
    notebook.ok(SET_UP)
    notebook.ok("""
        model = torch.jit.trace(nn.Linear(4, 1), x); before = model.weight.clone()
        loader = DataLoader(range(4), num_workers=1, persistent_workers=True); list(loader); workers = loader._iterator
    """)
    notebook.ok("%%dlrun --keep model,loader\nlist(loader)\ntrain(model, torch.optim.SGD(model.parameters(), 0.1))")
    assert notebook.value("[bool((model.weight != before).any()), loader._iterator is workers]") == [True, True]


def test_a_part_that_cannot_travel_does_not_cost_the_weights(notebook):
    notebook.ok(SET_UP)
    notebook.ok("model = nn.Linear(4, 1); model.old_lock = threading.Lock(); numbers = (n for n in range(3))")
    notebook.ok("%%dlrun --keep model,numbers\nmodel.lock = threading.Lock(); model.bias.data.fill_(5); next(numbers)")
    notes = [finding["title"] for finding in notebook.record()["findings"]]
    assert notebook.value("[model.bias.item(), hasattr(model, 'old_lock'), hasattr(model, 'lock')]") == [5, True, False]
    assert len(notes) == 2 and "numbers: the state of a generator" in notes[0] and "Linear.lock" in notes[1]


def test_memory_is_not_copied_in_the_kernel_nor_repeated_for_views(notebook):
    notebook.ok("import tracemalloc\nbig, table = torch.zeros(10 << 20), np.zeros(40 << 20, 'B'); at = big.data_ptr()")
    notebook.ok("%%dlrun\npass")
    notebook.ok("tracemalloc.start()")
    notebook.ok("""
        %%dlrun --keep big,table,rows
        big += 1; table += 1
        rows = [row for batch in DataLoader(torch.ones(256, 512), 64, num_workers=1) for row in batch]
    """)
    notebook.ok("peak = tracemalloc.get_traced_memory()[1]; tracemalloc.stop()")
    assert notebook.value("[big.data_ptr() == at, int(big.min()), int(table.min())]") == [True, 1, 1]
    assert notebook.value("peak") < 20 << 20
    assert notebook.value("[len({row.untyped_storage().data_ptr() for row in rows}), rows[0].is_shared()]") == [
        4,
        False,
    ]


def test_a_crash_leaves_the_notebook_as_it_was(notebook):
    notebook.ok("weights = torch.zeros(3)")
    notebook.run("%%dlrun --keep weights\nweights += 1\nos.abort()")
    assert notebook.value("weights.tolist()") == [0, 0, 0] and notebook.record()["kept"] == []


@pytest.mark.parametrize(
    ("flags", "cell", "said"),
    [
        ("", "train(net, sgd)", "The weights will be discarded unless you use --keep net,sgd or --launch kernel."),
        ("--keep net", "train(net, sgd)", "The state of sgd will be discarded unless you use --keep net,sgd or"),
        ("--keep net,sgd", "train(net, sgd)", ""),
        ("", "del old_opt\nnet(x).sum().backward(); torch.compile(sgd.step, backend='eager')()", "--keep net,sgd or"),
        ("", "del net, sgd, head\nrun = Run(); train(run.net, run.opt)", "unless you use --keep run or"),
        ("", "del net, sgd, head\ntrain(*vars(Run()).values())", "discarded unless you use --launch kernel."),
    ],
)
def test_the_note_about_lost_weights_has_the_notebooks_own_names(notebook, flags, cell, said):
    notebook.ok(SET_UP)
    notebook.ok("""
        class Run:
            def __init__(self):
                self.net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
                self.opt = torch.optim.SGD(self.net.parameters(), 0.1)
        net, sgd = vars(Run()).values(); head = net[1]
        unused = Run(); old, old_opt = unused.net, unused.opt
    """)
    note = notebook.ok(f"%%dlrun --quiet {flags}\n{cell}").stderr
    assert said in note and note.count("[dlmagic]") == bool(said)
