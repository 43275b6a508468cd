# title = "The kernel has scanned Parquet files with Arrow's threads, and a stream scans them again"
# needs = ["pyarrow"]

# %% setup
from pathlib import Path
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from torch.utils.data import DataLoader, IterableDataset

Path("table").mkdir()
for n in range(4):
    pq.write_table(pa.table({"x": range(n * 5000, n * 5000 + 5000)}), f"table/{n}.parquet", row_group_size=500)
table = ds.dataset("table")
table.to_table().group_by("x").aggregate([("x", "count")])

class Scan(IterableDataset):
    def __iter__(self):
        for batch in table.to_batches(filter=ds.field("x") > 100):
            yield sum(batch["x"].to_pylist())

# %% watched
Path("result").write_text(str(sum(x.sum() for x in DataLoader(Scan(), batch_size=8))))

# %% check
print(Path("result").read_text(), table.count_rows())
