# title = "A dict holds a Parquet writer and an Arrow IPC writer, which get their footers later"
# needs = ["pyarrow"]
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader

schema = pa.schema([("id", pa.int64())])
sinks = {"train": pq.ParquetWriter("train.parquet", schema), "valid": pa.ipc.new_file("valid.arrow", schema)}

# %% watched
for n, ids in enumerate(DataLoader(range(24), batch_size=4, num_workers=2)):
    sinks["valid" if n % 3 == 0 else "train"].write_table(pa.table({"id": ids.numpy()}))

# %% check
for sink in sinks.values():
    sink.close()
print(pq.read_table("train.parquet").to_pydict(), pa.ipc.open_file("valid.arrow").read_all().to_pydict())
