"""Execute demo.ipynb, without changing it, and print what dlmagic said about each cell."""

import sys
from pathlib import Path

import nbformat
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

DEMO = Path(__file__).parent.parent / "demo.ipynb"


def execute() -> nbformat.NotebookNode:
    notebook = nbformat.read(DEMO, as_version=4)
    manager = AsyncKernelManager()
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    return NotebookClient(notebook, km=manager, timeout=300).execute(cleanup_kc=True)


def reports(cell: nbformat.NotebookNode) -> list[str]:
    displays = (output.get("data", {}) for output in cell.get("outputs", ()))
    return [data["text/plain"] for data in displays if data.get("text/html")]


if __name__ == "__main__":
    for cell in execute().cells:
        if cell.cell_type == "markdown" and cell.source.startswith("## "):
            print(f"\n{cell.source.splitlines()[0]}\n")
        for report in reports(cell):
            print(report, end="\n\n")
