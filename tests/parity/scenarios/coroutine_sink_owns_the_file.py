# title = "Predictions are sent to a primed generator, which holds the JSON file open and ends it on close"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import json
from torch.utils.data import DataLoader

def json_array(path):
    with open(path, "w") as out:
        separator = "["
        try:
            while True:
                item = yield
                out.write(separator + json.dumps(item))
                separator = ","
        finally:
            out.write("]")

sink = json_array("predictions.json")
next(sink)

# %% watched
for x in DataLoader(range(12), batch_size=4, num_workers=2):
    sink.send(x.tolist())

# %% check
sink.send("end")
sink.close()
print(open("predictions.json").read())
