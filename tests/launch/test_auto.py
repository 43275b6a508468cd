"""--launch auto on Linux. test_without_fork.py and test_cuda.py have the kernels that cannot be forked."""


def test_a_live_iterator_is_used_in_the_kernel(notebook):
    notebook.ok("held = {'batches': iter(DataLoader(range(8), num_workers=1))}\nnext(held['batches'])")
    assert notebook.ok("%%dlrun --quiet\nprint(next(held['batches']).item())").stdout == "1\n"
    record = notebook.record()
    assert record["launch"] == "kernel"
    assert record["launch_reason"].startswith("held['batches'] is an iterator")
    assert "cannot travel" in notebook.run("%%dlrun --launch fresh\nnext(held['batches'])").error
    notebook.ok("%%dlrun\nheld = None\nprint(held)")
    assert notebook.record()["launch"] == "fork"


def test_a_used_persistent_loader_needs_no_kernel_launch(notebook):
    notebook.ok("loader = DataLoader(range(8), num_workers=1, persistent_workers=True)\nlist(loader)")
    for flags, launch in [("", "fork"), ("--launch fresh", "fresh")]:
        notebook.ok(f"%dlrun loader {flags}")
        record = notebook.record()
        assert (record["launch"], record["loaders"][0]["batches"]) == (launch, 8)
    assert any("loader starts new persistent workers" in finding["title"] for finding in record["findings"])
    assert notebook.value("len(list(loader))") == 8
